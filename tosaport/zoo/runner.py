"""Runs a zoo's entries on a backend, and keeps each finished result so that a rerun can skip it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs
import psutil

from tosaport.errors import TosaportError
from tosaport.formats.files import write_text
from tosaport.zoo.cluster import Cluster
from tosaport.zoo.manifest import Entry
from tosaport.zoo.pool import Backend, LocalPool
from tosaport.zoo.results import ModelResult
from tosaport.zoo.task import THEN, Outcome, Task, make_task, stages_of, tool_versions


@dataclass(frozen=True)
class Runner:
    """`cache` holds downloads and results. With `reuse` false, results are still stored but not read.
    `memory_mb` is the limit for an entry that sets none."""

    backend: Backend
    cache: Path
    jobs: int = 1
    memory_mb: float | None = None
    then: Sequence[str] = ()
    wants_pages: bool = False
    reuse: bool = True

    def run(self, entries: Sequence[Entry]) -> Iterator[Outcome]:
        """Outcomes as they finish. Closes the backend, which stops any model that is still running."""
        tool_versions()  # once, before the threads each would
        threads = ThreadPoolExecutor(self.jobs)
        try:
            for future in as_completed([threads.submit(self._outcome, entry) for entry in entries]):
                yield future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            self.backend.close()

    def _outcome(self, entry: Entry) -> Outcome:
        try:
            task = make_task(entry, self.cache / "downloads", self.then, self.wants_pages)
        except TosaportError as error:
            steps = [*stages_of(entry.settings), *[THEN] * bool(self.then)]
            outcome = Outcome(ModelResult.not_run(entry.name, steps, str(error)), {})
        else:
            outcome = self._stored_or_run(task)
        outcome.result.license = entry.settings.get("license", "")
        return outcome

    def _stored_or_run(self, task: Task) -> Outcome:
        path = self.cache / "results" / f"{task.cache_key()}.json"
        # An absent or damaged cache entry only means doing the work again.
        with suppress(OSError, ValueError, KeyError, TypeError):
            if self.reuse:
                stored = json.loads(path.read_bytes())
                return Outcome(ModelResult.from_json(stored["result"] | {"cached": True}), stored["pages"])
        outcome = self.backend.run(replace(task, memory_mb=task.memory_mb or self.memory_mb))
        statuses = {stage.status for stage in outcome.result.stages.values()}
        # A cluster's worker may have other versions than the key names.
        if (
            outcome.is_repeatable
            and "out of memory" not in statuses
            and outcome.result.versions == tool_versions()
        ):
            with suppress(TosaportError):
                write_text(path, json.dumps({"result": outcome.result.to_json(), "pages": outcome.pages}))
        return outcome


def make_runner(jobs: int | None, scheduler: str | None, cache: Path | None) -> Runner:
    cache = (cache or platformdirs.user_cache_path("tosaport") / "zoo").absolute()
    if scheduler is None:
        return Runner(LocalPool(), cache, jobs or 1, psutil.virtual_memory().total / (jobs or 1) / (1 << 20))
    cluster = Cluster(scheduler)
    # Twice the workers' threads, so that none waits while its next model is fetched and hashed.
    return Runner(cluster, cache, jobs or 2 * cluster.threads)
