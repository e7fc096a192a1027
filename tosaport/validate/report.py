"""What `check` found."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tosaport.errors import unknown_name
from tosaport.ir import Array, Shape
from tosaport.validate.layers import Layer
from tosaport.validate.stats import ErrorStats

if TYPE_CHECKING:
    from tosaport.validate.auditing import Audit
    from tosaport.validate.kernel_sets import KernelSetReport
    from tosaport.validate.loss import LossReport
    from tosaport.validate.scoring import Scores

VERSION = 1


@dataclass(eq=False)
class LayerReport:
    """`local` is the error when fed the reference's inputs, and `accumulated` that from the model's inputs.

    `finding` says how the layer broke its `rule`, first on sample number `sample`. It is `bit_exact` if it
    never differed from the reference as the program ran by itself.
    """

    name: str
    op: str
    tensor: str
    nodes: tuple[str, ...]
    dtype: str
    shape: Shape
    rule: str
    local: ErrorStats = field(default_factory=ErrorStats)
    accumulated: ErrorStats = field(default_factory=ErrorStats)
    finding: str = ""
    sample: int | None = None
    bit_exact: bool = True

    @classmethod
    def of(cls, layer: Layer, rule: str, example: Array) -> LayerReport:
        nodes = tuple(node.name for node in layer.nodes)
        return cls(layer.name, layer.op, layer.tensor, nodes, example.dtype.name, example.shape, rule)

    @property
    def ok(self) -> bool:
        return not self.finding

    @property
    def verdict(self) -> str:
        return "wrong" if self.finding else "rounding" if self.local.differing else "exact"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "op": self.op,
            "tensor": self.tensor,
            "nodes": list(self.nodes),
            "dtype": self.dtype,
            "shape": list(self.shape),
            "rule": self.rule,
            "ok": self.ok,
            "verdict": self.verdict,
            "finding": self.finding or None,
            "sample": self.sample,
            "local": self.local.to_json(),
            "accumulated": self.accumulated.to_json(),
        }


@dataclass(eq=False)
class StageReport:
    """`refused` says why the stage does not take the model, and `error` why it stopped or proved nothing.

    `amplified` names the outputs that are out of tolerance only because the model amplifies rounding.
    """

    stage: str
    device: str = "numpy"
    layers: list[LayerReport] = field(default_factory=list)
    outputs: dict[str, ErrorStats] = field(default_factory=dict)
    refused: str | None = None
    error: str | None = None
    amplified: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.stage if self.device == "numpy" else f"{self.stage} on {self.device}"

    @property
    def first_wrong(self) -> LayerReport | None:
        return next((layer for layer in self.layers if not layer.ok), None)

    @property
    def ok(self) -> bool:
        return not (self.refused or self.error or self.first_wrong)

    @property
    def bit_exact(self) -> bool:
        return self.ok and all(layer.bit_exact for layer in self.layers)

    def to_json(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "device": self.device,
            "ok": self.ok,
            "bit_exact": self.bit_exact,
            "refused": self.refused,
            "error": self.error,
            "first_wrong": self.first_wrong and self.first_wrong.to_json(),
            "amplified": self.amplified,
            "outputs": {name: stats.to_json() for name, stats in self.outputs.items()},
            "layers": [layer.to_json() for layer in self.layers],
        }


class Failure(NamedTuple):
    """The first sample that failed. `path` is set where that file repeats the failure by itself."""

    number: int
    label: str
    path: Path | None


@dataclass(eq=False, repr=False)
class Report:
    """`unmet` lists the gates that failed, and why nothing was proved if that is so."""

    model: str
    reference: str = ""
    samples: int = 0
    generated: bool = False
    seed: int = 0
    stages: list[StageReport] = field(default_factory=list)
    first_failure: Failure | None = None
    audit: Audit | None = None
    against: LossReport | None = None
    scores: Scores | None = None
    runtimes: list[KernelSetReport] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repeat: str | None = None

    @property
    def problems(self) -> list[str]:
        found = []
        for stage in self.stages:
            if layer := stage.first_wrong:
                found.append(f'{stage.label}: layer "{layer.name}" ({layer.op}) is wrong: {layer.finding}')
            elif stage.error:
                found.append(f"{stage.label}: {stage.error}")
        return found + self.unmet

    @property
    def ok(self) -> bool:
        return not self.problems

    def stage(self, name: str) -> StageReport:
        for stage in self.stages:
            if stage.stage == name:
                return stage
        raise unknown_name("checked stage", name, (stage.stage for stage in self.stages))

    def to_json(self) -> dict[str, Any]:
        failure = self.first_failure
        return {
            "version": VERSION,
            "ok": self.ok,
            "model": self.model,
            "reference": self.reference,
            "samples": self.samples,
            "generated": self.generated,
            "seed": self.seed if self.generated else None,
            "problems": self.problems,
            "first_failure": failure and {"sample": failure.number, "label": failure.label},
            "repeat": self.repeat,
            "notes": self.notes,
            "stages": [stage.to_json() for stage in self.stages],
            "audit": self.audit and self.audit.to_json(),
            "against": self.against and self.against.to_json(),
            "scores": self.scores and self.scores.to_json(),
            "runtimes": [kernels.to_json() for kernels in self.runtimes],
        }

    def to_html(self) -> str:
        from tosaport.validate.page import render_page

        return render_page(self)

    def __repr__(self) -> str:
        from tosaport.validate.text import describe

        return describe(self)
