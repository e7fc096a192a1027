"""What quantization cost, and in which layer: the quantized model against the float one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tosaport.errors import ModelError
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array, Shape
from tosaport.loading import ModelFile, naming_file
from tosaport.validate.lanes import Case
from tosaport.validate.layer_loss import LayerLoss, LayerMeter, Ratio
from tosaport.validate.layers import find_layers
from tosaport.validate.likeness import Twin, layouts, pair_by_values
from tosaport.validate.pairing import Pairing, pair_inputs
from tosaport.validate.ports import source_name, source_view
from tosaport.validate.report import Report
from tosaport.validate.sources import Cut, Runtime, Tensors, open_source
from tosaport.validate.sources.model import is_float
from tosaport.validate.sources.op_kinds import CONVERSIONS
from tosaport.validate.stats import finite
from tosaport.validate.subject import Subject


@dataclass
class LossReport:
    """`layers` are in the model's order, and `outputs` holds each output's SQNR in dB."""

    float_model: str
    layers: list[LayerLoss] = field(default_factory=list)
    outputs: dict[str, float] = field(default_factory=dict)
    unpaired: list[str] = field(default_factory=list)

    @property
    def ranked(self) -> list[LayerLoss]:
        """The layer that adds the most noise comes first."""
        return sorted(self.layers, key=lambda layer: layer.local_sqnr_db)

    def to_json(self) -> dict[str, Any]:
        return {
            "float_model": self.float_model,
            "outputs": {name: {"sqnr_db": finite(sqnr)} for name, sqnr in self.outputs.items()},
            "layers": [layer.to_json() for layer in self.ranked],
            "unpaired": self.unpaired,
        }


class LossMeter:
    """Both models run in their source runtime. The float one runs a second time with each layer fed the
    quantized model's inputs, which leaves only the noise that the layer adds by itself."""

    def __init__(self, subject: Subject, file: ModelFile) -> None:
        self._subject, self._file, self._source = subject, file, subject.source
        with naming_file(file.path):
            if not file.is_source:
                raise ModelError(f"--against needs the float ONNX or TFLite model; found {file.format}")
            given = subject.options
            options = LoadOptions(signature=given.signature, constants=given.constants, dims=given.dims)
            self._exact = open_source(file, options)
            self._inputs = pair_inputs(subject.inputs, subject.source, self._exact)
            needed = self._exact.between(self._inputs.values(), self._exact.outputs)
            absent = {name for node in needed for name in node.reads} & set(self._exact.inputs)
            if len(self._inputs) < len(subject.inputs) or absent - set(self._inputs.values()):
                raise ModelError("the two models do not have the same inputs; is this the right float model?")
        self._meters: list[LayerMeter] = []
        self._twins: dict[str, Twin] = {}
        self._outputs: dict[str, tuple[Twin, Ratio]] = {}
        self._unpaired: list[str] = []
        self._free: Runtime | None = None
        self._forced: Runtime | None = None
        self.float_outputs: dict[str, Array] = {}

    def add(self, case: Case) -> None:
        with naming_file(self._file.path):
            inputs = self._float_inputs(case)
            self._free = self._free or self._exact.reference(Cut(inputs, self._exact.outputs))
            exact = self._free.run(inputs)
            if not self._meters:
                self._pair(case.expected, exact)
            real = {meter.tensor: self._source.real(meter.tensor, case.expected) for meter in self._meters}
            local = self._run_forced(inputs, real, exact)
        for meter in self._meters:
            meter.add(real[meter.tensor], exact, local)
        self.float_outputs = {name: twin.as_ours(exact) for name, (twin, _) in self._outputs.items()}
        for name, (_, ratio) in self._outputs.items():
            ratio.add(self._source.real(name, case.expected), self.float_outputs[name])

    def _float_inputs(self, case: Case) -> dict[str, Array]:
        """The user's own floats where they gave them, so that quantizing the input counts as loss."""
        inputs = {}
        for port in self._subject.program.inputs:
            name = source_name(port)
            real = self._source.real(name, case.expected)
            if port.name in case.sample.real:
                view = port.source and replace(port.source, dtype="float32", offset=0)
                real = source_view(replace(port, source=view), case.sample.real[port.name])
            twin = self._twins[name] = self._input_twin(name, real.shape)
            inputs[twin.name] = twin.as_theirs(real).astype(self._exact.dtype(twin.name) or real.dtype)
        return inputs

    def _input_twin(self, name: str, shape: Shape) -> Twin:
        twin = self._inputs[name]
        declared = self._exact.shape(twin)
        fitting = (each for each, found in layouts(twin, declared or shape) if found[1:] == shape[1:])
        found = next(fitting, Twin(twin) if name in self._subject.options.shapes else None)
        if found is None:
            raise ModelError(f'input "{twin}" has shape {declared}, and the quantized one has {shape}')
        return found

    def _pair(self, ours: Tensors, theirs: Tensors) -> None:
        source, subject = self._source, self._subject
        varying = source.varying(subject.inputs)
        shown = [name for name in ours if name in varying and self._ends_layer(name, ours)]
        pairing = Pairing(source, self._exact, ours, theirs)
        if source.format == self._exact.format:
            pairing.follow(self._inputs)
            self._twins = {name: Twin(twin) for name, twin in pairing.tensors.items()} | self._twins
        else:
            self._pair_across_formats(shown, ours, theirs)
        self._pair_outputs(ours, theirs)
        twins = self._twins
        paired = [name for name in shown if name in twins and is_float(theirs[twins[name].name].dtype)]
        known = {*paired, *subject.inputs}
        self._unpaired = [name for name in shown if name not in known]
        for layer in find_layers(source, subject.inputs, paired):
            if layer.nodes or source.quantization(layer.tensor):
                twin, node = twins[layer.tensor], layer.main and pairing.nodes.get(layer.main)
                self._meters.append(
                    LayerMeter(source, self._exact, layer, twin, node, ours[layer.tensor].dtype)
                )
        if not any(meter.layer.nodes for meter in self._meters):
            raise ModelError("no layer of the two models corresponds; is this the right float model?")

    def _pair_outputs(self, ours: Tensors, theirs: Tensors) -> None:
        """By position, where nothing else has paired them."""
        by_position = dict(zip(self._source.outputs, self._exact.outputs, strict=False))
        for name in self._subject.outputs:
            other = by_position.get(name, "")
            views = layouts(other, theirs[other].shape) if other in theirs else []
            for twin in (twin for twin, shape in views if shape == ours[name].shape):
                self._twins.setdefault(name, twin)
            if name in self._twins:
                self._outputs[name] = (self._twins[name], Ratio())

    def _pair_across_formats(self, shown: list[str], ours: Tensors, theirs: Tensors) -> None:
        source, twins, wanted = self._source, self._twins, set(shown)
        real = {name: source.real(name, ours) for name in source.producers if name in wanted}
        floats = {name: array for name, array in theirs.items() if is_float(array.dtype)}
        twins |= pair_by_values(real, floats, taken=self._inputs.values())
        for node in source.nodes:
            if node.op in CONVERSIONS and node.inputs[0] in twins:
                twins.setdefault(node.outputs[0], twins[node.inputs[0]])

    def _ends_layer(self, name: str, tensors: Tensors) -> bool:
        """A quantized tensor, or a float that is neither about to be quantized nor just dequantized."""
        source = self._source
        if not is_float(tensors[name].dtype):
            return source.quantization(name) is not None
        maker = source.producers.get(name)
        if maker is None or maker.op in CONVERSIONS:
            return False
        readers = source.readers.get(name, [])
        if source.format == "onnx" and len(readers) == 1 and readers[0].op in ("Relu", "Clip"):
            readers = source.readers.get(readers[0].outputs[0], [])
        return not (source.format == "onnx" and readers and all(node.rounds for node in readers))

    def _run_forced(self, inputs: Tensors, real: Tensors, exact: Tensors) -> Tensors:
        # Where several tensors stand for one, as around a requantization, the last is what readers get.
        twins = {
            m.twin.name: m.twin.as_theirs(real[m.tensor]).astype(exact[m.twin.name].dtype)
            for m in self._meters
        }
        overrides = {
            name: array for name, array in twins.items() if name in self._exact.readers and name not in inputs
        }
        self._forced = self._forced or self._exact.reference(Cut(inputs, self._exact.outputs, overrides))
        local = self._forced.run({name: twins.get(name, array) for name, array in inputs.items()}, overrides)
        return {**local, **inputs}

    def finish(self, report: Report) -> None:
        outputs = {name: ratio.db for name, (_, ratio) in self._outputs.items()}
        layers = [meter.result() for meter in self._meters]
        layers = [layer for layer in layers if layer.op or layer.local_sqnr_db != math.inf]
        report.against = LossReport(str(self._file.path or "<float model>"), layers, outputs, self._unpaired)
