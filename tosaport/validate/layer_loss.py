"""The noise in one quantized layer: of its output, its weights, and each channel or Concat operand."""

from __future__ import annotations

import itertools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tosaport.ir import Array
from tosaport.validate.layers import Layer
from tosaport.validate.likeness import Twin
from tosaport.validate.sources import Node, SourceModel, Tensors
from tosaport.validate.sources.op_kinds import CONCATENATIONS
from tosaport.validate.stats import decibels, finite, masked

COLLAPSED_LEVELS = 4
"""A part that spans no more than this many steps of a shared scale has lost nearly all of its signal."""

VALUE_BINS = 32


@dataclass(frozen=True)
class Part:
    """A channel, weight channel or Concat operand. `levels` is how many steps its real values span."""

    kind: str
    name: str
    levels: float
    sqnr_db: float

    @property
    def collapsed(self) -> bool:
        return self.levels <= COLLAPSED_LEVELS

    def __str__(self) -> str:
        return f"{self.kind} {self.name} spans {self.levels:.3g} steps, SQNR {self.sqnr_db:.1f} dB"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"sqnr_db": finite(self.sqnr_db), "collapsed": self.collapsed}


@dataclass(frozen=True)
class LayerLoss:
    """`sqnr_db` has all the noise so far, and `local_sqnr_db` only what this layer adds.

    `saturation` is the share of real results beyond the quantized range. `histogram` counts the stored
    values in equal bins of their type's range.
    """

    name: str
    op: str
    tensor: str
    float_tensor: str
    sqnr_db: float
    local_sqnr_db: float
    weight_sqnr_db: float | None
    saturation: float | None
    worst_part: Part | None
    worst_weight_channel: Part | None
    histogram: list[int]

    def to_json(self) -> dict[str, Any]:
        fields = dict(vars(self))
        fields |= {key: finite(value) for key, value in fields.items() if key.endswith("_db")}
        return fields | {key: value.to_json() for key, value in fields.items() if isinstance(value, Part)}


def _real_places(exact: Array) -> Array | None:
    """Where the values are finite and no mask, or None if that is everywhere."""
    real, mask = np.isfinite(exact), masked(exact)
    real = real if mask is None else real & ~mask
    return None if real.all() else real


class Ratio:
    """Running sums of signal and noise, and the signal's extremes, for each index along `axis`."""

    def __init__(self, axis: int | None = None) -> None:
        self._axis = axis
        self.signal = self.noise = np.zeros(1)
        self.low, self.high = np.full(1, np.inf), np.full(1, -np.inf)

    def add(self, ours: Array, exact: Array) -> None:
        """Masks and infinities are left out: they are meant to saturate, and would drown the rest."""
        if (real := _real_places(exact)) is not None:
            ours, exact = np.where(real, ours, 0), np.where(real, exact, 0)
        ours, exact = self._rows(ours), self._rows(exact)
        error = ours - exact
        error[np.isnan(error)] = np.inf
        self.signal = self.signal + np.einsum("ij,ij->i", exact, exact, dtype=np.float64)
        self.noise = self.noise + np.einsum("ij,ij->i", error, error, dtype=np.float64)
        self.low, self.high = (
            np.minimum(self.low, exact.min(axis=1)),
            np.maximum(self.high, exact.max(axis=1)),
        )

    def _rows(self, array: Array) -> Array:
        array = array.astype(np.float32, copy=False)
        if self._axis is None:
            return array.reshape(1, -1)
        return np.moveaxis(array, self._axis, 0).reshape(array.shape[self._axis], -1)

    @property
    def db(self) -> float:
        return decibels(float(self.signal.sum()), float(self.noise.sum()))

    def part(self, kind: str, name: str, span: slice, scale: float) -> Part:
        """A scale's range always takes in zero, so the part's does too."""
        width = max(float(self.high[span].max()), 0) - min(float(self.low[span].min()), 0)
        return Part(kind, name, width / scale, decibels(self.signal[span].sum(), self.noise[span].sum()))

    def worst_channel(self, kind: str, scales: Array) -> Part | None:
        """The noisiest, of those that carry any signal."""
        live = np.flatnonzero(self.signal > 0)
        if self.signal.size < 2 or not live.size:
            return None
        index = int(live[np.argmax(self.noise[live] / self.signal[live])])
        scale = float(scales[index] if scales.size == self.signal.size else scales.max())
        return self.part(kind, str(index), slice(index, index + 1), scale) if scale else None


