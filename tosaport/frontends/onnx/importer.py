"""Imports a whole model: cuts it, settles its inputs, converts every node, and gathers what is unsupported."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from tosaport.errors import Problem, Refusal, UnsupportedError
from tosaport.frontends.onnx import boundary
from tosaport.frontends.onnx.decoding import Model
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.exactness import rounded_tensors
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.quantized.finish import finish_quantized
from tosaport.frontends.onnx.scope import Conversion, Scope
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Interface, Module, Port, Value
from tosaport.tosa_builder import Builder


def import_onnx(model: memoryview | onnx.ModelProto, folder: Path | None, options: LoadOptions) -> Module:
    """`folder` is where the model's external data lies."""
    decoded = Model(model, folder)
    return _Importer(Conversion(decoded, options), decoded.graph).run()


class _Importer:
    def __init__(self, conversion: Conversion, graph: GraphDef) -> None:
        self.conversion, self.graph = conversion, graph
        self.scope = Scope(conversion, Builder())
        self.problems: list[Problem] = []
        self.missing: set[str] = set()

    def run(self) -> Module:
        self.scope.items.update(self.graph.constants)
        inputs = self._inputs()
        self.scope.rounded = rounded_tensors(self.graph.nodes)
        for node in self.graph.nodes:
            self._convert(node)
        outputs, values = self._outputs()
        if self.problems:
            raise UnsupportedError(self.problems)
        interface = Interface(tuple(boundary.port(name, t) for name, t in inputs.items()), tuple(outputs))
        module = Module(self.scope.b.finish(*values), interface, notes=self.conversion.notes)
        finish_quantized(module, self.scope)
        return module

    @contextmanager
    def _gathering(self, node: str, op: str, *results: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems.append(Problem(node, op, refusal.found, refusal.todo))
            self.missing.update(results)

    def _inputs(self) -> dict[str, Tensor]:
        graph, options = self.graph, self.conversion.options
        for name, array in options.constants.items():
            self.scope.bind(name, boundary.frozen_input(name, graph.declared[name], array, None))
        names = [name for name in graph.inputs if name not in options.constants]
        shapes = boundary.InputShapes(graph.declared, options, self.conversion.notes).resolve(names)
        inputs = {}
        for name in names:
            with self._gathering("", f'input "{name}"', name):
                element = boundary.declared_element(name, graph.declared[name])
                inputs[name] = boundary.graph_input(self.scope.b, name, element, shapes[name])
                self.scope.bind(name, inputs[name])
        return inputs

    def _convert(self, node: Node) -> None:
        with self._gathering(node.name, node.describe_op(), *node.outputs):
            if self.missing.isdisjoint(node.reads()):
                self.scope.convert(node)
            else:
                self.missing.update(node.outputs)
                self.scope.check_supported(node)

    def _outputs(self) -> tuple[list[Port], list[Value]]:
        ports, values = [], []
        for name in self.graph.outputs:
            with self._gathering("", f'output "{name}"'):
                if name not in self.missing:
                    tensor, value = boundary.graph_output(self.scope.b, self.scope[name])
                    ports.append(boundary.port(name, tensor))
                    values.append(value)
        return ports, values
