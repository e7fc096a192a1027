"""Folding a PAD into the op that follows it.

AVG_POOL2D has no rule: it counts what a PAD adds, and leaves its own padding out.
"""

from __future__ import annotations

import math
from operator import add, sub

from tosaport.ir import Op
from tosaport.ir.rewrite import Declined
from tosaport.tosa.levels import kernel_shape
from tosaport.transforms.canonicalize.driver import RULES
from tosaport.transforms.canonicalize.identities import is_all
from tosaport.transforms.rules import Outcome, Rewriter


@RULES("pad", fed_by="pad")
def merge_pads(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    if outer.inputs[1] is not inner.inputs[1]:
        return Declined("the pad values may differ")
    if not inner.output.type.ranked:
        return Declined("the rank is unknown")
    return b.remake(
        outer, *inner.inputs, padding=tuple(map(add, inner.attrs["padding"], outer.attrs["padding"]))
    )


@RULES("slice", fed_by="pad")
def slice_before_padding(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    """Leaves the PAD last, where the op that follows may take it in."""
    x, fill = inner.inputs
    if not all(value.type.is_static for value in (x, inner.output, outer.output)):
        return Declined("a size is unknown")
    starts = map(sub, outer.attrs["start"], inner.attrs["padding"][::2])
    # A negative amount crops.
    sides = [(-at, at + n - dim) for at, n, dim in zip(starts, outer.output.shape, x.shape, strict=True)]
    if any(min(side) <= -dim for side, dim in zip(sides, x.shape, strict=True)):
        return Declined("the slice takes nothing but padding")
    if max(map(max, sides)) > 0 and b.uses[inner.output] > 1:
        return Declined("the PAD has other users, and would be done twice")
    return b.pad(x, sides, fill)


def _absorb(b: Rewriter, window: Op, pad: Op) -> Outcome:
    padding = pad.attrs["padding"]
    if not (pad.inputs[0].type.ranked and all(value.type.is_static for value in window.inputs[1:])):
        return Declined("the rank or the kernel is unknown")
    if any(padding[:2] + padding[-2:]):
        return Declined("it pads the batch or the channels")
    total = tuple(map(add, window.attrs["pad"], padding[2:-2]))
    dilation = window.attrs.get("dilation", (1, 1))
    reaches = [(taps - 1) * gap for taps, gap in zip(kernel_shape(window), dilation, strict=True)]
    if any(amount > reaches[side // 2] for side, amount in enumerate(total)):
        return Declined(f"with padding {total}, a window would hold nothing else")
    return b.remake(window, pad.inputs[0], *window.inputs[1:], pad=total)


@RULES("conv2d", "conv3d", "depthwise_conv2d", fed_by="pad")
def pad_into_convolution(b: Rewriter, convolution: Op, pad: Op) -> Outcome:
    zero_point = convolution.inputs[3].data
    if zero_point is None or not is_all(pad.inputs[1], zero_point.item()):
        return Declined("the pad value is not the input's zero point")
    return _absorb(b, convolution, pad)


@RULES("max_pool2d", fed_by="pad")
def pad_into_max_pool(b: Rewriter, pool: Op, pad: Op) -> Outcome:
    dtype = pad.output.dtype
    if not is_all(pad.inputs[1], -math.inf if dtype.is_float else dtype.min):
        return Declined("the pad value is not the least of its type")
    if dtype.is_float and pool.attrs["nan_mode"] == "IGNORE":
        return Declined("a window of NaNs and padding would give NaN instead of the pad value")
    return _absorb(b, pool, pad)