class LayerMeter:
    """`twin` stands in the float model for the layer's tensor, and `twin_node` for its main node."""

    def __init__(
        self,
        source: SourceModel,
        exact: SourceModel,
        layer: Layer,
        twin: Twin,
        twin_node: Node | None,
        dtype: np.dtype[Any],
    ) -> None:
        self.layer, self.tensor, self.twin = layer, layer.tensor, twin
        self._source, self._exact, self._twin_node = source, exact, twin_node
        self._quantization = source.quantization(layer.tensor) if dtype.kind in "iu" else None
        self._limits = np.iinfo(dtype) if self._quantization else None
        self._total, self._local = Ratio(), Ratio()
        self._operands: dict[str, slice] = {}
        self._elements = self._saturated = 0
        self._histogram = np.zeros(VALUE_BINS, np.int64)

    def add(self, real: Array, exact: Tensors, local: Tensors) -> None:
        """`real` is this layer's output, dequantized. `local` is the float model, fed the same inputs."""
        if not real.size:
            return
        if not self._elements:
            self._local = Ratio(self._part_axis(real, exact))
        self._elements += real.size
        ideal = self.twin.as_ours(local)
        self._total.add(real, self.twin.as_ours(exact))
        self._local.add(real, ideal)
        if self._quantization and self._limits:
            scales, zero_points = self._quantization.arrays(real.ndim)
            low, high = ((limit - zero_points) * scales for limit in (self._limits.min, self._limits.max))
            beyond = (ideal < low - scales / 2) | (ideal > high + scales / 2)
            places = _real_places(ideal)
            self._saturated += int(np.count_nonzero(beyond if places is None else beyond & places))
            place = (real - low) / (high - low + scales) * VALUE_BINS + 1e-4
            bins = np.clip(place, 0, VALUE_BINS - 1).astype(np.int64)
            self._histogram += np.bincount(bins.ravel(), minlength=VALUE_BINS)

    def _part_axis(self, real: Array, exact: Tensors) -> int | None:
        """A concatenation's own axis, or that of the channels."""
        node = self._twin_node
        if node is not None and node.op in CONCATENATIONS and all(name in exact for name in node.inputs):
            first = exact[node.inputs[0]].shape
            axis = next((axis for axis, size in enumerate(real.shape) if size != first[axis]), 0)
            ends = list(itertools.accumulate((exact[name].shape[axis] for name in node.inputs), initial=0))
            spans = zip(node.inputs, itertools.pairwise(ends), strict=True)
            self._operands = {name: slice(start, end) for name, (start, end) in spans if end > start}
            return axis
        return None if real.ndim < 2 else self._source.channel_axis if real.ndim >= 4 else -1

    def _worst_part(self) -> Part | None:
        # A softmax is meant to give most classes next to nothing.
        if self._quantization is None or not self._local.noise.any() or "softmax" in self.layer.op.lower():
            return None
        scales = np.array(self._quantization.scales)
        if not self._operands:
            return self._local.worst_channel("channel", scales)
        parts = (
            self._local.part("operand", f'"{n}"', span, scales.max()) for n, span in self._operands.items()
        )
        return min(parts, key=lambda part: part.sqnr_db)

    def _weights(self) -> tuple[float | None, Part | None]:
        ours = self._source.weighted(self.layer.main) if self.layer.main else None
        theirs = self._exact.weighted(self._twin_node) if self._twin_node else None
        if not (ours and theirs) or ours.weight.stored.shape != theirs.weight.stored.shape:
            return None, None
        # Weights that have a normalization folded in no longer stand for the float ones.
        folded = self._exact.between(theirs.node.outputs, [self.twin.name])
        if any(node.op == "BatchNormalization" for node in folded):
            return None, None
        ratio, quantization = Ratio(ours.channel_axis), ours.weight.quantization
        ratio.add(ours.weight.real, theirs.weight.real)
        scales = np.array(quantization.scales if quantization else [0.0])
        return ratio.db, ratio.worst_channel("weight channel", scales)

    def result(self) -> LayerLoss:
        weight_sqnr, weight_channel = self._weights()
        return LayerLoss(
            self.layer.name,
            self.layer.op,
            self.tensor,
            self.twin.name,
            self._total.db,
            self._local.db,
            weight_sqnr,
            self._saturated / self._elements if self._quantization and self._elements else None,
            self._worst_part(),
            weight_channel,
            self._histogram.tolist() if self._quantization else [],
        )
