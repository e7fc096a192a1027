"""Normalizations. Statistics are computed in f32, whatever `stash_type` says."""

from __future__ import annotations

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.channels_first import check_broadcasts, to_first
from tosaport.frontends.onnx.elements import Tensor, element_coded
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Wide, onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.normalization import (
    inverse_deviation,
    l2_normalize,
    local_response,
    moments,
    rms_normalize,
    standardize,
)


def _per_channel(b: Builder, values: Value, x: Value) -> Value:
    """`values` with the axes that line its first one up with the channels of `x`."""
    if x.rank > 1 and values.shape != x.shape[1 : 1 + max(values.rank, 1)]:
        raise ModelError(f"parameters of the shape {values.shape} do not fit the channels of {x.shape}")
    return b.reshape(values, (*values.shape, *[1] * (x.rank - 1 - values.rank)))


def _affine(b: Builder, x: Value, scale: Value, bias: Value) -> Value:
    return b.add(b.mul(x, _per_channel(b, scale, x)), _per_channel(b, bias, x))


@onnx_op("BatchNormalization", since=7, limits="training mode from opset 14")
def batch_normalization(
    b: Builder,
    x: Wide,
    scale: Wide,
    bias: Wide,
    mean: Tensor,
    variance: Tensor,
    *,
    node: Node,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Value | Tensor]:
    if node.opset < 14 and any(node.outputs[1:]):
        raise Refusal("training mode in an opset before 14", "export the model for inference")
    if not training_mode:
        factor = b.mul(scale, inverse_deviation(b, variance.value, epsilon))
        return [_affine(b, x, factor, b.sub(bias, b.mul(widened(b, mean.value), factor)))]

    def running(old: Tensor, batch: Value) -> Tensor:
        mixed = b.add(
            b.mul(widened(b, old.value), momentum), b.mul(b.reshape(batch, old.shape), 1 - momentum)
        )
        return Tensor.from_numbers(b, mixed, old.element)

    batch = moments(b, x, (0, *range(2, x.rank)))
    result = _affine(b, b.mul(batch.centered, inverse_deviation(b, batch.variance, epsilon)), scale, bias)
    return [result, running(mean, batch.mean), running(variance, batch.variance)]


@onnx_op("InstanceNormalization", since=6)
def instance_normalization(b: Builder, x: Wide, scale: Wide, bias: Wide, *, epsilon: float = 1e-5) -> Value:
    split = _as_before_grouping(b, x)
    return b.reshape(_affine(b, standardize(b, split, range(2, split.rank), epsilon), scale, bias), x.shape)


def _as_before_grouping(b: Builder, x: Value) -> Value:
    """PyTorch's group normalization merges each group's channels with the spatial axes. Kept apart, they
    can stay channels-last."""
    reshape = x.produced_by("reshape")
    image = reshape.inputs[0].shape if reshape and x.rank == 3 else ()
    if len(image) < 3 or image[0] != x.shape[0] or image[1] % x.shape[1]:
        return x
    return b.reshape(x, (*x.shape[:2], image[1] // x.shape[1], -1))


@onnx_op("GroupNormalization", since=18)
def group_normalization(
    b: Builder,
    x: Wide,
    scale: Wide,
    bias: Wide,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Before opset 21, `scale` and `bias` have one value for each group."""
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ModelError(f"{num_groups} groups do not divide {x.shape[1]} channels")
    groups = b.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, -1))
    result = standardize(b, groups, (2, 3), epsilon)
    if scale.size == num_groups:
        return b.reshape(_affine(b, result, scale, bias), x.shape)
    return _affine(b, b.reshape(result, x.shape), scale, bias)


@onnx_op("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Wide,
    scale: Wide,
    bias: Wide | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value | Tensor]:
    check_broadcasts("the scale", scale, x.shape)
    check_broadcasts("the bias", bias, x.shape)
    centered, mean, variance = moments(b, x, range(axis_index(axis, x.rank), x.rank))
    inverse = inverse_deviation(b, variance, epsilon)
    result = b.mul(b.mul(centered, inverse), scale)
    statistics = [Tensor.from_numbers(b, value, element_coded(stash_type)) for value in (mean, inverse)]
    return [result if bias is None else b.add(result, bias), *statistics]


@onnx_op("RMSNormalization", since=23)
@onnx_op("SimplifiedLayerNormalization")
def rms_normalization(
    b: Builder, x: Wide, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    check_broadcasts("the scale", scale.value, x.shape)
    normalized = rms_normalize(b, x, range(axis_index(axis, x.rank), x.rank), epsilon)
    factor = widened(b, scale.value)
    return Tensor.from_numbers(b, b.mul(normalized, factor), scale.element)


@onnx_op("LpNormalization")
def lp_normalization(b: Builder, x: Wide, *, axis: int = -1, p: int = 2) -> Value:
    axes = (axis_index(axis, x.rank),)
    if p == 2:
        return l2_normalize(b, x, axes)
    if p != 1:
        raise ModelError(f"p must be 1 or 2; found {p}")
    norm = b.reduce("reduce_sum", b.op("abs", x), axes)
    return b.mul(x, b.select(b.equal(norm, 0), 0, b.op("reciprocal", norm)))


@onnx_op("LRN")
def lrn(
    b: Builder, x: Wide, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1:
        raise ModelError(f"size must be positive; found {size}")
    channels = b.move_axis(x, axis_index(1, x.rank), -1)
    reach = min((size - 1) // 2, x.shape[1]), min(size // 2, x.shape[1])
    return to_first(b, local_response(b, channels, reach, bias=bias, alpha=alpha / size, beta=beta))
