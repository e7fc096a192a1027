"""Which ops can work on reordered tensors, and how their attributes follow."""

from __future__ import annotations

from typing import Any, NamedTuple

from tosaport.ir import Op
from tosaport.tosa import OPS
from tosaport.transforms.layout.orders import Order, natural, order_after_reshape, permuted

_ALONG_AN_AXIS = frozenset(
    ("concat", "reverse", *(f"reduce_{name}" for name in ("all", "any", "max", "min", "product", "sum")))
)
_OTHERS = frozenset(("argmax", "pad", "reshape", "slice", "tile"))


class Frame(NamedTuple):
    """The order in which an op reads its data operands, and that in which it leaves its result."""

    operands: Order
    result: Order

    @classmethod
    def natural(cls, op: Op) -> Frame:
        return cls(natural(op.inputs[0].rank), natural(op.output.rank))


def is_movable(op: Op) -> bool:
    if not (op.name in _ALONG_AN_AXIS or op.name in _OTHERS or OPS[op.name].elementwise or _is_pointwise(op)):
        return False
    return all(value.type.is_static and value.size for value in (*op.inputs, op.output))


def _is_pointwise(op: Op) -> bool:
    """A 1x1 convolution minds only where its channels are."""
    if op.name != "conv2d" or any(value.data is None for value in op.inputs[1:]):
        return False
    return op.inputs[1].shape[1:3] == op.attrs["stride"] == (1, 1) and not any(op.attrs["pad"])


def data_operands(op: Op) -> int:
    """How many leading inputs of a movable op are data. Zero points, tables and the like follow them."""
    if op.name == "conv2d":
        return 1
    return sum(not operand.constant for _, operand in OPS[op.name].operands_for(len(op.inputs)))


def frame_for(op: Op, order: Order, *, of_result: bool) -> Frame | None:
    """The frame in which a movable op has its operands, or else its result, in `order`."""
    if op.name == "reshape":
        shapes = op.inputs[0].shape, op.output.shape
        other = order_after_reshape(order, *(shapes[::-1] if of_result else shapes))
        return None if other is None else Frame(other, order) if of_result else Frame(order, other)
    if op.name == "argmax":
        axis = op.attrs["axis"]
        if of_result:
            return Frame((*(kept + (kept >= axis) for kept in order), axis), order)
        return Frame(order, tuple(kept - (kept > axis) for kept in order if kept != axis))
    if op.attrs.get("per_channel") and order[-1] != len(order) - 1:
        return None
    if op.name == "conv2d" and (order[0], order[-1]) != (0, 3):
        return None
    return Frame(order, order)


def attrs_in_frame(op: Op, frame: Frame) -> dict[str, Any]:
    attrs = dict(op.attrs)
    if "axis" in attrs:
        attrs["axis"] = frame.operands.index(attrs["axis"])
    for name in attrs.keys() & {"start", "size", "multiples"}:
        attrs[name] = permuted(attrs[name], frame.operands)
    if op.name == "pad":
        attrs["padding"] = tuple(attrs["padding"][2 * a + side] for a in frame.operands for side in (0, 1))
    if op.name == "reshape":
        attrs["shape"] = permuted(op.output.shape, frame.result)
    return attrs
