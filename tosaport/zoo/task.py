"""One model's check, as plain data that can cross to another process or machine."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import tosaport
from tosaport.stages import STAGES
from tosaport.zoo.acquire import acquire, external_data_files, files_under, sha256_of
from tosaport.zoo.manifest import IMAGE_KEYS, LOAD_KEYS, Entry
from tosaport.zoo.results import ModelResult

DEFAULT_TIMEOUT_SECONDS = 600.0
THEN = "then"
"""The name under which the user's next tool is recorded, beside the stages."""

_CHECK_KEYS = (*LOAD_KEYS, *IMAGE_KEYS, "device", "samples", "seed", "min_sqnr", "min_agreement")
_TOOLS = ("numpy", "onnx", "onnxruntime", "ai-edge-litert")


@dataclass(frozen=True)
class Task:
    """`paths` has the "model", and any "data", "labels" and "against". `hashes` has every file in those."""

    name: str
    paths: Mapping[str, Path]
    hashes: Mapping[Path, str]
    stages: tuple[str, ...]
    options: Mapping[str, Any]
    timeout: float
    memory_mb: float | None
    then: tuple[str, ...] = ()
    wants_pages: bool = False

    @property
    def steps(self) -> tuple[str, ...]:
        return (*self.stages, THEN) if self.then else self.stages

    def cache_key(self) -> str:
        """Changes with anything that could change the result, and not with where the files are."""
        files = [(self._place(path), digest) for path, digest in self.hashes.items()]
        tools = [(word, _stamp(word)) for word in self.then]
        drivers = [os.environ.get(name) for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")]
        limits = [self.timeout, self.memory_mb, self.wants_pages]
        facts = [self.name, files, self.stages, self.options, limits, tools, drivers, tool_versions()]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def _place(self, file: Path) -> list[str]:
        return [
            f"{role}/{file.relative_to(path)}"
            for role, path in self.paths.items()
            if file.is_relative_to(path)
        ]

    def moved(self, old_root: Path, new_root: Path) -> Task:
        paths = {role: new_root / path.relative_to(old_root) for role, path in self.paths.items()}
        hashes = {new_root / path.relative_to(old_root): digest for path, digest in self.hashes.items()}
        return replace(self, paths=paths, hashes=hashes)


@dataclass
class Outcome:
    """`pages` has each stage's HTML report. `is_repeatable` is false after a crash or a limit, which may
    owe more to the machine's load than to the model."""

    result: ModelResult
    pages: dict[str, str]
    is_repeatable: bool = True


def stages_of(settings: Mapping[str, Any]) -> tuple[str, ...]:
    asked = settings.get("stages", ["tosa"])
    return tuple(stage for stage in STAGES if stage in asked or "all" in asked)


def make_task(entry: Entry, downloads: Path, then: Sequence[str], wants_pages: bool) -> Task:
    """Fetches and hashes the entry's files. Raises ModelError where one is missing or wrong."""
    settings = entry.settings
    paths = {role: settings[role] for role in ("data", "labels") if role in settings}
    hashes = {file: sha256_of(file) for path in paths.values() for file in files_under(path)}
    for role, source in (("model", entry), ("against", settings.get("against"))):
        if source is not None:
            paths[role], digest = acquire(source, downloads)
            companions = [path for path in external_data_files(paths[role]) if path.is_file()]
            hashes |= {paths[role]: digest} | {path: sha256_of(path) for path in companions}
    return Task(
        entry.name,
        paths,
        hashes,
        stages_of(settings),
        {key: settings[key] for key in _CHECK_KEYS if key in settings},
        settings.get("timeout", DEFAULT_TIMEOUT_SECONDS),
        settings.get("memory_mb"),
        tuple(then),
        wants_pages,
    )


def _stamp(word: str) -> tuple[int, int] | None:
    """Tells one version of a program or script on the user's command line from the next."""
    path = shutil.which(word) or word
    status = os.stat(path) if os.path.isfile(path) else None  # noqa: PTH113, PTH116  (any text may be a word)
    return status and (status.st_size, status.st_mtime_ns)


@cache
def tool_versions() -> dict[str, str]:
    """Ours ends in a digest of the source, since a checkout changes without its version changing."""
    digest = hashlib.sha256()
    for path in sorted(Path(tosaport.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    ours = {
        "tosaport": f"{tosaport.__version__}+{digest.hexdigest()[:12]}",
        "python": platform.python_version(),
    }
    return ours | {tool: metadata.version(tool) for tool in _TOOLS}
