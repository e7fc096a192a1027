"""What a level limits, op by op."""

from __future__ import annotations

from collections.abc import Iterator
from operator import mul
from typing import NamedTuple

from tosaport.ir import Op, Shape, TensorType
from tosaport.tosa.target import Level


class Excess(NamedTuple):
    """`limit` is a field of `Level`."""

    limit: str
    what: str
    found: int

    def describe(self, level: Level) -> str:
        return f"{self.what} of {self.found}; level {level.name} allows {getattr(level, self.limit)}"


def tensor_excess(type: TensorType, level: Level) -> Excess | None:
    if len(type.shape) > level.rank:
        return Excess("rank", f"{type}, with a rank", type.rank)
    if (size := type.size * -(-type.dtype.bits // 8)) > level.tensor_bytes:
        return Excess("tensor_bytes", f"{type}, with a size in bytes", size)
    return None


def kernel_shape(op: Op) -> Shape:
    """The taps along each spatial axis of a convolution or pool."""
    if "kernel" in op.attrs:
        return tuple(op.attrs["kernel"])
    weight = op.inputs[1].shape
    return weight[:2] if op.name == "depthwise_conv2d" else weight[1:-1]


def kernel_extents(op: Op) -> list[int]:
    """Taps times dilation along each spatial axis, which is how a level counts a kernel's size."""
    kernel = kernel_shape(op)
    return list(map(mul, kernel, op.attrs.get("dilation", (1,) * len(kernel))))


def _demands(op: Op, depth: int) -> Iterator[Excess]:
    attrs = op.attrs
    if "stride" in attrs:
        yield Excess("kernel", "a kernel size (times dilation)", max(kernel_extents(op), default=0))
        yield Excess("kernel", "a padding", max(attrs.get("pad") or attrs["out_pad"]))
        yield Excess("stride", "a stride", max(attrs["stride"]))
    elif op.name in ("fft2d", "rfft2d"):
        yield Excess("kernel", "a transform length", max(op.inputs[0].shape[1:], default=0))
    elif op.name == "resize":
        scale = attrs["scale"]
        yield Excess("scale", "a scale", max(scale[0] // scale[1], scale[2] // scale[3]))
    elif op.name in ("concat", "custom", "cond_if", "while_loop"):
        listed = len(op.inputs) - (op.name == "cond_if")
        yield Excess("list_length", "a tensor list with a length", max(listed, len(op.outputs)))
        if op.regions:
            yield Excess("nesting", "control flow with a depth", depth + 1)


def argument_excesses(op: Op, level: Level, depth: int = 0) -> list[Excess]:
    """Everything beyond `level` but the size and rank of tensors. `depth` counts the regions around `op`."""
    return [demand for demand in _demands(op, depth) if demand.found > getattr(level, demand.limit)]
