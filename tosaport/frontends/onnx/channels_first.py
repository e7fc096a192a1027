"""ONNX's windows and convolutions in the terms of the channels-last recipes, for float and integer ops alike.

Each layer is wrapped in transposes, which the layout pass removes.
"""

from __future__ import annotations

import math
from typing import Any

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.limits import check_constant, check_parts, check_shape
from tosaport.frontends.onnx.registry import Ints
from tosaport.ir import Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import convolve, convolve_transposed
from tosaport.tosa_builder.recipes.window import Window


def to_last(b: Builder, x: Value) -> Value:
    if x.rank < 3:
        raise ModelError(f"needs batch, channel and spatial axes; found the shape {x.shape}")
    return b.move_axis(x, 1, -1)


def to_first(b: Builder, x: Value) -> Value:
    return b.move_axis(x, -1, 1)


def plain_window(kernel: Shape, strides: Ints = (), dilations: Ints = (), pads: Ints = ()) -> Window:
    rank = len(kernel)
    window, pads = Window.valid(kernel, strides, dilations), pads or (0,) * 2 * rank
    if not len(window.stride) == len(window.dilation) == rank or len(pads) != 2 * rank:
        raise ModelError(
            f"strides {strides}, dilations {dilations} and pads {pads} do not fit a kernel of {kernel}"
        )
    if min(*kernel, *window.stride, *window.dilation) < 1 or min(pads) < 0:
        found = f"kernel {kernel}, strides {window.stride}, dilations {window.dilation}, pads {pads}"
        raise ModelError(f"a window's sizes must be positive; found {found}")
    return window.padded(zip(pads[:rank], pads[rank:], strict=True))


def sliding_window(
    spatial: Shape, *, kernel_shape: Ints, auto_pad: str = "NOTSET", **geometry: Ints
) -> Window:
    if len(kernel_shape) != len(spatial):
        raise ModelError(f"a kernel of {kernel_shape} cannot slide over the spatial axes {spatial}")
    window = plain_window(kernel_shape, **geometry)
    if _pads_to_same(auto_pad):
        return window.padded(_same_sides(total, auto_pad) for total in window.same_totals(spatial))
    return window.unpadded() if auto_pad == "VALID" else window


def _same_sides(total: int, auto_pad: str) -> tuple[int, int]:
    """A negative total skips elements at the start too. As in onnxruntime, its half rounds toward zero."""
    before = math.trunc((total + (auto_pad == "SAME_LOWER")) / 2)
    return before, max(total - before, 0)


def conv_window(spatial: Shape, **geometry: Any) -> Window:
    """Unlike a pool, a convolution starts at the first element, however long its stride."""
    window, auto_pad = sliding_window(spatial, **geometry), geometry.get("auto_pad", "")
    if _pads_to_same(auto_pad) and _same_sides(min(window.same_totals(spatial)) + 1, auto_pad)[0] < 0:
        raise Refusal(
            f"{auto_pad} with strides {window.stride} far longer than the kernel {window.kernel}; "
            "ONNX starts such a convolution at the first element, and onnxruntime at a later one",
            "export the model with explicit pads",
        )
    window = window.padded((max(before, 0), after) for before, after in window.padding)
    _check_fits(window, spatial)
    return window


