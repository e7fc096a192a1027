"""The table of named contractions, convolutions and pools, which drives `generalize` and `specialize`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from tosaport.ir import Shape
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, dim

Combiner = Literal["product", "sum", "max", "min", "max_unsigned", "min_unsigned"]


@dataclass(frozen=True)
class NamedOp:
    """A structured op on (input, filter, [input_zp, filter_zp,] out), in MLIR's loop order.

    Each letter is a loop, and an operand has one letter per axis. An input axis in upper case is a
    window: "H" is `h * stride + y * dilation`, where the taps of d, h and w are z, y and x. A loop that
    `out` lacks is a reduction. A "product" body is `out + input * filter`, less the zero points (scalar
    operands) if `quantized`. Any other combines `out` with the input, and takes only the filter's shape.
    Operands are first cast, as signed, to the type of `out`.
    """

    name: str
    loops: str
    input: str
    filter: str
    out: str
    combiner: Combiner = "product"
    quantized: bool = False
    strided: bool = True

    @property
    def windows(self) -> list[tuple[int, int]]:
        """For each window, the loop over its positions and the loop over its taps."""
        letters = [letter for letter in self.input if letter.isupper()]
        return [(self.loops.index(letter.lower()), self.loops.index(_TAPS[letter])) for letter in letters]

    @property
    def has_strides(self) -> bool:
        """Whether it has the attributes `strides` and `dilations`: tuples, ones if absent."""
        return self.strided and not self.input.islower()

    @property
    def quantized_name(self) -> str:
        """MLIR's name for this op with zero points, whether or not there is one."""
        stem = self.name.removeprefix("linalg.")
        return f"linalg.quantized_{stem}" if self.input.islower() else f"{self.name}_q"

    @property
    def iterators(self) -> tuple[str, ...]:
        return tuple("parallel" if loop in self.out else "reduction" for loop in self.loops)

    def maps(self, strides: Shape | None = None, dilations: Shape | None = None) -> tuple[AffineMap, ...]:
        ones = (1,) * len(self.windows)
        return _maps(self, strides or ones, dilations or ones)


_TAPS = {"D": "z", "H": "y", "W": "x"}


@lru_cache(maxsize=1024)
def _maps(op: NamedOp, strides: Shape, dilations: Shape) -> tuple[AffineMap, ...]:
    index: dict[str, AffineExpr] = {letter: dim(loop) for loop, letter in enumerate(op.loops)}
    for (position, tap), stride, dilation in zip(op.windows, strides, dilations, strict=True):
        index[op.loops[position].upper()] = dim(position) * stride + dim(tap) * dilation
    operands = (op.input, op.filter, *[""] * (2 * op.quantized), op.out)
    return tuple(AffineMap.of(len(op.loops), (index[letter] for letter in axes)) for axes in operands)


# name: (loops, input, filter, out), and whether MLIR has a quantized form too
_PRODUCTS = {
    "dot": ("k", "k", "k", "", False),
    "matvec": ("mk", "mk", "k", "m", False),
    "vecmat": ("nk", "k", "kn", "n", False),
    "matmul": ("mnk", "mk", "kn", "mn", True),
    "batch_matvec": ("bmk", "bmk", "bk", "bm", False),
    "batch_vecmat": ("bnk", "bk", "bkn", "bn", False),
    "batch_matmul": ("bmnk", "bmk", "bkn", "bmn", True),
    "batch_reduce_matmul": ("bmnk", "bmk", "bkn", "mn", False),
    "conv_1d": ("wx", "W", "x", "w", False),
    "conv_2d": ("hwyx", "HW", "yx", "hw", False),
    "conv_3d": ("dhwzyx", "DHW", "zyx", "dhw", False),
    "conv_1d_nwc_wcf": ("nwfxc", "nWc", "xcf", "nwf", False),
    "conv_1d_ncw_fcw": ("nfwcx", "ncW", "fcx", "nfw", False),
    "conv_2d_nhwc_hwcf": ("nhwfyxc", "nHWc", "yxcf", "nhwf", True),
    "conv_2d_nhwc_fhwc": ("nhwfyxc", "nHWc", "fyxc", "nhwf", True),
    "conv_2d_nchw_fchw": ("nfhwcyx", "ncHW", "fcyx", "nfhw", True),
    "conv_2d_ngchw_fgchw": ("ngfhwcyx", "ngcHW", "fgcyx", "ngfhw", False),
    "conv_2d_ngchw_gfchw": ("ngfhwcyx", "ngcHW", "gfcyx", "ngfhw", True),
    "conv_2d_nhwgc_gfhwc": ("nhwgfyxc", "nHWgc", "gfyxc", "nhwgf", True),
    "conv_3d_ndhwc_dhwcf": ("ndhwfzyxc", "nDHWc", "zyxcf", "ndhwf", True),
    "conv_3d_ncdhw_fcdhw": ("nfdhwczyx", "ncDHW", "fczyx", "nfdhw", False),
    "depthwise_conv_1d_nwc_wc": ("nwcx", "nWc", "xc", "nwc", False),
    "depthwise_conv_1d_ncw_cw": ("nwcx", "ncW", "cx", "ncw", False),
    "depthwise_conv_1d_nwc_wcm": ("nwcmx", "nWc", "xcm", "nwcm", False),
    "depthwise_conv_2d_nhwc_hwc": ("nhwcyx", "nHWc", "yxc", "nhwc", True),
    "depthwise_conv_2d_nchw_chw": ("nhwcyx", "ncHW", "cyx", "nchw", False),
    "depthwise_conv_2d_nhwc_hwcm": ("nhwcmyx", "nHWc", "yxcm", "nhwcm", True),
    "depthwise_conv_3d_ndhwc_dhwc": ("ndhwzyxc", "nDHWc", "zyxc", "ndhwc", False),
    "depthwise_conv_3d_ncdhw_cdhw": ("ndhwzyxc", "ncDHW", "czyx", "ncdhw", False),
    "depthwise_conv_3d_ndhwc_dhwcm": ("ndhwmzyxc", "nDHWc", "zyxcm", "ndhwcm", False),
}

_EVERY_POOL: tuple[Combiner, ...] = ("sum", "max", "min", "max_unsigned", "min_unsigned")
_POOLS: dict[str, tuple[str, str, str, tuple[Combiner, ...]]] = {
    "nwc": ("nwcx", "nWc", "x", _EVERY_POOL),
    "ncw": ("ncwx", "ncW", "x", ("sum", "max")),
    "nhwc": ("nhwcyx", "nHWc", "yx", _EVERY_POOL),
    "nchw": ("nchwyx", "ncHW", "yx", ("sum", "max")),
    "ndhwc": ("ndhwczyx", "nDHWc", "zyx", ("sum", "max", "min")),
}


def _entries() -> Iterator[NamedOp]:
    for name, (loops, input, filter, out, quantized) in _PRODUCTS.items():
        plain = NamedOp(f"linalg.{name}", loops, input, filter, out, strided=not input.isupper())
        yield plain
        if quantized:
            yield replace(plain, name=plain.quantized_name, quantized=True)
    for layout, (loops, input, window, combiners) in _POOLS.items():
        for combiner in combiners:
            yield NamedOp(f"linalg.pooling_{layout}_{combiner}", loops, input, window, layout, combiner)


NAMED_OPS: dict[str, NamedOp] = {op.name: op for op in _entries()}

TAKES_MAPS = ("linalg.matmul", "linalg.batch_matmul", "linalg.batch_reduce_matmul")
"""The named ops whose attribute `indexing_maps` may transpose or broadcast an operand."""
