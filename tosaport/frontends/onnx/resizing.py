"""Where each output of a Resize or Upsample lies in its input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_indices
from tosaport.frontends.onnx.binding import NotConstant
from tosaport.frontends.onnx.channels_first import to_first, to_last
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.limits import check_constant, check_parts, check_shape
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Ints
from tosaport.ir import Array, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.resize import Sampling

_HALF = Fraction(1, 2)
_TIE_WIDTH = 1e-6
"""onnxruntime takes a position this near the middle of two pixels for a tie."""


class ResizedAxis(NamedTuple):
    """`scale` need not be size / source: where the model gives scales, the sizes are rounded down."""

    source: int
    size: int
    scale: Fraction
    transformation: str
    roi: tuple[float, float] = (0.0, 1.0)

    @property
    def crops(self) -> bool:
        return self.transformation == "tf_crop_and_resize"

    @property
    def is_unchanged(self) -> bool:
        return self.scale == 1 and self.size == self.source and (not self.crops or self.roi == (0, 1))

    def _position(self, index: Any, number: Callable[[Any], Any]) -> Any:
        """Computed in the type `number`."""
        scale, half, last = number(self.scale), number(_HALF), number(self.source - 1)
        low, high = map(number, self.roi)
        match self.transformation:
            case _ if self.is_unchanged:
                return index
            case "pytorch_half_pixel" | "align_corners" if self.size == 1:
                return index * 0
            case "half_pixel" | "pytorch_half_pixel":
                return (index + half) / scale - half
            case "half_pixel_symmetric":
                shortfall = 1 - number(self.size) / (scale * self.source)
                return self.source * half * shortfall + (index + half) / scale - half
            case "align_corners":
                return index * last / (self.size - 1)
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + half) / scale
            case "tf_crop_and_resize" if self.size == 1:
                return index * 0 + half * (low + high) * last
            case "tf_crop_and_resize":
                return low * last + index * (high - low) * last / (self.size - 1)
        raise ModelError(f'"{self.transformation}" is not a coordinate_transformation_mode')

    def sampling(self) -> Sampling:
        start, second = (self._position(Fraction(index), Fraction) for index in (0, 1))
        return Sampling(self.size, second - start, start)

    def rounded_positions(self) -> Array:
        """In float32, as onnxruntime has them. That decides which way a position on a boundary falls."""
        # Only this mode works in float64, from float32 parameters.
        dtype = np.float64 if self.transformation == "half_pixel_symmetric" else np.float32
        return np.asarray(self._position(np.arange(self.size, dtype=dtype), np.float32), np.float32)

    @property
    def drift(self) -> float:
        """How far, in pixels, float32 takes a position from its exact place."""
        return float(np.abs(self.rounded_positions() - self.sampling().positions()).max())

    def nearest(self, mode: str) -> Array:
        positions = self.rounded_positions().astype(np.float64)
        rounded = {
            "round_prefer_floor": np.ceil(positions - 0.5 - _TIE_WIDTH),
            "round_prefer_ceil": np.floor(positions + 0.5 + _TIE_WIDTH),
            "floor": np.floor(positions),
            "ceil": np.ceil(positions),
            "before_opset_11": np.ceil(positions) if self.scale < 1 else np.floor(positions),
        }
        if mode not in rounded:
            raise ModelError(f'"{mode}" is not a nearest_mode')
        return np.asarray(np.clip(rounded[mode], 0, self.source - 1), np.int64)

    def outside(self) -> Array:
        """Which outputs take the extrapolation value."""
        positions = self.rounded_positions()
        return np.asarray(self.crops & ((positions < 0) | (positions > self.source - 1)))


class Resizing(NamedTuple):
    """A Resize node of any version, with one entry in `axes` for each axis of its input."""

    axes: Sequence[ResizedAxis]
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"
    antialias: int = 0
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0

    @classmethod
    def decode(cls, shape: Shape, node: Node, inputs: Sequence[Item]) -> Resizing:
        """`inputs` are those after the data: roi, scales and sizes, or before opset 11 only the scales."""
        parameters = [item.array if isinstance(item, Tensor) else None for item in inputs]
        has_roi = node.op_type == "Resize" and node.opset >= 11
        unread = int(has_roi and node.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize")
        for name, item in list(zip(node.inputs[1:], inputs, strict=False))[unread:]:
            if isinstance(item, Tensor) and item.array is None:
                found = f'"{name}" is known only at run time; TOSA needs it to be constant'
                raise NotConstant(found, item.value)
        if has_roi:
            return cls._decode(shape, *parameters, **node.attrs)
        old = {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "before_opset_11",
            **node.attrs,
        }
        scales = np.array(old.pop("scales"), np.float32) if "scales" in old else parameters[0]
        return cls._decode(shape, None, scales, **old)

    @classmethod
    def _decode(
        cls,
        shape: Shape,
        roi: Array | None = None,
        scales: Array | None = None,
        sizes: Array | None = None,
        *,
        axes: Ints = (),
        coordinate_transformation_mode: str = "half_pixel",
        keep_aspect_ratio_policy: str = "stretch",
        **options: Any,
    ) -> Resizing:
        chosen = axis_indices(axes, len(shape)) or list(range(len(shape)))
        extents = _extents([shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
        crops = coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None and roi.size
        if crops and roi is not None and (roi.size != 2 * len(chosen) or not np.isfinite(roi).all()):
            raise ModelError(f"roi needs {2 * len(chosen)} finite numbers; found {roi}")
        bounds = roi.reshape(2, -1).T.tolist() if crops and roi is not None else [(0.0, 1.0)] * len(chosen)
        resized = [ResizedAxis(size, size, Fraction(1), "asymmetric") for size in shape]
        for axis, (size, scale), (low, high) in zip(chosen, extents, bounds, strict=True):
            resized[axis] = ResizedAxis(shape[axis], size, scale, coordinate_transformation_mode, (low, high))
        if not crops and tuple(axis.size for axis in resized) == shape:
            # onnxruntime copies a tensor that keeps its shape, even under scales a little over 1.
            resized = [axis._replace(scale=Fraction(1)) for axis in resized]
        resizing = cls(resized, **options)
        check_shape(resizing.shape)
        check_constant([max(resizing.shape, default=0), 4])
        if resizing.mode not in ("nearest", "linear", "bilinear", "cubic"):
            raise ModelError(f'mode must be nearest, linear or cubic; found "{resizing.mode}"')
        return resizing

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def is_plain_linear(self) -> bool:
        """Whether each output blends just its two neighbours along each axis."""
        return self.mode.endswith("linear") and not (self.antialias and any(a.scale < 1 for a in self.axes))

    @property
    def nearest_threshold(self) -> float:
        """The fraction of a pixel past which a position rounds up."""
        ties = {"round_prefer_floor": 0.5 + _TIE_WIDTH, "round_prefer_ceil": 0.5 - _TIE_WIDTH}
        thresholds = {**ties, "floor": 1.0, "ceil": 0.0}
        if self.nearest_mode not in thresholds:
            raise ModelError(f'"{self.nearest_mode}" is not a nearest_mode')
        return thresholds[self.nearest_mode]

    @property
    def extrapolates(self) -> bool:
        return any(axis.outside().any() for axis in self.axes if axis.crops)

    def over_spatial_axes(
        self, b: Builder, x: Value, resize: Callable[[Value, Sequence[ResizedAxis]], Value]
    ) -> Value:
        """Calls `resize` with a channels-last view of `x`, and the entries for its spatial axes."""
        changed = {index for index, axis in enumerate(self.axes) if not axis.is_unchanged}
        if x.rank > 2 and changed.isdisjoint((0, 1)):
            return to_first(b, resize(to_last(b, x), self.axes[2:]))
        if x.rank > 2 and changed.isdisjoint((0, x.rank - 1)):
            return resize(x, self.axes[1:-1])
        return b.reshape(resize(b.reshape(x, (1, *x.shape, 1)), self.axes), self.shape)

    def filter_taps(self, axis: ResizedAxis) -> tuple[Array, Array]:
        """Source indices and weights, (size, taps) each. Antialiasing widens the filter when shrinking."""
        positions = axis.rounded_positions().astype(np.float64)[:, np.newaxis]
        narrowing = min(float(axis.scale), 1) if self.antialias else 1
        reach = math.ceil((2 if self.mode == "cubic" else 1) / narrowing)
        check_parts(2 * reach)
        check_constant((axis.size, 2 * reach))
        indices = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)
        distances = np.abs(indices - positions) * narrowing
        weights = (
            cubic_weights(distances, self.cubic_coeff_a)
            if self.mode == "cubic"
            else np.maximum(1 - distances, 0)
        )
        if self.exclude_outside:
            weights = weights * ((indices >= 0) & (indices < axis.source))
        totals = weights.sum(axis=1, keepdims=True)
        return np.clip(indices, 0, axis.source - 1), weights / np.where(totals == 0, 1, totals)


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.select([distance < 1, distance < 2], [near, far]))


def _extents(
    sources: Sequence[int], scales: Array | None, sizes: Array | None, policy: str
) -> list[tuple[int, Fraction]]:
    """The size and scale for each of `sources`."""
    given = [array for array in (scales, sizes) if array is not None and array.size]
    if (
        len(given) != 1
        or given[0].shape != (len(sources),)
        or not 0 < given[0].min() <= given[0].max() < np.inf
    ):
        raise ModelError(f"needs either {len(sources)} positive scales or as many sizes; found {given}")
    pairs = list(zip(sources, given[0].tolist(), strict=True))
    if given[0] is scales:
        return [(int(np.float32(scale) * np.float32(source)), Fraction(scale)) for source, scale in pairs]
    ratios = [Fraction(size, source) for source, size in pairs]
    if policy in ("not_larger", "not_smaller"):
        ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(ratios)
    elif policy != "stretch":
        raise ModelError(f'"{policy}" is not a keep_aspect_ratio_policy')
    return [
        (math.floor(ratio * source + _HALF), ratio) for source, ratio in zip(sources, ratios, strict=True)
    ]
