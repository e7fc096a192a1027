"""Imports a whole model: cuts it, settles its inputs, and converts every node."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from tosaport.errors import ModelError, Refusal, TosaportError, unknown_name
from tosaport.frontends.onnx import boundary
from tosaport.frontends.onnx.cutting import cut
from tosaport.frontends.onnx.decoding import Model
from tosaport.frontends.onnx.diagnosis import Failure
from tosaport.frontends.onnx.elements import Element, Tensor, element_of
from tosaport.frontends.onnx.exactness import rounded_tensors
from tosaport.frontends.onnx.folded import FoldedConstants
from tosaport.frontends.onnx.functions import inlined_size
from tosaport.frontends.onnx.inference import inferred_types
from tosaport.frontends.onnx.input_shapes import InputShapes
from tosaport.frontends.onnx.limits import check_node_count, check_shape
from tosaport.frontends.onnx.masking import with_masked_assignments
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import Declared, Node
from tosaport.frontends.onnx.problems import Problems
from tosaport.frontends.onnx.quantized.finish import finish_quantized
from tosaport.frontends.onnx.scope import Conversion, Scope
from tosaport.frontends.onnx.unsupported import check_shape_is_static
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Interface, Module, Port, Shape, SourceNode, TensorType, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import run_time_dtype


def import_onnx(model: memoryview | pb.ModelProto, path: Path | None, options: LoadOptions) -> Module:
    """`path` is the model's file, beside which its external data lies."""
    if options.signature is not None:
        raise ModelError("an ONNX model has no signatures; leave out --signature")
    decoded = Model(model, path)
    dims = (dim for declared in decoded.graph.declared.values() for dim in declared.shape or ())
    symbols = dict.fromkeys(dim for dim in dims if isinstance(dim, str))
    for symbol in options.dims:
        if symbol not in symbols:
            raise unknown_name("dimension", symbol, symbols)
    with np.errstate(all="ignore"):
        return _Importer(decoded, options).run()


class _Importer:
    def __init__(self, model: Model, options: LoadOptions) -> None:
        self.model, self.options = model, options
        self.graph = with_masked_assignments(cut(model.graph, options), options.constants)
        self.notes: list[str] = []
        self.scope = Scope(Conversion(model, options, self.notes), Builder())
        self.problems = Problems(self.graph, self.scope)

    def run(self) -> Module:
        with self.problems.gathering("", "the whole model"):
            check_node_count(inlined_size(self.model, self.graph.nodes))
        self.problems.raise_any()
        self.scope.items.update(self.graph.constants)
        self.scope.rounded = rounded_tensors(self.graph.nodes)
        inputs = self._inputs()
        folded = FoldedConstants(self.graph, self.scope)
        for node in self.graph.nodes:
            self._convert(node)
            folded.release_inputs(node)
        outputs, values = self._outputs()
        self.problems.raise_any()
        interface = Interface(tuple(boundary.port(name, t) for name, t in inputs.items()), tuple(outputs))
        module = Module(self.scope.b.finish(*values), interface, notes=self.scope.conversion.all_notes())
        finish_quantized(module, self.scope)
        return module

    @cached_property
    def _inferred(self) -> Mapping[str, Declared]:
        return inferred_types(self.model, InputShapes(self.graph.declared, self.options).static())

    def _declared(self, name: str) -> Declared:
        constant = self.graph.constants.get(name)
        if isinstance(constant, Tensor):
            return Declared("tensor", constant.element.code, constant.shape)
        if name in self.graph.declared:
            return self.graph.declared[name]
        inferred = self._inferred.get(name, Declared())
        if name in self.options.shapes and inferred.code:
            return inferred._replace(shape=None)
        return inferred if inferred.is_static else self._converted_type(name) or inferred

    def _converted_type(self, name: str) -> Declared | None:
        """The type that the model's head gives `name`. Folding sees through more than inference does."""
        shapes = {n: shape for n, shape in self.options.shapes.items() if n in self.graph.declared}
        constants = {n: array for n, array in self.options.constants.items() if n not in self.options.inputs}
        options = LoadOptions(shapes, self.options.dims, constants, outputs=(name,))
        with suppress(TosaportError):
            (port,) = _Importer(self.model, options).run().interface.outputs
            return Declared("tensor", element_of(port.dtype).code, port.shape)
        return None

    def _inputs(self) -> dict[str, Tensor]:
        declared = {name: self._declared(name) for name in (*self.graph.inputs, *self.options.constants)}
        sizes = InputShapes(declared, self.options)
        shapes = sizes.settled()
        self.notes += sizes.notes
        inputs = {}
        for name in declared:
            with self.problems.gathering("", f'input "{name}"', [name]):
                self.scope.b.origin = SourceNode(name, "input")
                tensor = self._input(name, boundary.declared_element(name, declared[name]), shapes[name])
                self.scope.bind(name, tensor)
                if tensor.value.data is None:
                    inputs[name] = tensor
        return inputs

    def _input(self, name: str, element: Element, shape: Shape) -> Tensor:
        if name in self.options.constants:
            return boundary.frozen_input(name, element, self.options.constants[name], shape)
        if 0 in shape:
            self.notes.append(f'left out the input "{name}", which is empty: TOSA has no such tensors')
            return Tensor.from_array(np.zeros(check_shape(shape), element.numpy))
        return boundary.graph_input(self.scope.b, element, shape)

    def _convert(self, node: Node) -> None:
        lost = self.problems.lost
        with self.problems.gathering(node.name, node.describe_op(), node.outputs):
            if not lost or lost.isdisjoint(node.reads()):
                self.scope.convert(node)
            else:
                lost.update(filter(None, node.outputs))
                self._look_for_problems(node)

    def _look_for_problems(self, node: Node) -> None:
        """Tries a node that follows a refused one, on stand-ins for the tensors that are missing."""
        self.scope.check_supported(node)
        check_shape_is_static(node, self.problems.lost)
        with suppress(ModelError, Failure):  # the types behind the stand-ins may be stale
            if all(name in self.scope.items or self._bind_stand_in(name) for name in node.reads()):
                self.scope.convert(node)

    def _bind_stand_in(self, name: str) -> bool:
        declared = self._inferred.get(name, Declared())
        # An int64 may be a shape that would have folded, and a stand-in would be blamed for not doing so.
        if not declared.is_static or declared.code == pb.TensorProto.INT64 or 0 in declared.sizes:
            return False
        with suppress(Refusal):
            element = boundary.declared_element(name, declared)
            self.scope.bind(
                name, Tensor(Value(TensorType(declared.sizes, run_time_dtype(element.held))), element)
            )
        return name in self.scope.items

    def _outputs(self) -> tuple[list[Port], list[Value]]:
        ports, values = [], []
        for name in self.graph.outputs:
            with self.problems.gathering("", f'output "{name}"'):
                if name not in self.problems.lost:
                    self.scope.b.origin = SourceNode(name, "output")
                    tensor, value = boundary.graph_output(self.scope.b, self.scope[name])
                    ports.append(boundary.port(name, tensor))
                    values.append(value)
        return ports, values
