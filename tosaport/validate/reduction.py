"""`reduce`: the smallest part of a failing model that still fails."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, Unpack

import numpy as np

from tosaport.errors import ModelError, TosaportError, UnsupportedError
from tosaport.formats.arrays import write_npz
from tosaport.formats.files import staged
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array, Port
from tosaport.loading import LoadKeywords, ModelLike, load_options, naming_file, open_model
from tosaport.program import Program
from tosaport.stages import STAGES
from tosaport.validate.data import DataLike, ImageOptions, Sample, Samples, read_samples
from tosaport.validate.excerpt import can_cut, cut_program
from tosaport.validate.generate import generate_inputs
from tosaport.validate.layers import find_layers
from tosaport.validate.ports import port_view, source_name
from tosaport.validate.report import StageReport
from tosaport.validate.session import Session
from tosaport.validate.sources import Node, SourceModel, Tensors
from tosaport.validate.sources.op_kinds import CONVERSIONS
from tosaport.validate.subject import SavedLike, Subject
from tosaport.validate.text import count
from tosaport.validate.unsupported import cut_refused

_Unit = TypeVar("_Unit")
_PROGRAM_SUFFIXES = {"tosa": ".tosa.mlir", "linalg": ".linalg.mlir", "spirv-graph": ".vgf"}


@dataclass(frozen=True)
class Reduced:
    """`model` is a file of the source's format, and `inputs` has a row for each call that it takes to fail.

    `program` is the same cut of a saved program. `failure` is None where that could not be cut.
    """

    model: bytes
    inputs: dict[str, Array]
    nodes: tuple[Node, ...]
    program: Program | None
    failure: StageReport | None
    flags: tuple[str, ...]

    @property
    def ops(self) -> list[Node]:
        """The nodes, less the quantizers that belong to a QDQ group."""
        return [node for node in self.nodes if node.op not in CONVERSIONS] or list(self.nodes)

    def _paths(self, path: Path) -> list[Path]:
        suffixes = [".inputs.npz", *([_PROGRAM_SUFFIXES[self.program.stage]] if self.program else [])]
        return [path, *(path.with_name(path.stem + suffix) for suffix in suffixes)]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes the model at `path`, and its inputs and program beside it. Returns the files."""
        if Path(path).is_dir():
            raise ModelError(f"{path} is a folder; name the file to write")
        paths = self._paths(Path(path))
        with ExitStack() as pending:
            drafts = [pending.enter_context(staged(each)) for each in paths]
            drafts[0].write_bytes(self.model)
            write_npz(drafts[1], self.inputs)
            if self.program:
                self.program.save(drafts[2])
        return paths

    def command(self, path: Path) -> list[str]:
        """What repeats the failure, once saved at `path`."""
        model, inputs, *program = map(str, self._paths(path))
        return [
            "tosaport",
            "check",
            model,
            "-i",
            inputs,
            *(["--program", *program] if program else []),
            *self.flags,
        ]

    def __str__(self) -> str:
        listed = ", ".join(f"{node.name!r} ({node.op})" for node in self.ops[:8])
        text = f"reduced to {count(len(self.ops), 'source op')}: {listed}"
        if self.failure is None:
            return f"{text}\nnote: this is the wrong layer, but saved kernels cannot be cut to fail with it"
        if self.failure.refused:
            return f"{text}\nrefused at {self.failure.label}: {self.failure.refused}"
        wrong = self.failure.first_wrong
        return f"{text}\nfails at {self.failure.label}: {wrong.finding if wrong else self.failure.error}"


def reduce(
    model: ModelLike,
    *,
    stage: str | None = None,
    device: str = "numpy",
    data: DataLike | None = None,
    images: ImageOptions | None = None,
    samples: int | None = None,
    seed: int = 0,
    program: SavedLike | None = None,
    **load: Unpack[LoadKeywords],
) -> Reduced:
    """Takes what `check` takes. A model that is refused is cut to a node that is. Raises ModelError if the
    model does not fail."""
    file, options = open_model(model), load_options(**load)

    def first_sample(ports: list[Port], source: SourceModel) -> dict[str, Array]:
        if data is None:
            return generate_inputs(ports, seed, source)
        return next(iter(read_samples(data, ports, images))).arrays

    if not file.is_source:
        raise ModelError("reduce cuts the ONNX or TFLite model; give the saved one with --program")
    with naming_file(file.path):
        try:
            subject = Subject(file, options, program)
            given = (
                None if data is None else read_samples(data, subject.program.inputs, images).first(samples)
            )
            session = Session(subject, stage, device, given, samples, seed)
        except UnsupportedError as error:
            lowest = stage if stage in STAGES else "tosa"
            cut = cut_refused(file, options, lowest, error, first_sample)
            refusal = StageReport(lowest, refused=cut.reason)
            return Reduced(cut.model, cut.inputs, cut.nodes, None, refusal, _flags(options, refusal))
        calls, failure = _until_failure(session, subject.source.is_stateful)
        if failure is None:
            raise ModelError(f"it matches on {count(session.report.samples, 'sample')}: nothing to reduce")
        return _Reducer(subject, calls, failure).reduce()


