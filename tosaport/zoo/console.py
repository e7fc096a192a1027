"""Results and changes as lines of plain text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tosaport.errors import printable
from tosaport.zoo.baseline import Change
from tosaport.zoo.results import ModelResult


def status_line(model: ModelResult) -> str:
    statuses = ", ".join(f"{stage} {result.status}" for stage, result in model.stages.items())
    return f"{printable(model.name)}: {statuses} ({'cached' if model.cached else f'{model.seconds:.1f} s'})"


def failure_lines(models: Sequence[ModelResult], changes: Sequence[Change]) -> Iterator[str]:
    """Each failure with its reason, unless it got worse: the change gives that."""
    worse = {change.model for change in changes if change.direction == "worse"}
    for model in models:
        if model.status != "ok":
            yield status_line(model)
            if model.reason and model.name not in worse:
                yield f"    {_opening(model.reason)}"


def change_lines(changes: Sequence[Change]) -> list[str]:
    """One for all the stages that changed alike. The worst come last, where they are seen."""
    stages: dict[Change, list[str]] = {}
    for change in sorted(changes, key=lambda change: change.direction == "worse"):
        stages.setdefault(replace(change, stage=""), []).append(change.stage)
    return [_opening(str(replace(change, stage=", ".join(alike)))) for change, alike in stages.items()]


def _opening(message: str) -> str:
    """The first refused node with what was found and what to do, or else the first three lines."""
    first_refusal = re.match(r".*(\n  .*){1,2}", message)
    lines = (first_refusal[0] if first_refusal else message).splitlines()[:3]
    return "\n    ".join(printable(line.strip()) for line in lines)
