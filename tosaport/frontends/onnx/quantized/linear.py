"""Reads float nodes as sums of scaled integers."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tosaport.frontends.onnx.axes import axis_index, axis_indices
from tosaport.frontends.onnx.channels_first import softmax_axes
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized import averages
from tosaport.frontends.onnx.quantized.grid import Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.kinds import POINTWISE, selected_inputs
from tosaport.frontends.onnx.quantized.normalization import standardized
from tosaport.frontends.onnx.quantized.operands import Operands
from tosaport.frontends.onnx.quantized.products import PRODUCTS, constant_bias, product
from tosaport.frontends.onnx.quantized.softmax import softmax
from tosaport.frontends.onnx.quantized.sums import Integers, Sum
from tosaport.frontends.onnx.resizing import Resizing
from tosaport.ir import Array, Shape
from tosaport.tosa_builder.recipes.rescale import centered

_MAX_TERMS = 8
_MINUS = np.asarray(-1.0)


def linear_form(operands: Operands, name: str) -> Sum:
    """Raises StaysFloat where the tensor has none."""
    if name not in operands.sums:
        operands.sums[name] = _linear_form(operands, name)
    return operands.sums[name]


def _linear_form(operands: Operands, name: str) -> Sum:
    reals = operands.reals(name)
    if reals is not None:
        return Sum(offset=reals)
    found = operands.find(name)
    if found is not None:
        return Sum((Integers.of(found),))
    node = operands.producer(name)
    with operands.rebuilding(node):
        if operands.changes_nothing(node):
            return linear_form(operands, node.inputs[0])
        if node.op_type == "DequantizeLinear":
            operands.exact(name)  # says why not
        if node.op_type not in _FORMS and (node.op_type in POINTWISE or selected_inputs(node)):
            raise StaysFloat(f'"{name}" is not quantized')
        if node.op_type not in _FORMS or name != node.outputs[0]:
            raise StaysFloat(f"{node.op_type} has no integer form here")
        total = _FORMS[node.op_type](operands, node)
    if len(total.terms) > _MAX_TERMS:
        raise StaysFloat(f"it adds more than {_MAX_TERMS} tensors without quantizing in between")
    return total


def _narrow(operands: Operands, name: str) -> Quantized:
    found = operands.exact(name)
    if found.value.dtype.bits > 16:
        raise StaysFloat(f'"{name}" is {found.grid.element}')
    return found


def _constant(operands: Operands, name: str) -> Array:
    reals = operands.reals(name)
    if reals is None:
        raise StaysFloat(f'"{name}" is known only at run time')
    return reals


def _product(operands: Operands, node: Node) -> Sum:
    x, w = (_narrow(operands, name) for name in node.inputs[:2])
    if not any(node.inputs[2:]) or node.attrs.get("beta") == 0:
        return product(operands.b, node, x, w)
    bias = operands.reals(node.inputs[2])
    if bias is None:
        return product(operands.b, node, x, w, operands.exact(node.inputs[2]))
    return product(operands.b, node, x, w).plus(Sum(offset=constant_bias(node, bias, x.value.rank)))


def _add(operands: Operands, node: Node) -> Sum:
    total = Sum()
    for index, name in enumerate(node.inputs):
        term = linear_form(operands, name)
        is_negated = node.op_type == "Neg" or (node.op_type == "Sub" and index == 1)
        total = total.plus(term.times(_MINUS) if is_negated else term)
    return total


def _multiply(operands: Operands, node: Node) -> Sum:
    b, shape = operands.b, operands.tensor(node.outputs[0]).shape
    for name, other in (node.inputs, node.inputs[::-1]):
        factors = operands.reals(other)
        if factors is not None and operands.tensor(name).shape == shape:
            return linear_form(operands, name).times(factors)
    x, y = (Integers.of(_narrow(operands, name)) for name in node.inputs)
    dropped = max((x.bound * y.bound).bit_length() - 31, 0)
    products = b.mul(centered(b, x.value, x.zero_point), centered(b, y.value, y.zero_point), shift=dropped)
    scale, bound = np.ldexp(x.scale * y.scale, dropped), x.bound * y.bound >> dropped
    return Sum((Integers(products, scale, bound, error=0.5 if dropped else 0),))


def _divide(operands: Operands, node: Node) -> Sum:
    return linear_form(operands, node.inputs[0]).times(1 / _constant(operands, node.inputs[1]))


def _batch_normalization(operands: Operands, node: Node) -> Sum:
    if node.attrs.get("training_mode"):
        raise StaysFloat("it is in training mode")
    rank = operands.tensor(node.inputs[0]).value.rank
    scale, bias, mean, variance = (
        array.reshape(*array.shape, *[1] * (rank - 1 - array.ndim))
        for array in (_constant(operands, name) for name in node.inputs[1:])
    )
    factors = scale / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return linear_form(operands, node.inputs[0]).times(factors).plus(Sum(offset=bias - mean * factors))


def _affine(operands: Operands, node: Node, x: Integers, shape: Shape | None = None) -> Sum:
    """`x` times the node's second input plus its third, both in `shape`."""
    scale, *bias = (_constant(operands, name) for name in node.inputs[1:] if name)
    offset = bias[0].reshape(shape or bias[0].shape) if bias else np.zeros(())
    return Sum((x,)).times(scale.reshape(shape or scale.shape)).plus(Sum(offset=offset))