def _until_failure(session: Session, is_stateful: bool) -> tuple[list[Tensors], StageReport | None]:
    """The reference's tensors on the calls that lead to the first failure, and its stage."""
    calls: list[Tensors] = []
    for case in session.run():
        calls = [*calls, case.expected] if is_stateful else [case.expected]
        if session.report.first_failure:
            return calls, next(stage for stage in session.report.stages if not (stage.ok or stage.refused))
    return calls, None


def minimize(units: Sequence[_Unit], fails: Callable[[Sequence[_Unit]], bool]) -> list[_Unit]:
    """Drops ever shorter runs of `units` while the rest still fail, until no single one can go."""
    kept, length = list(units), len(units) // 2
    while length:
        before, start = len(kept), 0
        while start < len(kept):
            rest = kept[:start] + kept[start + length :]
            if rest and fails(rest):
                kept = rest
            else:
                start += length
        length = 1 if length == 1 and len(kept) < before else length // 2
    return kept


class _Reducer:
    """Any set of nodes is a model, since the reference's tensors supply whatever it reads."""

    def __init__(self, subject: Subject, calls: list[Tensors], failure: StageReport) -> None:
        self._subject, self._source, self._calls, self._failure = subject, subject.source, calls, failure
        self._varying = subject.source.varying(subject.inputs) & calls[-1].keys()
        self._has_saved = subject.is_from_saved(failure.stage)
        self._best: Reduced | None = None

    def reduce(self) -> Reduced:
        visible = [layer.tensor for layer in self._failure.layers] + self._subject.outputs
        layers = [x for x in find_layers(self._source, self._subject.inputs, visible) if x.nodes]
        wrong = self._failure.first_wrong
        centre = next(
            (i for i, x in enumerate(layers) if wrong and x.tensor == wrong.tensor), len(layers) - 1
        )
        if self._has_saved and not can_cut(self._subject.program):
            return self._build(layers[centre].nodes, with_program=False)[0]
        # A fault may need its neighbours, as when two layers fuse, so widen the cut until it fails.
        for radius in (0, *(1 << power for power in range(len(layers).bit_length() + 1))):
            groups = [layer.nodes for layer in layers[max(centre - radius, 0) : centre + radius + 1]]
            if self._fails([node for group in groups for node in group]):
                break
        else:
            raise ModelError("the model fails only as a whole, with these options; it cannot be cut")
        groups = minimize(groups, lambda kept: self._fails([node for group in kept for node in group]))
        if not self._has_saved:
            minimize(list(dict.fromkeys(node for group in groups for node in group)), self._fails)
        assert self._best is not None
        return self._best

    def _fails(self, nodes: Sequence[Node]) -> bool:
        """Remembers the last cut that did."""
        try:
            reduced, session = self._build(nodes, self._has_saved)
            _, failure = _until_failure(session(), is_stateful=False)
        except TosaportError:
            return False
        if failure is not None:
            self._best = replace(reduced, failure=failure)
        return failure is not None

    def _build(self, nodes: Sequence[Node], with_program: bool) -> tuple[Reduced, Callable[[], Session]]:
        made = {name for node in nodes for name in node.outputs}
        read = {name for node in nodes for name in node.reads}
        shown = {layer.tensor for layer in self._failure.layers} if with_program else self._calls[-1].keys()
        outputs = sorted((made - read) & shown)
        if not outputs:
            raise ModelError("the cut has no outputs")
        supplied = self._varying - made
        kept = self._source.between(supplied, outputs)
        names = list(dict.fromkeys(name for node in kept for name in node.reads if name in supplied))
        model = self._source.extract({name: self._calls[-1][name] for name in names}, outputs)
        program = cut_program(self._subject.program, names, outputs) if with_program else None
        calls = self._calls if any(node.has_effect for node in kept) else self._calls[-1:]
        rows = {name: np.stack([call[name] for call in calls]) for name in names}
        inputs = {name: array if len(calls) > 1 else array[0, ...] for name, array in rows.items()}
        reduced = Reduced(
            model, inputs, tuple(kept), program, None, _flags(self._subject.options, self._failure)
        )
        return reduced, lambda: self._session(model, program, calls)

    def _session(self, model: bytes, program: Program | None, calls: list[Tensors]) -> Session:
        options = LoadOptions(target=self._subject.options.target, match=self._subject.options.match)
        subject = Subject(open_model(model), options, program)
        ports = subject.program.inputs
        if not {source_name(port) for port in ports} <= calls[-1].keys():
            raise ModelError("the cut reads a tensor that the reference does not show")
        rows = [{port.name: port_view(port, call[source_name(port)]) for port in ports} for call in calls]
        given = Samples(len(rows), lambda: (Sample(row, "the cut's inputs") for row in rows))
        return Session(subject, self._failure.stage, self._failure.device, given, None, 0)


def _flags(options: LoadOptions, failure: StageReport) -> tuple[str, ...]:
    """Those that the cut still needs."""
    plain = LoadOptions()
    chosen = {
        "--stage": (failure.stage, "tosa"),
        "--device": (failure.device, "numpy"),
        "--target": (str(options.target), str(plain.target)),
        "--match": (options.match, plain.match),
    }
    return tuple(word for flag, (value, usual) in chosen.items() if value != usual for word in (flag, value))
