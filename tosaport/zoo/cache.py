"""Keeps each finished result, so that a rerun can skip it."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tosaport.errors import ModelError
from tosaport.formats.files import write_text
from tosaport.zoo.results import DAMAGE, ModelResult
from tosaport.zoo.task import Outcome, Task


class CacheEntry:
    """The place of one task's outcome. One that cannot be read or written only means doing the work again."""

    def __init__(self, folder: Path, task: Task) -> None:
        self._task = task
        self._path = folder / f"{_key(task)}.json"

    def read(self) -> Outcome | None:
        with suppress(OSError, *DAMAGE):
            stored = json.loads(self._path.read_bytes())
            result = ModelResult.from_json(stored["result"] | {"cached": True})
            if not self._task.wants_pages:
                return Outcome(result, {})
            if stored["pages"] is not None:
                return Outcome(result, dict(stored["pages"]))
        return None

    def write(self, outcome: Outcome) -> None:
        # A cluster's worker may have other versions than the key names.
        if outcome.is_repeatable and outcome.result.versions == self._task.versions():
            stored = {
                "result": outcome.result.to_json(),
                "pages": outcome.pages if self._task.wants_pages else None,
            }
            with suppress(ModelError):
                write_text(self._path, json.dumps(stored))


def _key(task: Task) -> str:
    """Changes with anything that could change the result, and not with where the files are."""
    files = [(_places(task, path), digest) for path, digest in task.hashes.items()]
    next_tool = [(word, _stamp(word)) for word in task.then]
    limits = [task.timeout, task.memory_mb]
    facts = [task.name, files, task.stages, task.options, limits, next_tool, task.versions()]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _places(task: Task, file: Path) -> list[str]:
    holders = {role: path for role, path in task.paths.items() if file.is_relative_to(path)}
    return [f"{role}/{file.relative_to(path)}" for role, path in holders.items()]


def _stamp(word: str) -> tuple[int, int] | None:
    """Tells one version of a program, script or settings file in the user's command from the next."""
    for name in (shutil.which(word) or word, word.partition("=")[2]):
        if os.path.isfile(name):  # noqa: PTH113 (never raises, and any text may be a word)
            status = Path(name).stat()
            return status.st_size, status.st_mtime_ns
    return None
