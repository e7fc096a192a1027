"""Sees through what tf2onnx does to a Slice's run-time bounds, to apply TensorFlow's begin and end masks."""

from __future__ import annotations

from tosaport.frontends.onnx.cancelling import elements
from tosaport.frontends.onnx.elements import FLOAT, INT32, INT64, Tensor
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Shape, Value

_EXACT_IN_FLOAT = 1 << 24


def slice_bounds(scope: Scope, name: str, shape: Shape) -> list[Value]:
    """The elements of the tensor `name`, or simpler ones that slice a tensor of `shape` alike."""
    name = _before_idle_choice(scope, name)
    bounds = elements(scope.b, _tensor(scope, name).value)
    real = _inputs(scope, name, "Cast")
    operands = _inputs(scope, real[0], "Max") if real else ()
    unmasked = _inputs(scope, operands[0], "Cast") if len(operands) == 2 else ()
    if not unmasked or max(shape, default=0) >= _EXACT_IN_FLOAT:
        return bounds
    whole, mask = _tensor(scope, unmasked[0]), _tensor(scope, operands[1])
    is_masking = whole.element in (INT32, INT64) and mask.element is FLOAT
    if not is_masking or mask.array is None or not whole.shape == mask.shape == (len(bounds),):
        return bounds
    # A bound that float32 rounds, or that so low a mask raises, lies outside the axis either way.
    choices = zip(elements(scope.b, whole.value), bounds, mask.array, strict=True)
    return [plain if least <= -_EXACT_IN_FLOAT else masked for plain, masked, least in choices]


def _before_idle_choice(scope: Scope, name: str) -> str:
    """A Where serves the backward axes, and so is idle if there are none."""
    choice = _inputs(scope, name, "Where")
    if not choice or _tensor(scope, choice[2]).shape != _tensor(scope, name).shape:
        return name
    conditions = (_tensor(scope, each).array for each in (choice[0], *_inputs(scope, choice[0], "And")))
    return choice[2] if any(array is not None and not array.any() for array in conditions) else name


def _inputs(scope: Scope, name: str, op_type: str) -> tuple[str, ...]:
    """Those of the node that makes `name` at run time, if it is an `op_type`."""
    node = scope.producers.get(name)
    if node is None or node.domain or node.op_type != op_type or _tensor(scope, name).array is not None:
        return ()
    return node.inputs


def _tensor(scope: Scope, name: str) -> Tensor:
    item = scope[name]
    assert isinstance(item, Tensor)
    return item
