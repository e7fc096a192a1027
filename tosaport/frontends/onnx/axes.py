"""Axes as ONNX gives them: checked, and counted from the end when negative."""

from __future__ import annotations

from collections.abc import Iterable

from tosaport.errors import ModelError


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: Iterable[int], rank: int) -> list[int]:
    indices = [axis_index(axis, rank) for axis in axes]
    if len(set(indices)) != len(indices):
        raise ModelError(f"the axes {indices} name one axis twice")
    return indices
