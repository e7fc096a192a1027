"""How far one tensor is from another, in sums that take no more memory as samples are added."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tosaport.ir import Array, Quantization
from tosaport.validate.sources.model import is_float

STEP_BINS = (0, 1, 2, 4, 8, 16, 32, 64, math.inf)
FLOAT_BINS = (0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, math.inf)
"""The upper edges of a histogram's bins: in steps, or as a share of the tensor's largest magnitude."""


_GLANCE_FROM = 1 << 14
_GLANCE_STEP = 1021  # a prime, so as to pass through every channel
_MASKED_FROM = -9000.0
_MASK_GAP = 100


def _in_our_order(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Both with their axes as `ours` lies in memory. Between layouts, numpy is then three times as fast."""
    if ours.flags.c_contiguous:
        return ours, theirs
    axes = sorted(range(ours.ndim), key=ours.strides.__getitem__, reverse=True)
    return ours.transpose(axes), theirs.transpose(axes)


def identical(ours: Array, theirs: Array) -> bool:
    """Equal in every element, with NaN equal to NaN."""
    if ours is theirs or ours.shape != theirs.shape:
        return ours is theirs
    ours, theirs = _in_our_order(ours, theirs)
    if not is_float(theirs.dtype):
        return bool((ours == theirs).all())
    # Floats that differ at all mostly differ everywhere, which a glance shows.
    if theirs.size >= _GLANCE_FROM and not identical(ours.flat[::_GLANCE_STEP], theirs.flat[::_GLANCE_STEP]):
        return False
    equal = ours == theirs
    return bool(equal.all() or (equal | ((ours != ours) & (theirs != theirs))).all())


def as_numbers(array: Array) -> Array:
    """In a type that holds every difference of two such arrays closely enough to judge it."""
    if array.dtype.kind == "c":
        return array
    return array.astype(
        np.float64 if array.dtype.itemsize > 2 and array.dtype != np.float32 else np.float32, copy=False
    )


def distance(ours: Array, theirs: Array) -> Array:
    """Each element's absolute error: 0 for NaNs or infinities that agree, and infinite where they do not."""
    a, b = as_numbers(ours), as_numbers(theirs)
    with np.errstate(all="ignore"):
        error = np.asarray(np.abs(a - b))
    if not is_float(theirs.dtype):
        # Two 64-bit integers may round to one float.
        return np.asarray(np.maximum(error, ours != theirs)) if theirs.dtype.itemsize == 8 else error
    if np.isfinite(error).all():
        return error
    agree = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(agree, 0, np.where(np.isnan(error), np.inf, error))


def finite_sizes(array: Array) -> Array:
    """Absolute values, with 0 for NaNs and infinities."""
    sizes = np.abs(as_numbers(array))
    return np.asarray(sizes) if np.isfinite(sizes).all() else np.where(np.isfinite(sizes), sizes, 0)


def masked(array: Array) -> Array | None:
    """Where a float tensor holds a mask's stand-in for minus infinity, such as -10000 or -1e9, if it does.

    Those say nothing of how large its real values are, or of how much rounding they carry.
    """
    values = as_numbers(array)
    if values.dtype.kind == "c" or np.fmin.reduce(values, axis=None, initial=0) > _MASKED_FROM:
        return None
    found = values <= _MASKED_FROM
    rest = finite_sizes(values[~found])
    return found if rest.size and _MASK_GAP * float(rest.max()) < -float(values[found].max()) else None


def magnitude(array: Array) -> float:
    """The largest size of an element that is finite and no mask."""
    values = as_numbers(array)
    if values.dtype.kind != "c":
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if low > _MASKED_FROM and high < math.inf:
            return max(-low, high)
    mask = masked(values)
    return float(finite_sizes(values if mask is None else values[~mask]).max(initial=0))


def largest_gap(ours: Array, theirs: Array) -> float:
    """The largest absolute difference, in few passes. Not finite if any element is not."""
    ours, theirs = _in_our_order(ours, theirs)
    with np.errstate(all="ignore"):
        gaps = np.asarray(as_numbers(ours) - as_numbers(theirs))
    gaps = np.abs(gaps) if gaps.dtype.kind == "c" else gaps
    return float(np.maximum(-gaps.min(initial=0), gaps.max(initial=0)))


def energy(values: Array) -> float:
    """The sum of squares, in float32 unless that overflows or underflows."""
    flat = values.ravel("K")
    with np.errstate(all="ignore"):
        total = float(np.dot(flat, flat))
    return total if 1e-25 < total < math.inf else float(np.einsum("i,i->", flat, flat, dtype=np.float64))


def decibels(signal: float, noise: float) -> float:
    """Infinite where there is no noise."""
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise else -math.inf


def finite(number: float | None) -> float | None:
    """For JSON, which has no infinity."""
    return number if number is not None and math.isfinite(number) else None


@dataclass
class ErrorStats:
    """`max_error` is in steps for integers. `misplaced` counts NaNs and infinities that disagree."""

    elements: int = 0
    differing: int = 0
    misplaced: int = 0
    max_error: float = 0.0
    signal: float = 0.0
    noise: float = 0.0
    in_steps: bool = True
    histogram: list[int] = field(default_factory=lambda: [0] * len(STEP_BINS))

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)

    def add(self, ours: Array, theirs: Array, quantization: Quantization | None = None) -> None:
        self.in_steps = not is_float(theirs.dtype)
        self.elements += theirs.size
        if ours.shape != theirs.shape:
            self.differing += theirs.size
            self.histogram[-1] += theirs.size
            return
        zero_point = quantization.zero_points[0] if quantization and self.in_steps else 0
        sizes = as_numbers(theirs) - zero_point if self.in_steps else finite_sizes(theirs)
        self.signal += energy(np.asarray(sizes))
        if identical(ours, theirs):
            self.histogram[0] += theirs.size
        else:
            errors = distance(*_in_our_order(ours, theirs))
            self._add_errors(errors, 1.0 if self.in_steps else float(sizes.max()) or 1.0)

    def _add_errors(self, errors: Array, unit: float) -> None:
        largest, counted = float(errors.max()), 0
        for index, edge in enumerate(STEP_BINS if self.in_steps else FLOAT_BINS):
            within = errors.size if largest <= edge * unit else int(np.count_nonzero(errors <= edge * unit))
            self.histogram[index] += within - counted
            counted = within
        self.differing = self.elements - self.histogram[0]
        if largest == math.inf:
            self.misplaced += int(np.isinf(errors).sum())
            errors = errors[np.isfinite(errors)]
        self.max_error = max(self.max_error, float(errors.max(initial=0)))
        self.noise += energy(errors)

    def describe(self) -> str:
        if not self.differing:
            return "equal"
        unit = (" step" if self.max_error == 1 else " steps") if self.in_steps else ""
        misplaced = f", {self.misplaced:,} NaN or infinite" if self.misplaced else ""
        return f"up to {self.max_error:.3g}{unit}, SQNR {self.sqnr_db:.1f} dB{misplaced}"

    def to_json(self) -> dict[str, Any]:
        return {
            "elements": self.elements,
            "differing": self.differing,
            "misplaced": self.misplaced,
            "max_error": self.max_error,
            "unit": "steps" if self.in_steps else "real",
            "sqnr_db": finite(self.sqnr_db),
            "histogram": self.histogram,
        }
