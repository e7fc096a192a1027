"""What changed between two runs, and keeping a run as the baseline for later ones."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tosaport.formats.files import write_text
from tosaport.zoo.results import SEVERITY, ModelResult, StageResult, read_results, to_text

QUALITY_MARGINS = {"sqnr_db": 0.5, "agreement": 0.005, "accuracy": 0.005}
"""How far a figure may move before it counts. Float sums differ a little between machines."""

Direction = Literal["worse", "better", "new", "gone"]


@dataclass(frozen=True)
class Change:
    direction: Direction
    model: str
    stage: str
    description: str

    def __str__(self) -> str:
        return f"{self.direction}: {self.model}{f' [{self.stage}]' if self.stage else ''}: {self.description}"


def compare_runs(before: Sequence[ModelResult], after: Sequence[ModelResult]) -> list[Change]:
    """A failure that `before` does not know of counts as worse, and so does a model that did not run."""
    known = {model.name: model for model in before if model.ran}
    changes = []
    for model in after:
        if not model.ran:
            changes.append(Change("worse", model.name, "", f"not run: {model.reason}"))
            continue
        old_stages = known[model.name].stages if model.name in known else {}
        for stage, new in model.stages.items():
            changes += [
                Change(way, model.name, stage, text) for way, text in _moves(old_stages.get(stage), new)
            ]
    present = {model.name for model in after}
    return changes + [Change("gone", name, "", "not in this run") for name in known if name not in present]


def changes_since(
    baseline: Sequence[ModelResult], results: Sequence[ModelResult], in_zoo: Container[str], updating: bool
) -> list[Change]:
    """What a run has to tell. A model that is still in the zoo but was not selected has not gone."""
    selected = {model.name for model in results}
    changes = compare_runs(
        [old for old in baseline if old.name in selected or old.name not in in_zoo], results
    )
    if baseline:
        return changes
    # With no baseline, a pass is no news. Nor is a failure that is being recorded.
    return [
        change for change in changes if not change.stage or (change.direction == "worse" and not updating)
    ]


def _moves(old: StageResult | None, new: StageResult) -> Iterator[tuple[Direction, str]]:
    now = f"{new.status}: {new.message}" if new.message else new.status
    if old is None:
        yield "new" if new.status == "ok" else "worse", now
        return
    if SEVERITY[new.status] != SEVERITY[old.status]:
        is_worse = SEVERITY[new.status] > SEVERITY[old.status]
        yield "worse" if is_worse else "better", f"was {old.status}, now {now}"
    elif new.status == "ok" and old.bit_exact and new.bit_exact is False:
        yield "worse", "no longer bit-exact"
    for name, margin in QUALITY_MARGINS.items():
        was, figure = old.quality.get(name), new.quality.get(name)
        if was is not None and figure is not None and abs(figure - was) > margin:
            yield "better" if figure > was else "worse", f"{name} was {was:.4g}, now {figure:.4g}"


def has_regression(changes: Sequence[Change]) -> bool:
    return any(change.direction == "worse" for change in changes)


def default_baseline(zoo: Path) -> Path:
    return zoo / "zoo.baseline.json" if zoo.is_dir() else zoo.with_suffix(".baseline.json")


def update_baseline(path: Path, results: Sequence[ModelResult], in_zoo: Container[str]) -> None:
    """Records `results`, and keeps what the file says of the zoo's models and stages that did not run.

    It holds only what `compare_runs` reads, so that an update with no change makes no diff.
    """
    # Read afresh, since a run of another part of the zoo may have updated it meanwhile.
    before = [model for model in read_results(path) if model.name in in_zoo] if path.exists() else []
    stages: dict[str, dict[str, StageResult]] = {}
    for model in (*before, *results):
        if model.ran:
            stages.setdefault(model.name, {}).update(model.stages)
    models = [
        {"name": name, "stages": {stage: _recorded(result) for stage, result in stages[name].items()}}
        for name in sorted(stages)
    ]
    write_text(path, to_text(models))


def _recorded(result: StageResult) -> dict[str, Any]:
    quality = {name: round(figure, 4) for name, figure in result.quality.items()}
    optional = {"bit_exact": result.bit_exact, "quality": quality}
    return {"status": result.status} | {key: value for key, value in optional.items() if value}
