"""Replaces the unsigned types that MLIR allows by the signless ones with the same bits."""

from __future__ import annotations

from tosaport.ir import I8, I16, U8, U16, Module, Op, Value

_SIGNLESS = {U8: I8, U16: I16}
_IGNORES_SIGN = {
    "concat", "cond_if", "gather", "identity", "pad", "reshape", "reverse", "scatter", "select", "slice",
    "tile", "transpose", "while_loop",
}  # fmt: skip


def make_signless(module: Module) -> None:
    """Does nothing if an op would then compute something else, so that validation refuses the type."""
    graph = module.graph
    ops = list(graph.walk())
    values = [*graph.inputs, *graph.outputs]
    for op in ops:
        values += (*op.inputs, *op.outputs, *(v for r in op.regions for v in (*r.inputs, *r.outputs)))
    unsigned = [value for value in dict.fromkeys(values) if value.dtype in _SIGNLESS]
    if not unsigned or not all(map(_keeps_meaning, ops)):
        return
    for value in unsigned:
        value.type = value.type.with_dtype(_SIGNLESS[value.dtype])
        value.quantization = None  # it described the unsigned numbers, and the ports still do
        if value.data is not None:
            value.data = value.data.view(value.dtype.numpy)


def _keeps_meaning(op: Op) -> bool:
    if op.name == "rescale":
        sides = (op.inputs[0], "input_unsigned"), (op.output, "output_unsigned")
        return all(op.attrs[flag] or not _is_unsigned(value) for value, flag in sides)
    return op.name in _IGNORES_SIGN or not any(map(_is_unsigned, (*op.inputs, *op.outputs)))


def _is_unsigned(value: Value) -> bool:
    return value.dtype in _SIGNLESS
