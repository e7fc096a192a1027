"""What stands in the float model for each input, layer and output of the quantized one."""

from __future__ import annotations

from tosaport.errors import ModelError
from tosaport.ir import Shape
from tosaport.validate.layers import Layer, find_layers
from tosaport.validate.likeness import Twin, layouts, pair_by_values
from tosaport.validate.pairing import Pairing, pair_inputs
from tosaport.validate.sources import Node, SourceModel, Tensors
from tosaport.validate.sources.model import is_float
from tosaport.validate.sources.op_kinds import ACTIVATIONS, CONVERSIONS
from tosaport.validate.subject import Subject


class Counterparts:
    """`twins` are by the quantized model's tensor. Those that are `unpaired` lie inside the `layers`."""

    def __init__(self, subject: Subject, exact: SourceModel) -> None:
        self._subject, self._source, self._exact = subject, subject.source, exact
        self._inputs = pair_inputs(subject.inputs, subject.source, exact)
        needed = exact.between(self._inputs.values(), exact.outputs)
        read = {name for node in needed for name in node.reads} & set(exact.inputs)
        if len(self._inputs) < len(subject.inputs) or read - set(self._inputs.values()):
            raise ModelError("the two models do not have the same inputs; is this the right float model?")
        self.twins: dict[str, Twin] = {}
        self.nodes: dict[Node, Node] = {}
        self.layers: list[Layer] = []
        self.unpaired: list[str] = []

    def of_input(self, name: str, shape: Shape) -> Twin:
        other = self._inputs[name]
        declared = self._exact.shape(other)
        fitting = (twin for twin, found in layouts(other, declared or shape) if found[1:] == shape[1:])
        twin = next(fitting, Twin(other) if name in self._subject.options.shapes else None)
        if twin is None:
            raise ModelError(f'input "{other}" has shape {declared}, and the quantized one has {shape}')
        return self.twins.setdefault(name, twin)

    def find(self, ours: Tensors, theirs: Tensors) -> None:
        """From the tensors that both models gave for one sample."""
        source, inputs = self._source, self._subject.inputs
        varying = source.varying(inputs)
        ends = {name: None for name in ours if name in varying and self._ends_layer(name, ours)}
        if source.format == self._exact.format:
            self._pair_by_structure(ours, theirs)
        else:
            self._pair_by_values({n: source.real(n, ours) for n in source.producers if n in ends}, theirs)
        self._pair_outputs(ours, theirs)
        paired = {name for name, twin in self.twins.items() if is_float(theirs[twin.name].dtype)}
        self.unpaired = [name for name in ends if name not in paired and name not in inputs]
        layers = find_layers(source, inputs, (name for name in ends if name in paired))
        self.layers = [layer for layer in layers if layer.nodes or source.quantization(layer.tensor)]
        if not any(layer.nodes for layer in layers):
            raise ModelError("no layer of the two models corresponds; is this the right float model?")

    def _pair_by_structure(self, ours: Tensors, theirs: Tensors) -> None:
        pairing = Pairing(self._source, self._exact, ours, theirs)
        pairing.follow(self._inputs)
        self.twins = {name: Twin(other) for name, other in pairing.tensors.items()} | self.twins
        self.nodes = pairing.nodes

    def _pair_by_values(self, real: Tensors, theirs: Tensors) -> None:
        floats = {name: array for name, array in theirs.items() if is_float(array.dtype)}
        self.twins |= pair_by_values(real, floats, taken=self._inputs.values())
        for node in self._source.nodes:
            if node.op in CONVERSIONS and node.inputs[0] in self.twins:
                self.twins.setdefault(node.outputs[0], self.twins[node.inputs[0]])

    def _pair_outputs(self, ours: Tensors, theirs: Tensors) -> None:
        """By position, where nothing else has paired them."""
        for name, other in zip(self._source.outputs, self._exact.outputs, strict=False):
            for twin, shape in layouts(other, theirs[other].shape) if other in theirs else ():
                if name in ours and shape == ours[name].shape:
                    self.twins.setdefault(name, twin)

    def _ends_layer(self, name: str, tensors: Tensors) -> bool:
        """A quantized tensor, or a float that is neither about to be quantized nor just dequantized."""
        source = self._source
        if not is_float(tensors[name].dtype):
            return source.quantization(name) is not None
        maker = source.producers.get(name)
        if maker is None or maker.op in CONVERSIONS:
            return False
        if source.format != "onnx":  # only ONNX spells a quantized layer in floats
            return True
        readers = source.readers.get(name, [])
        if len(readers) == 1 and readers[0].op in ACTIVATIONS:
            readers = source.readers.get(readers[0].outputs[0], [])
        return not (readers and all(node.rounds for node in readers))
