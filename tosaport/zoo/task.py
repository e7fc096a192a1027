"""One model's check, as plain data that can cross to another process or machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tosaport.stages import STAGES
from tosaport.zoo.acquire import acquire, hashes_under, model_hashes
from tosaport.zoo.keys import CHECK_KEYS, IMAGE_KEYS, LOAD_KEYS
from tosaport.zoo.manifest import Entry
from tosaport.zoo.results import ModelResult
from tosaport.zoo.versions import tool_versions

DEFAULT_TIMEOUT_SECONDS = 600.0
THEN = "then"
"""The name under which the user's next tool is recorded, beside the stages."""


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

    def versions(self) -> dict[str, str]:
        """Those of this machine's tools."""
        return tool_versions(on_vulkan="spirv" in self.stages and self.options.get("device") == "vulkan")

    def moved(self, old_root: Path, new_root: Path) -> Task:
        paths = {role: new_root / path.relative_to(old_root) for role, path in self.paths.items()}
        hashes = {new_root / path.relative_to(old_root): digest for path, digest in self.hashes.items()}
        return replace(self, paths=paths, hashes=hashes)


@dataclass
class Outcome:
    """`pages` has each stage's HTML report. `is_repeatable` is false after a crash or a limit, which
    may owe more to the machine than to the model."""

    result: ModelResult
    pages: dict[str, str]
    is_repeatable: bool = True

    @classmethod
    def not_run(cls, name: str, steps: Iterable[str], reason: str) -> Outcome:
        return cls(ModelResult.not_run(name, steps, reason), {}, is_repeatable=False)


def stages_of(settings: Mapping[str, Any]) -> tuple[str, ...]:
    asked = settings.get("stages", ["spirv" if settings.get("device") == "vulkan" else "tosa"])
    return tuple(stage for stage in STAGES if stage in asked or "all" in asked)


def make_task(entry: Entry, downloads: Path, then: Sequence[str], wants_pages: bool) -> Task:
    """Fetches and hashes the entry's files. Raises ModelError where one is missing or wrong."""
    settings = entry.settings
    paths = {role: settings[role] for role in ("data", "labels") if role in settings}
    hashes = {file: digest for path in paths.values() for file, digest in hashes_under(path).items()}
    for role, source in (("model", entry), ("against", settings.get("against"))):
        if source is not None:
            paths[role] = acquire(source, downloads)
            hashes |= model_hashes(paths[role])
    return Task(
        entry.name,
        paths,
        hashes,
        stages_of(settings),
        {key: settings[key] for key in (*LOAD_KEYS, *IMAGE_KEYS, *CHECK_KEYS) if key in settings},
        settings.get("timeout", DEFAULT_TIMEOUT_SECONDS),
        settings.get("memory_mb"),
        tuple(then),
        wants_pages,
    )
