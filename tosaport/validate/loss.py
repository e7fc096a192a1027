"""What quantization cost, and in which layer: the quantized model against the float one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tosaport.errors import ModelError
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array
from tosaport.loading import ModelFile, naming_file
from tosaport.validate.lanes import Case
from tosaport.validate.layer_loss import LayerLoss, LayerMeter, Ratio
from tosaport.validate.layers import find_layers
from tosaport.validate.pairing import Pairing, pair_inputs
from tosaport.validate.ports import source_name, source_view
from tosaport.validate.report import Report
from tosaport.validate.sources import Cut, Runtime, Tensors, open_source
from tosaport.validate.sources.model import is_float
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
            if file.format != subject.file.format:
                raise ModelError(
                    f"--against needs the float {subject.file.format} model; found {file.format}"
                )
            options = LoadOptions(signature=subject.options.signature, constants=subject.options.constants)
            self._exact = open_source(file, replace(options, dims=subject.options.dims))
            self._inputs = pair_inputs(subject.inputs, subject.source, self._exact)
            needed = self._exact.between(self._inputs.values(), self._exact.outputs)
            absent = {name for node in needed for name in node.reads} & set(self._exact.inputs)
            if len(self._inputs) < len(subject.inputs) or absent - set(self._inputs.values()):
                raise ModelError("the two models do not have the same inputs; is this the right float model?")
        self._meters: list[LayerMeter] = []
        self._outputs: dict[str, tuple[str, Ratio]] = {}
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
        self.float_outputs = {name: exact[twin] for name, (twin, _) in self._outputs.items()}
        for name, (twin, ratio) in self._outputs.items():
            ratio.add(self._source.real(name, case.expected), exact[twin])

    def _float_inputs(self, case: Case) -> dict[str, Array]:
        """The user's own floats where they gave them, so that quantizing the input counts as loss."""
        inputs = {}
        for port in self._subject.program.inputs:
            name = source_name(port)
            real = self._source.real(name, case.expected)
            if port.name in case.sample.real:
                view = port.source and replace(port.source, dtype="float32", offset=0)
                real = source_view(replace(port, source=view), case.sample.real[port.name])
            twin = self._inputs[name]
            declared = self._exact.shape(twin)
            if (
                declared is not None
                and declared[1:] != real.shape[1:]
                and name not in self._subject.options.shapes
            ):
                raise ModelError(
                    f'input "{twin}" has shape {declared}, and the quantized one has {real.shape}'
                )
            inputs[twin] = real.astype(self._exact.dtype(twin) or real.dtype)
        return inputs

    def _pair(self, ours: Tensors, theirs: Tensors) -> None:
        source, subject = self._source, self._subject
        pairing = Pairing(source, self._exact, ours, theirs)
        pairing.follow(self._inputs)
        varying = source.varying(subject.inputs)
        shown = [name for name in ours if name in varying and self._ends_layer(name, ours)]
        paired = [
            name
            for name in shown
            if name in pairing.tensors and is_float(theirs[pairing.tensors[name]].dtype)
        ]
        self._unpaired = [name for name in shown if name not in paired and name not in subject.inputs]
        for layer in find_layers(source, subject.inputs, paired):
            if layer.nodes or source.quantization(layer.tensor):
                self._meters.append(LayerMeter(source, self._exact, layer, pairing, ours[layer.tensor].dtype))
        by_position = dict(zip(source.outputs, self._exact.outputs, strict=False))
        for name in subject.outputs:
            twin = pairing.tensors.get(name) or by_position.get(name, "")
            if twin in theirs and theirs[twin].shape == ours[name].shape:
                self._outputs[name] = (twin, Ratio())
        if not any(meter.layer.nodes for meter in self._meters):
            raise ModelError("no layer of the two models corresponds; is this the right float model?")

    def _ends_layer(self, name: str, tensors: Tensors) -> bool:
        """A quantized tensor, or a float that is neither about to be quantized nor just dequantized."""
        source = self._source
        if not is_float(tensors[name].dtype):
            return source.quantization(name) is not None
        maker = source.producers.get(name)
        if maker is None or maker.op in ("DequantizeLinear", "DEQUANTIZE"):
            return False
        readers = source.readers.get(name, [])
        if source.format == "onnx" and len(readers) == 1 and readers[0].op in ("Relu", "Clip"):
            readers = source.readers.get(readers[0].outputs[0], [])
        return not (source.format == "onnx" and readers and all(node.rounds for node in readers))

    def _run_forced(self, inputs: Tensors, real: Tensors, exact: Tensors) -> Tensors:
        # Where several tensors stand for one, as around a requantization, the last is what readers get.
        twins = {meter.twin: real[meter.tensor].astype(exact[meter.twin].dtype) for meter in self._meters}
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
