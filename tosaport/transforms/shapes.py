"""Makes every size known in a graph that another tool wrote with `?` or `*`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tosaport.errors import ModelError, Problem, UnsupportedError, VerifyError, unknown_name
from tosaport.ir import UNKNOWN, Graph, Interface, Module, Op, Port, Shape, TensorType, Value
from tosaport.tosa import OPS


def pin_shapes(
    module: Module, shapes: Mapping[str, Shape], infer: Callable[[Module, Graph], None] | None = None
) -> None:
    """Gives inputs the sizes in `shapes`, or a batch of 1, and works out all the others from those.

    `infer` does that for a dialect other than TOSA.
    """
    ports, graph = module.interface.inputs, module.graph
    for name in shapes.keys() - {port.name for port in ports}:
        raise unknown_name("input", name, (port.name for port in ports))
    for port, value in zip(ports, graph.inputs, strict=True):
        if port.name in shapes or not value.type.is_static:
            value.type = _input_type(module, port.name, value.type, shapes.get(port.name))
    (infer or _infer)(module, graph)
    module.interface = Interface(
        _pinned(ports, graph.inputs), _pinned(module.interface.outputs, graph.outputs)
    )


def _input_type(module: Module, name: str, declared: TensorType, shape: Shape | None) -> TensorType:
    if shape is not None:
        if min(shape, default=1) < 1 or not declared.admits_shape_of(declared.with_shape(shape)):
            raise ModelError(f'input "{name}" is a {declared}, which cannot have the shape {shape}')
        return declared.with_shape(shape)
    if not declared.ranked or UNKNOWN in declared.shape[1:]:
        example = ",".join("N" if size == UNKNOWN else str(size) for size in declared.shape) or "N,N"
        raise ModelError(f'input "{name}" is a {declared}; give its sizes, as in --shape {name}={example}')
    module.notes.append(f'input "{name}": the unknown batch size is pinned to 1')
    return declared.with_shape((1, *declared.shape[1:]))


def _pinned(ports: Sequence[Port], values: Sequence[Value]) -> tuple[Port, ...]:
    """A port of a higher rank than its value is one whose axes were merged, and keeps its shape."""
    shapes = [v.shape[: v.rank - (port.dtype.kind == "c")] for port, v in zip(ports, values, strict=True)]
    pairs = zip(ports, shapes, strict=True)
    return tuple(
        port if len(port.shape) > len(shape) else replace(port, shape=shape) for port, shape in pairs
    )


def _infer(module: Module, graph: Graph) -> None:
    for op in graph.ops:
        was_static = all(value.type.is_static for value in op.outputs)
        try:
            _refine(op.outputs, _result_types(module, op))
        except VerifyError as error:
            raise VerifyError(error.rule, error.found, error.where or op.describe()) from None
        # MLIR lets -1 stand for what remains. In a SLICE whose result was known, it is a fault.
        if (op.name == "reshape" or (op.name == "slice" and not was_static)) and op.output.type.is_static:
            op.attrs["shape" if op.name == "reshape" else "size"] = op.output.shape


def _result_types(module: Module, op: Op) -> list[TensorType]:
    inputs = [value.type for value in op.inputs]
    if op.name == "variable_read":
        return [module.variables[op.attrs["name"]].type]
    if op.regions:
        return _control_flow_types(module, op, inputs[op.name == "cond_if" :])
    if OPS[op.name].shape is None or all(value.type.is_static for value in op.outputs):
        return [value.type for value in op.outputs]
    return [OPS[op.name].result_type(inputs, op.attrs)] * len(op.outputs)


def _control_flow_types(module: Module, op: Op, inputs: list[TensorType]) -> list[TensorType]:
    for region in op.regions:
        _refine(region.inputs, inputs)
        _infer(module, region)
    first, second = ([value.type for value in region.outputs] for region in op.regions)
    if op.name == "while_loop":
        first = inputs
    if first != second:
        found = f"sizes that depend on the data: {first} or {second}"
        raise UnsupportedError([Problem(op.origin.name if op.origin else "", f"tosa.{op.name}", found)])
    return first


def _refine(values: Sequence[Value], types: Sequence[TensorType]) -> None:
    for value, type in zip(values, types, strict=True):
        if not value.type.admits_shape_of(type):
            raise VerifyError(f"with these inputs the shape must be {type.shape}", str(value.type))
        if type.is_static and not value.type.is_static:
            value.type = value.type.with_shape(type.shape)
