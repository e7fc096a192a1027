"""Seeded inputs that a model accepts: indices in range, masks, sample rates, divisors that are not zero."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array, Port, Shape
from tosaport.validate.images import image_layout
from tosaport.validate.ports import example_shape, source_name
from tosaport.validate.sources.model import is_float
from tosaport.validate.sources.op_kinds import CONCATENATIONS, DECISIONS, DIVISIONS, MOVEMENT, SHIFTS

if TYPE_CHECKING:
    from tosaport.validate.sources import Node, SourceModel

MOST_ELEMENTS = 1 << 26

_SAMPLE_RATE = re.compile(r"(?i)(^|[^a-z])(sr|sampl(e|ing)_?rate)($|[^a-z])")
_MASK = re.compile(r"(?i)mask")
_CARRIERS = MOVEMENT | CONCATENATIONS | {"Cast", "CAST", "PACK"}


class Style(NamedTuple):
    """The ranges of floats and of plain integers. A `typical` style yields to what the model shows."""

    floats: tuple[float, float]
    integers: tuple[int, int]
    typical: bool = False


STYLES = (
    Style((-3.0, 3.0), (0, 15), typical=True),
    Style((0.0, 1.0), (0, 3), typical=True),
    Style((-1.0, 1.0), (-8, 8), typical=True),
    Style((0.1, 0.9), (1, 2)),
    Style((1.0, 2.0), (0, 1)),
    Style((-0.01, 0.01), (1, 1)),
    Style((0.4, 0.6), (0, 0)),
    Style((2.0, 4.0), (4, 4)),
)
"""Samples take turns with the typical ones. The others are for models that reject those."""

_PIXELS = STYLES[2]


def styles_for(index: int, unusual: bool = False) -> list[Style]:
    """The styles to try for a sample, in order. With `unusual`, every style has its turn at being first."""
    leading = [style for style in STYLES if style.typical or unusual]
    turn = index % len(leading)
    return [*leading[turn:], *leading[:turn], *STYLES[len(leading) :]]


def generate_inputs(
    ports: Sequence[Port],
    seed: int = 0,
    source: SourceModel | None = None,
    index: int = 0,
    style: Style | None = None,
) -> dict[str, Array]:
    """Sample number `index`. With `source`, each input suits the nodes that read it."""
    style = style or styles_for(index)[0]
    rng = np.random.default_rng([seed, index, STYLES.index(style)])
    return {port.name: _Input(port, source, style, rng).draw(patchy=index % 2 == 1) for port in ports}


class _Input:
    def __init__(
        self, port: Port, source: SourceModel | None, style: Style, rng: np.random.Generator
    ) -> None:
        self._port, self._source, self._style, self._rng = port, source, style, rng
        self._shape: Shape = example_shape(port)
        self._uses = list(self._find_uses())

    def draw(self, patchy: bool) -> Array:
        port = self._port
        if math.prod(self._shape) > MOST_ELEMENTS:
            raise ModelError(
                f'input "{port.name}" of shape {port.shape} is too large to generate: the limit is '
                f"{MOST_ELEMENTS:,} elements. Give data with -i, or a smaller --shape"
            )
        if is_float(port.dtype):
            values = self._floats(patchy)
            values = values + 1j * self._floats(patchy) if port.dtype.kind == "c" else values
        elif port.dtype.kind == "b":
            values = self._mask() if _MASK.search(port.name) else self._booleans()
        else:
            values = self._integers(patchy)
        return np.asarray(values).astype(port.dtype)

    def _is_read_by(self, ops: Collection[str], position: int | None = None) -> bool:
        return any(node.op in ops and position in (None, at) for node, at in self._uses)

    def _find_uses(self) -> Iterator[tuple[Node, int]]:
        """Each node that computes with the input's elements, and at which of its positions."""
        pending, seen = [source_name(self._port)], set()
        while self._source is not None and pending:
            name = pending.pop()
            for node in self._source.readers.get(name, ()):
                for position in (at for at, read in enumerate(node.inputs) if read == name):
                    if node.op not in _CARRIERS or (position and node.op in MOVEMENT):
                        yield node, position
                    elif node not in seen:
                        seen.add(node)
                        pending += node.outputs

    def _uniform(self, patchy: bool) -> Array:
        """From 0 to 1. White noise averages out in a convolution, so some samples have flat patches."""
        noise = np.asarray(self._rng.random(self._shape))
        if not patchy or max(self._shape, default=0) < 16:
            return noise
        grid = [min(size, int(self._rng.integers(3, 9))) for size in self._shape]
        cells = np.ix_(
            *(np.arange(size) * n // max(size, 1) for size, n in zip(self._shape, grid, strict=True))
        )
        return np.asarray(0.85 * self._rng.random(grid)[cells] + 0.15 * noise)

    def _floats(self, patchy: bool) -> Array:
        if _MASK.search(self._port.name) and self._style.typical:
            return self._mask()
        low, high = self._style.floats
        if self._style.typical and (quantized := self._quantized_range()):
            low, high = quantized
        elif self._style is _PIXELS and len(self._shape) == 4 and self._is_picture():
            low, high = 0, 255
        values = low + (high - low) * self._uniform(patchy)
        if patchy and self._is_read_by(DECISIONS):
            values = np.round(values * 4) / 4  # ties and halves, where decisions go wrong
        if self._is_read_by(("IsNaN", "IsInf")):
            special = self._rng.choice([np.nan, np.inf, -np.inf], self._shape)
            return np.where(self._rng.random(self._shape) < 0.25, special, values)
        return values

    def _is_picture(self) -> bool:
        layout = image_layout(self._port)
        return bool(layout and min(layout.height, layout.width) >= 16) and self._port.dtype.itemsize >= 4

    def _quantized_range(self) -> tuple[float, float] | None:
        for node, position in self._uses:
            assert self._source is not None
            if not node.rounds or position:
                continue
            quantization, dtype = (
                self._source.quantization(node.outputs[0]),
                self._source.dtype(node.outputs[0]),
            )
            if quantization and dtype is not None and not is_float(dtype):
                scale, zero_point = quantization.scales[0], quantization.zero_points[0]
                low, high = _limits(dtype)
                return (low - zero_point) * scale, (high - zero_point) * scale
        return None

    def _mask(self) -> Array:
        """Ones, then some padding. No row is all zeros, which would leave a softmax nothing to weigh.
        Some models reject padding, so the unusual styles have none."""
        if not self._shape or not self._style.typical:
            return np.ones(self._shape, bool)
        length = self._shape[-1]
        kept = self._rng.integers(math.ceil(length / 2), length + 1, (*self._shape[:-1], 1))
        return np.asarray(np.arange(length) < kept)

    def _booleans(self) -> Array:
        """The unusual styles are all true or all false, without which a reduction may never change."""
        low, high = (0, 1) if self._style.typical else self._style.integers
        return np.asarray(self._rng.integers(low, high + 1, self._shape) > 0)

    def _integers(self, patchy: bool) -> Array:
        port, (least, most) = self._port, _limits(self._port.dtype)
        if _SAMPLE_RATE.search(port.name) and math.prod(self._shape) == 1 and most >= 16000:
            return np.full(self._shape, 16000)
        if (sizes := self._index_limit()) is not None:
            return np.asarray(self._rng.random(self._shape) * np.minimum(sizes, most)).astype(np.int64)
        if port.quantization is None and _MASK.search(port.name):
            return self._mask()
        low, high = (min(max(bound, least), most) for bound in self._integer_range(least, most))
        values = np.floor(low + (high - low + 1) * self._uniform(patchy)).astype(np.int64)
        if self._is_read_by(DIVISIONS, position=1):
            zero = port.quantization.zero_points[0] if port.quantization else 0
            values = np.where(values == zero, zero + (1 if zero < most else -1), values)
        return np.asarray(values)

    def _integer_range(self, least: int, most: int) -> tuple[int, int]:
        style, quantization = self._style, self._port.quantization
        if quantization and not style.typical:
            # The style's floats, in quarters of the type's range from the real zero.
            zero, quarter = quantization.zero_points[0], min(most - least, 1 << 16) // 4
            return zero + math.floor(style.floats[0] * quarter), zero + math.ceil(style.floats[1] * quarter)
        if not quantization and self._is_read_by(("Pow", "POW")):
            return 1, 4  # any other integer base or exponent may have no integer result
        if self._is_read_by(SHIFTS, position=1):
            return 0, 7
        is_whole = quantization or (self._port.dtype.itemsize == 1 and style.typical)
        return (least, most) if is_whole else style.integers

    def _index_limit(self) -> Array | None:
        """The size that every use allows: one, or one for each place along the last axis."""
        found = [self._source.index_limit(*use) for use in self._uses] if self._source else []
        limit = None
        for sizes in (sizes for sizes in found if sizes is not None and sizes.size):
            coordinates = self._shape[-1] if self._shape else 1
            if sizes.ndim:
                sizes = sizes[:coordinates] if coordinates <= sizes.size else sizes[0]
            limit = sizes if limit is None else np.minimum(limit, sizes)
        return limit if limit is None or self._shape else np.asarray(limit).min()


def _limits(dtype: np.dtype[np.generic]) -> tuple[int, int]:
    """Also for the 2-bit and 4-bit types that ml_dtypes adds."""
    bits = int(dtype.name.rpartition("int")[2])
    least = 0 if dtype.name.startswith("u") else -(1 << bits - 1)
    return least, least + (1 << bits) - 1
