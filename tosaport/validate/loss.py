"""What quantization cost, and in which layer: the quantized model against the float one."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from tosaport.errors import ModelError
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array
from tosaport.loading import ModelFile, naming_file
from tosaport.validate.counterparts import Counterparts
from tosaport.validate.lanes import Case
from tosaport.validate.layer_loss import LayerLoss, LayerMeter, Ratio
from tosaport.validate.ports import source_name, source_view
from tosaport.validate.report import Report
from tosaport.validate.sources import Cut, Runtime, Tensors, open_source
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
            self._counterparts = Counterparts(subject, self._exact)
        self._meters: list[LayerMeter] = []
        self._outputs: dict[str, Ratio] = defaultdict(Ratio)
        self._free: Runtime | None = None
        self._forced: Runtime | None = None
        self.float_outputs: dict[str, Array] = {}

    def add(self, case: Case) -> None:
        with naming_file(self._file.path):
            inputs = self._float_inputs(case)
            self._free = self._free or self._exact.reference(Cut(inputs, self._exact.outputs))
            exact = self._free.run(inputs)
            if not self._meters:
                self._start_meters(case.expected, exact)
            real = {meter.tensor: self._source.real(meter.tensor, case.expected) for meter in self._meters}
            local = self._run_forced(inputs, real, exact)
        for meter in self._meters:
            meter.add(real[meter.tensor], exact, local)
        twins = self._counterparts.twins
        self.float_outputs = {n: twins[n].as_ours(exact) for n in self._subject.outputs if n in twins}
        for name, array in self.float_outputs.items():
            self._outputs[name].add(self._source.real(name, case.expected), array)

    def _float_inputs(self, case: Case) -> dict[str, Array]:
        """The user's own floats where they gave them, so that quantizing the input counts as loss."""
        inputs = {}
        for port in self._subject.program.inputs:
            name = source_name(port)
            real = self._source.real(name, case.expected)
            if port.name in case.sample.real:
                view = port.source and replace(port.source, dtype="float32", offset=0)
                real = source_view(replace(port, source=view), case.sample.real[port.name])
            twin = self._counterparts.of_input(name, real.shape)
            inputs[twin.name] = twin.as_theirs(real).astype(self._exact.dtype(twin.name) or real.dtype)
        return inputs

    def _start_meters(self, ours: Tensors, theirs: Tensors) -> None:
        found = self._counterparts
        found.find(ours, theirs)
        for layer in found.layers:
            twin, node = found.twins[layer.tensor], layer.main and found.nodes.get(layer.main)
            dtype = ours[layer.tensor].dtype
            self._meters.append(LayerMeter(self._source, self._exact, layer, twin, node, dtype))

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
        outputs = {name: ratio.db for name, ratio in self._outputs.items()}
        layers = [meter.result() for meter in self._meters]
        layers = [layer for layer in layers if layer.op or layer.local_sqnr_db != math.inf]
        name = str(self._file.path or "<float model>")
        report.against = LossReport(name, layers, outputs, self._counterparts.unpaired)