def _epsilon(node: Node) -> float:
    epsilon: float = node.attrs.get("epsilon", 1e-5)
    if not epsilon > 0:
        raise StaysFloat("without an epsilon, it makes NaNs of a constant row")
    return epsilon


def _layer_normalization(operands: Operands, node: Node) -> Sum:
    x = Integers.of(_narrow(operands, node.inputs[0]))
    axes = range(axis_index(node.attrs.get("axis", -1), x.value.rank), x.value.rank)
    subtracts_mean = node.op_type == "LayerNormalization"
    result = standardized(operands.b, x, axes, _epsilon(node), subtracts_mean=subtracts_mean)
    return _affine(operands, node, result)


def _group_normalization(operands: Operands, node: Node) -> Sum:
    """InstanceNormalization has a group for each channel."""
    b, x = operands.b, _narrow(operands, node.inputs[0])
    batch, channels, *spatial = shape = x.value.shape
    if operands.tensor(node.inputs[1]).shape != (channels,):
        raise StaysFloat("it has a scale for each group")
    groups = node.attrs.get("num_groups", channels)
    grouped = Integers.of(x.reshaped(b, (batch, groups, channels // groups, math.prod(spatial))))
    result = standardized(b, grouped, (2, 3), _epsilon(node))
    result = result._replace(value=b.reshape(result.value, shape))
    return _affine(operands, node, result, (channels, *[1] * len(spatial)))


def _l2_normalization(operands: Operands, node: Node) -> Sum:
    if node.attrs.get("p", 2) != 2:
        raise StaysFloat("only the L2 norm has an integer form here")
    x = Integers.of(_narrow(operands, node.inputs[0]))
    axis = axis_index(node.attrs.get("axis", -1), x.value.rank)
    result = standardized(operands.b, x, (axis,), 0.0, subtracts_mean=False)
    return Sum((result,)).times(np.asarray(x.value.shape[axis] ** -0.5))


def _prelu(operands: Operands, node: Node) -> Sum:
    b, (value, grid) = operands.b, _narrow(operands, node.inputs[0])
    zero = grid.per_tensor().zero_point
    above, below = (
        Integers.of(Quantized(part, grid)) for part in (b.clamp(value, zero), b.clamp(value, high=zero))
    )
    return Sum((above,)).plus(Sum((below,)).times(_constant(operands, node.inputs[1])))


def _average_pool(operands: Operands, node: Node) -> Sum:
    return averages.average_pool(operands.b, _narrow(operands, node.inputs[0]), **node.attrs)


def _reduce(operands: Operands, node: Node) -> Sum:
    x = _narrow(operands, node.inputs[0])
    given = (
        _constant(operands, node.inputs[1]).ravel() if any(node.inputs[1:]) else node.attrs.get("axes", ())
    )
    axes = axis_indices(map(int, given), x.value.rank)
    if not axes and not node.attrs.get("noop_with_empty_axes"):
        axes = list(range(2 if node.op_type == "GlobalAveragePool" else 0, x.value.rank))
    shape = operands.tensor(node.outputs[0]).shape
    return averages.reduced(operands.b, x, axes, shape, is_mean=node.op_type != "ReduceSum")


def _resize(operands: Operands, node: Node) -> Sum:
    x = _narrow(operands, node.inputs[0])
    resizing = Resizing.decode(x.value.shape, node, [operands.scope[name] for name in node.inputs[1:]])
    if resizing.mode == "nearest":
        raise StaysFloat("it crops its input")
    return averages.interpolated(operands.b, x, resizing)


def _softmax(operands: Operands, node: Node) -> Sum:
    x = _narrow(operands, node.inputs[0])
    return softmax(operands.b, x, softmax_axes(node.attrs.get("axis"), x.value.rank, node.opset))


_FORMS: dict[str, Callable[[Operands, Node], Sum]] = {
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(("Add", "Neg", "Sub", "Sum"), _add),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean", "ReduceSum"), _reduce),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), _group_normalization),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _layer_normalization
    ),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalization,
    "Div": _divide,
    "LpNormalization": _l2_normalization,
    "Mul": _multiply,
    "PRelu": _prelu,
    "Softmax": _softmax,
}