def _pads_to_same(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ModelError(f'auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER; found "{auto_pad}"')
    return auto_pad.startswith("SAME")


def pool_window(spatial: Shape, *, ceil_mode: int = 0, **geometry: Any) -> tuple[Window, Window]:
    """The window to pool with, and the one that has only the padding that the model asked for."""
    if ceil_mode not in (0, 1):
        raise ModelError(f"ceil_mode must be 0 or 1; found {ceil_mode}")
    declared = sliding_window(spatial, **geometry)
    # onnxruntime and ONNX's shape inference round toward zero, which gives a short input one window.
    choices = zip(
        declared.counts(spatial), declared.padding, declared.ceil_padded(spatial).padding, strict=True
    )
    window = declared.padded(
        whole if count and not ceil_mode else partial for count, whole, partial in choices
    )
    _check_fits(window, spatial)
    counts = check_constant(window.counts(spatial))
    for axis in zip(counts, window.kernel, strict=True):
        check_constant(axis)
    return window, declared


def _check_fits(window: Window, spatial: Shape) -> None:
    check_shape(size + sum(sides) for size, sides in zip(spatial, window.padding, strict=True))
    if 0 in window.counts(spatial):
        raise ModelError(
            f"a window of {window.extents} does not fit into {spatial} with padding {window.padding}"
        )


def _check_filters(x: Value, w: Value, groups: int, kernel_shape: Ints, *, is_transposed: bool) -> None:
    fits = 3 <= w.rank == x.rank and groups > 0 and w.shape[0] % groups == 0
    fits = fits and x.shape[1] == (w.shape[0] if is_transposed else w.shape[1] * groups)
    if not fits or kernel_shape not in ((), w.shape[2:]):
        raise ModelError(
            f"weights of the shape {w.shape} do not fit the attributes and an input of {x.shape}"
        )
    if 1 not in w.shape[:2]:
        check_parts(groups)


def check_broadcasts(name: str, operand: Value | None, shape: Shape) -> None:
    """ONNX's unidirectional broadcasting, which never enlarges the result."""
    if operand is None:
        return
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    if operand.rank > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ModelError(f"{name} of the shape {operand.shape} does not broadcast to {shape}")


def check_bias(bias: Value | None, channels: int) -> None:
    if bias is not None and bias.shape != (channels,):
        raise ModelError(f"the bias must have one value for each of {channels} channels; found {bias.shape}")


def conv(b: Builder, x: Value, w: Value, bias: Value | None, attrs: dict[str, Any], **integer: Any) -> Value:
    """`attrs` are Conv's, and `integer` has the recipe's zero points and `finish`."""
    geometry = dict(attrs)
    groups = geometry.pop("group", 1)
    _check_filters(x, w, groups, geometry.pop("kernel_shape", ()), is_transposed=False)
    check_bias(bias, w.shape[0])
    window = conv_window(x.shape[2:], kernel_shape=w.shape[2:], **geometry)
    return to_first(b, convolve(b, to_last(b, x), to_last(b, w), bias, window, **integer))


def conv_transpose(
    b: Builder, x: Value, w: Value, bias: Value | None, attrs: dict[str, Any], **integer: Any
) -> Value:
    """As `conv`. The weights are (C, O / groups, *kernel)."""
    geometry = dict(attrs)
    groups = geometry.pop("group", 1)
    _check_filters(x, w, groups, geometry.pop("kernel_shape", ()), is_transposed=True)
    check_bias(bias, groups * w.shape[1])
    kernel = w.shape[2:]
    grouped = b.move_axis(b.reshape(w, (groups, w.shape[0] // groups, w.shape[1], -1)), 1, -1)
    filters = b.reshape(grouped, (groups * w.shape[1], *kernel, -1))
    window = _cropping_window(x.shape[2:], kernel, **geometry)
    return to_first(b, convolve_transposed(b, to_last(b, x), filters, bias, window, **integer))


def _cropping_window(
    spatial: Shape,
    kernel: Shape,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Window:
    window = plain_window(kernel, strides, dilations, () if auto_pad == "VALID" else pads)
    if min(output_padding, default=0) < 0 or len(output_padding) not in (0, len(kernel)):
        raise ModelError(f"output_padding needs {len(kernel)} sizes of at least 0; found {output_padding}")
    if len(output_shape) not in (0, len(kernel), len(kernel) + 2):  # older exporters include N and C
        raise ModelError(f"output_shape needs {len(kernel)} sizes; found {output_shape}")
    sides = []
    for axis, size in enumerate(spatial):
        step, extra = window.stride[axis], output_padding[axis] if output_padding else 0
        full = (size - 1) * step + window.extents[axis] + extra
        before, after = window.padding[axis]
        if _pads_to_same(auto_pad) or output_shape:
            wanted = output_shape[axis - len(spatial)] if output_shape else min(size * step, full)
            excess = max(full - wanted, 0)
            before = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
            after = full - wanted - before
        if before + after >= full:
            raise ModelError(f"the padding crops all {full} elements of spatial axis {axis}")
        check_shape([full, full - before - after])
        sides.append((before, after - extra))
    return window.padded(sides)


def softmax_axes(axis: int | None, rank: int, opset: int) -> range:
    """Before opset 13, a softmax runs over all axes from `axis` on, together."""
    first = axis_index((1 if opset < 13 else -1) if axis is None else axis, rank)
    return range(first, rank if opset < 13 else first + 1)
