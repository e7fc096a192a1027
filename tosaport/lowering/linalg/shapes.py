"""Static shapes, which linalg needs in order to be lowered to, run or compiled."""

from __future__ import annotations

from collections.abc import Mapping

from tosaport.errors import Problem, UnsupportedError
from tosaport.ir import Graph, Module, Shape
from tosaport.lowering.linalg.structured import STRUCTURED_OPS
from tosaport.lowering.linalg.verifier import verify_linalg
from tosaport.transforms.shapes import pin_shapes


def require_static(module: Module) -> None:
    """Every other shape follows from those of the inputs and variables."""
    types = {f"input {number}": value.type for number, value in enumerate(module.graph.inputs)}
    types |= {f'variable "{name}"': variable.type for name, variable in module.variables.items()}
    problems = [
        Problem("", name, f"its type is {type}, and linalg needs static shapes", "give it a static shape")
        for name, type in types.items()
        if not type.is_static
    ]
    if problems:
        raise UnsupportedError(problems)


def accept_linalg(module: Module, shapes: Mapping[str, Shape]) -> None:
    """Checks a module that was read from a file, and gives its inputs the sizes in `shapes`."""
    verify_linalg(module)
    if shapes or not all(value.type.is_static for value in module.graph.inputs):
        pin_shapes(module, shapes, infer=_infer)
        verify_linalg(module)


def _infer(_: Module, graph: Graph) -> None:
    for op in graph.walk():
        if op.name in STRUCTURED_OPS:
            for result, init in zip(op.outputs, op.inputs[-len(op.outputs) :], strict=True):
                result.type = init.type
