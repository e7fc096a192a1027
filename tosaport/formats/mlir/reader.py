"""Finds the functions and variables of a parsed file, and makes a module of each function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tosaport.errors import ModelError, Refusal, UnsupportedError, unknown_name
from tosaport.formats.mlir import metadata
from tosaport.formats.mlir.converter import Converter, can_be, refuse_foreign, types_of
from tosaport.formats.mlir.forms import find_form
from tosaport.formats.mlir.parser import Parser
from tosaport.formats.mlir.syntax import FunctionType, Operation, Region
from tosaport.formats.mlir.tosa_reader import TosaConverter
from tosaport.ir import Module

_VARIABLES = ("tosa.variable", "ml_program.global")
_IN_EITHER_STAGE = ("func.", "arith.constant", "tensor.cast", "quant.scast", "builtin.")
_FROM_LOWERING = ("linalg.", "scf.", "tensor.")
_LIT_SEPARATOR = "// -----"


class MlirFile:
    def __init__(self, data: memoryview) -> None:
        self._parser = Parser(data, find_form)
        self._variables: list[Operation] = []
        self._saved_stage: str | None = None
        self.functions: dict[str, Operation] = {}
        self._collect(self._parser.file())
        if not self.functions:
            raise ModelError("the file has no function with a body")

    def _collect(self, operations: Sequence[Operation]) -> None:
        for op in operations:
            if op.name == "builtin.module":
                self._saved_stage = metadata.saved_stage(op.attrs) or self._saved_stage
                for region in op.regions:
                    self._collect(region.operations)
            elif op.name in _VARIABLES:
                self._variables.append(op)
            elif op.name != "func.func":
                raise self._parser.error(f"{op.name} must be inside a function", op.position)
            elif len(op.regions) != 1 or not isinstance(op.attrs.get("sym_name"), str):
                raise self._parser.error("a function needs a sym_name and one region", op.position)
            elif op.regions[0].operations:
                self.functions[self._new_name(op)] = op

    def _new_name(self, function: Operation) -> str:
        name: str = function.attrs["sym_name"]
        if name not in self.functions:
            return name
        if self._parser.text.rfind(_LIT_SEPARATOR, self.functions[name].position, function.position) < 0:
            raise self._parser.error(f"the function @{name} is defined twice", function.position)
        return f"{name}_line{self._parser.line_of(function.position)}"

    def module(self, wanted: str | None) -> Module:
        if wanted is not None and wanted not in self.functions:
            raise unknown_name("function", wanted, self.functions)
        public = (name for name, op in self.functions.items() if op.attrs.get("sym_visibility") != "private")
        name = wanted or ("main" if "main" in self.functions else next(public, next(iter(self.functions))))
        module = self.modules([name])[name]
        if name not in (wanted, "main") and len(self.functions) > 1:
            module.notes.append(f"the file has no main, so @{name} is used; pick another with --signature")
        return module

    def modules(self, names: Sequence[str]) -> dict[str, Module]:
        """Each may be asked for once, since conversion uses up the parsed ops."""
        stage = self._stage([self.functions[name] for name in names])
        converter = self._converter(stage)
        converter.graph(Region([], [], self._variables), Operation("builtin.module", 0))
        modules = {name: _module(converter, self.functions[name], stage) for name in names}
        if converter.problems:
            raise UnsupportedError(converter.problems)
        return modules

    def _stage(self, functions: Sequence[Operation]) -> str:
        names = {op.name for op in _walk([*self._variables, *functions])}
        if any(name.startswith(_FROM_LOWERING) for name in names - {"tensor.cast"}):
            return "linalg"
        if any(name.startswith("tosa.") for name in names):
            return "tosa"
        is_neutral = all(name.startswith(_IN_EITHER_STAGE) for name in names)
        return (self._saved_stage or "tosa") if is_neutral else "linalg"

    def _converter(self, stage: str) -> Converter:
        is_foreign = self._saved_stage is None
        if stage == "tosa":
            return TosaConverter(self._parser, is_foreign)
        from tosaport.formats.mlir.linalg_reader import LinalgConverter

        return LinalgConverter(self._parser, is_foreign)


def _walk(operations: Sequence[Operation]) -> Iterator[Operation]:
    for op in operations:
        yield op
        for region in op.regions:
            yield from _walk(region.operations)


def _module(converter: Converter, function: Operation, stage: str) -> Module:
    signature = converter.attribute(function, "function_type", FunctionType)
    try:
        refuse_foreign(signature.inputs)
    except Refusal as refusal:
        converter.note_problem(function, refusal)
    graph = converter.graph(function.regions[0], function)
    for verb, values, types in (
        ("takes", graph.inputs, signature.inputs),
        ("returns", graph.outputs, signature.results),
    ):
        if len(values) != len(types) or not all(map(can_be, values, (type.tensor for type in types))):
            declared = ", ".join(map(str, types))
            raise converter.error(function, f"its type says ({declared}), but it {verb} {types_of(values)}")
    interface = metadata.interface_of(function.attrs, graph)
    return Module(graph, interface, dict(converter.variables), stage=stage)
