"""What "matches" means for one layer that was fed the reference's inputs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tosaport.ir import Array
from tosaport.validate.layers import Layer
from tosaport.validate.sources import SourceModel, Tensors
from tosaport.validate.sources import op_kinds as kinds
from tosaport.validate.sources.model import is_float
from tosaport.validate.stats import as_numbers, distance, finite_sizes, largest_gap, magnitude, masked


class Precision(NamedTuple):
    """An element may be off by `relative` of itself, `of_magnitude` of the tensor's largest element, and
    `least`. A function that runtimes approximate may be off by `floor` more. `shake` is a few roundings."""

    relative: float
    of_magnitude: float
    least: float
    floor: float
    shake: float


_SINGLE = Precision(1e-4, 1e-5, 1.2e-38, 1e-6, 2**-18)
_PRECISIONS = {
    "float16": Precision(5e-3, 2e-3, 6.2e-5, 1e-3, 2**-10),
    "bfloat16": Precision(4e-2, 1.6e-2, 1.2e-38, 8e-3, 2**-7),
}
_HYBRID_STATE_SHARE = 1 / 64
_SHAKE_MARGIN = 4
_NUDGE_MARGIN = 2
_EXACT_ON_FLOATS = kinds.DECISIONS | kinds.MOVEMENT | kinds.CONVERSIONS | kinds.CONCATENATIONS


def precision_of(dtypes: Iterable[np.dtype[Any]]) -> Precision:
    """The coarsest. float64 is narrowed to float32, and narrower floats are only ever converted."""
    return max((_PRECISIONS.get(dtype.type.__name__, _SINGLE) for dtype in dtypes), default=_SINGLE)


def tolerance(theirs: Array, precision: Precision) -> Array:
    absolute = precision.of_magnitude * magnitude(theirs) + precision.least
    return np.asarray(precision.relative * finite_sizes(theirs) + absolute)


def is_near(ours: Array, theirs: Array) -> bool:
    """A quick test that every rule passes if it does: equal, or floats well within the tolerance."""
    if ours is theirs or ours.shape != theirs.shape or not is_float(theirs.dtype):
        return ours is theirs
    return largest_gap(ours, theirs) <= precision_of([theirs.dtype]).of_magnitude * magnitude(theirs)


class Rule:
    """`max_steps` is the layer's proven bound, where TOSA cannot repeat its kernel bit for bit."""

    def __init__(self, source: SourceModel, layer: Layer, tensors: Tensors, max_steps: int = 0) -> None:
        self.layer, self._source, self._max_steps = layer, source, max_steps
        dtypes = [
            tensors[name].dtype for name in (layer.tensor, *layer.inputs, *layer.hidden) if name in tensors
        ]
        self.precision = precision_of(dtypes)
        self.is_float = is_float(dtypes[0])
        self.rounds = any(node.rounds for node in layer.nodes) and dtypes[0].kind != "b"
        self._reads_floats = any(is_float(tensors[name].dtype) for name in layer.inputs if name in tensors)
        # onnxruntime passes float32 from one float16 node to the next, and rounds only what it shows.
        self._reads_unrounded = any(
            tensors[name].dtype == np.float16
            for name in layer.inputs
            if name in tensors and name in source.producers
        )

    @property
    def text(self) -> str:
        if self.is_float:
            return "within tolerance"
        if self._max_steps:
            return f"within {self._max_steps} step{'s' if self._max_steps > 1 else ''}"
        if self.rounds:
            return "equal but for one step at a rounding boundary"
        is_inexact = self.is_sensitive or any(node.hides_floats for node in self.layer.nodes)
        return "equal but at a tie or rounding boundary" if is_inexact else "bit-exact"

    @cached_property
    def is_sensitive(self) -> bool:
        """Whether it may amplify, or decide on, a rounding of floats."""
        return self._does_float_arithmetic or (self._reads_unrounded and self.layer.has(kinds.DECISIONS))

    @cached_property
    def _does_float_arithmetic(self) -> bool:
        nodes = self.layer.nodes
        return self._reads_floats and any(n.hides_floats or n.op not in _EXACT_ON_FLOATS for n in nodes)

    @cached_property
    def floor(self) -> float:
        return self.precision.floor if self.layer.has(kinds.APPROXIMATED | kinds.COMPOSITES) else 0.0

    @cached_property
    def is_continuous(self) -> bool:
        jumps = self.layer.has(kinds.DECISIONS | kinds.JUMPS | kinds.COMPOSITES) or self.rounds
        return self.is_float and not jumps and not self._is_hybrid

    @cached_property
    def _is_hybrid(self) -> bool:
        """A float kernel with quantized weights quantizes its input as it runs."""
        reads = (name for node in self.layer.nodes if node.op not in kinds.CONVERSIONS for name in node.reads)
        has_quantized_weights = any(map(self._source.is_quantized, reads))
        return self._reads_floats and (has_quantized_weights or self.layer.has({"DynamicQuantizeLSTM"}))

    def allowance(self, ours: Array, tensors: Tensors) -> Array | float:
        """How far each element may be from the reference's."""
        theirs = tensors[self.layer.tensor]
        if self.is_float:
            return tolerance(theirs, self.precision) + (self.floor + self._hidden_step(theirs))
        if self._max_steps or not self.rounds:
            return self._max_steps
        unrounded = self._source.unrounded(self.layer.tensor, tensors)
        if unrounded is None:
            return 1
        boundary = (as_numbers(ours) + as_numbers(theirs)) / 2
        # The last step of a scale that was calibrated on float32's lowest value overflows in the reference.
        overflowed = np.isinf(unrounded) & (not self._reads_floats)
        return np.asarray(overflowed | (np.abs(unrounded - boundary) <= self._boundary_width(theirs.dtype)))

    def shaken_allowance(self, steady: Array, shaken: Iterable[Array]) -> Array:
        """How far a result may be off, given how far it moves when its inputs move by a few roundings."""
        moved = np.zeros(steady.shape)
        for result in shaken:
            moved = np.maximum(moved, distance(result, steady))
        if not (is_float(steady.dtype) and self._does_float_arithmetic):
            return moved
        moved = finite_sizes(moved)
        # One element's inputs may happen to move in ways that cancel, so each also gets what the others show.
        # Where there are jumps, the largest movement is one element's jump and says nothing of the rest.
        others = moved if (mask := masked(steady)) is None else moved[~mask]
        shared = others.max() if self.is_continuous else _SHAKE_MARGIN * np.sqrt(np.mean(np.square(others)))
        return np.asarray(_SHAKE_MARGIN * moved + shared)

    def inner_allowance(self, tensors: Tensors) -> float:
        """How far roundings inside a loop or a branch, which no tensor shows, can move the result."""
        layer = self.layer
        if not any(node.hides_floats for node in layer.nodes):
            return 0.0
        results = self._source.nudged({name: tensors[name] for name in layer.inputs}, layer.tensor)
        moves = (finite_sizes(distance(result, tensors[layer.tensor])).max(initial=0) for result in results)
        return _NUDGE_MARGIN * float(max(moves, default=0))

    def _hidden_step(self, theirs: Array) -> float:
        """One step of a quantized tensor that lies, unseen, just before a float result."""
        if self._is_hybrid and self.layer.has(kinds.RECURRENT):
            return _HYBRID_STATE_SHARE * float(finite_sizes(theirs).max(initial=0))
        last = self.layer.nodes[-1] if self.rounds else None
        quantization = last and last.op in kinds.CONVERSIONS and self._source.quantization(last.inputs[0])
        return max(quantization.scales) if quantization else 0.0

    def _boundary_width(self, dtype: np.dtype[Any]) -> float:
        """In steps: the float tolerance over the type's range, and what rounding a float bias can move."""
        return self.precision.relative * 256.0**dtype.itemsize + self._bias_rounding

    @cached_property
    def _bias_rounding(self) -> float:
        layer = self._source.weighted(self.layer.main) if self.layer.main else None
        if layer is None or layer.bias is None or layer.weight.quantization is None:
            return 0.0
        before, after = self._source.quantization(layer.input), self._source.quantization(self.layer.tensor)
        if before is None or after is None or not is_float(layer.bias.stored.dtype):
            return 0.0
        return max(before.scales) * max(layer.weight.quantization.scales) / min(after.scales) / 2


def find_fault(ours: Array, theirs: Array, allowance: Array | float, whose: str = "the reference") -> str:
    """Describes the elements that are further off than allowed, if there are any."""
    if ours.shape != theirs.shape:
        return f"the shape is {ours.shape}, and {whose} has {theirs.shape}"
    errors = distance(ours, theirs)
    beyond = np.asarray(errors > allowance)
    if not beyond.any():
        return ""
    worst = np.unravel_index(np.argmax(np.where(beyond, errors, -1)), errors.shape)
    return (
        f"{int(beyond.sum()):,} of {theirs.size:,} values are off, by up to {errors[worst]:.4g}; "
        f"at {[int(index) for index in worst]} it is {ours[worst]!s}, and {whose} has {theirs[worst]!s}"
    )
