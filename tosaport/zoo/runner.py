"""Runs a zoo's entries on a backend, several at a time, and skips those whose result is in the cache."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs
import psutil

from tosaport.errors import ModelError, TosaportError
from tosaport.formats.files import real_path
from tosaport.zoo.cache import CacheEntry
from tosaport.zoo.cluster import Cluster
from tosaport.zoo.manifest import Entry
from tosaport.zoo.pool import Backend, LocalPool
from tosaport.zoo.task import THEN, Outcome, make_task, stages_of
from tosaport.zoo.versions import tool_versions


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

    def run(self, entries: Sequence[Entry]) -> Generator[Outcome, None, None]:
        """Outcomes as they finish. Closes the backend, which stops any model that is still running."""
        tool_versions()  # once, before the threads each would
        waiting = deque(entries)
        finished: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

        def work() -> None:
            with suppress(IndexError):
                while entry := waiting.popleft():
                    finished.put(self._outcome(entry))

        try:
            for _ in range(min(self.jobs, len(entries))):
                # Python waits for an executor's threads as it exits, so a download would outlast Ctrl-C.
                threading.Thread(target=work, daemon=True).start()
            for _ in entries:
                yield finished.get()
        finally:
            waiting.clear()
            self.backend.close()

    def _outcome(self, entry: Entry) -> Outcome:
        try:
            outcome = self._stored_or_run(entry)
        except Exception as error:  # whatever keeps one model from its turn costs only its row
            reason = str(error) if isinstance(error, TosaportError) else f"{type(error).__name__}: {error}"
            steps = [*stages_of(entry.settings), *([THEN] if self.then else [])]
            outcome = Outcome.not_run(entry.name, steps, reason)
        outcome.result.license = entry.settings.get("license", "")
        return outcome

    def _stored_or_run(self, entry: Entry) -> Outcome:
        task = make_task(entry, self.cache / "downloads", self.then, self.wants_pages)
        cached = CacheEntry(self.cache / "results", task)
        if self.reuse and (outcome := cached.read()):
            return outcome
        outcome = self.backend.run(replace(task, memory_mb=task.memory_mb or self.memory_mb))
        cached.write(outcome)
        return outcome


def make_runner(jobs: int | None, scheduler: str | None, cache: Path | None) -> Runner:
    if not hasattr(os, "fork"):
        raise ModelError("zoo runs need Linux or macOS; on Windows, use WSL")
    cache = real_path(cache or platformdirs.user_cache_path("tosaport") / "zoo")
    if scheduler is None:
        jobs = jobs or 1
        return Runner(LocalPool(), cache, jobs, psutil.virtual_memory().total // (jobs * 2**20))
    cluster = Cluster(scheduler)
    # Twice the workers' threads, so that none waits while its next model is fetched and hashed.
    return Runner(cluster, cache, jobs or 2 * cluster.threads)
