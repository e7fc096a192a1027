"""What a zoo run records, and its JSON form, which baselines share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tosaport.errors import ModelError
from tosaport.formats.files import map_file

RUN_VERSION = 1

STATUSES = ("ok", "unsupported", "timeout", "out of memory", "error", "mismatch")
SEVERITY = {"ok": 0, "unsupported": 1, "timeout": 2, "out of memory": 2, "error": 3, "mismatch": 4}
"""A refusal is better than a failure, and a wrong answer is worst."""

DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading a result from JSON of another form raises."""


@dataclass
class StageResult:
    """`quality` holds figures against the float original, where higher is better."""

    status: str
    message: str = ""
    max_error: float | None = None
    bit_exact: bool | None = None
    reference: str = ""
    quality: dict[str, float] = field(default_factory=dict)
    ops: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    peak_memory_mb: float | None = None

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(f"unknown status {self.status!r}")
        self.quality = {str(name): float(figure) for name, figure in self.quality.items()}


@dataclass
class ModelResult:
    """`stages` has each stage that was checked, and "then" for the user's next tool.

    `ran` is false where the model never got its turn, as after a failed download or on a full disk.
    Such a result says nothing about the model, so neither the cache nor a baseline takes it.
    """

    name: str
    stages: dict[str, StageResult]
    sha256: str = ""
    license: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    ran: bool = True
    cached: bool = False

    @classmethod
    def not_run(cls, name: str, stages: Iterable[str], reason: str) -> ModelResult:
        return cls(name, {stage: StageResult("error", reason) for stage in stages}, ran=False)

    @property
    def status(self) -> str:
        return max((stage.status for stage in self.stages.values()), key=SEVERITY.__getitem__, default="ok")

    @property
    def reason(self) -> str:
        """The message of the first stage that has the model's status."""
        return next(stage.message for stage in self.stages.values() if stage.status == self.status)

    @property
    def seconds(self) -> float:
        return sum(sum(stage.seconds.values()) for stage in self.stages.values())

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "status": self.status} | asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> ModelResult:
        fields = {key: value for key, value in data.items() if key != "status"}
        stages = {str(name): StageResult(**stage) for name, stage in data["stages"].items()}
        if not stages:
            raise ValueError(f"the model {data['name']!r} has no stages")
        fields |= {"name": str(data["name"]), "stages": stages}
        return cls(**fields)


def to_text(models: Iterable[Mapping[str, Any]], **summary: Any) -> str:
    return json.dumps({"version": RUN_VERSION, **summary, "models": list(models)}, indent=1) + "\n"


def read_results(path: Path) -> list[ModelResult]:
    """The models of a JSON report or a baseline."""
    content = bytes(map_file(path))
    try:
        data = json.loads(content)
        if (version := data["version"]) != RUN_VERSION:
            raise ModelError(f"{path} has version {version!r}; this release reads version {RUN_VERSION}")
        return [ModelResult.from_json(model) for model in data["models"]]
    except DAMAGE as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{path} is not a zoo report or baseline: {cause}") from None
