"""What the importer takes on. Past any of these it answers at once."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tosaport.errors import ModelError, Refusal
from tosaport.ir import Shape

NEWEST_OPSET = 29
OLDEST_OPSET = 7
NEWEST_ML_OPSET = 5

MAX_RANK = 32
MAX_ELEMENTS = (1 << 31) - 1
"""TOSA's level 8K allows no larger tensor."""

MAX_GENERATED = 1 << 26
"""Elements in a constant that Range, EyeLike, a sparse tensor and the like spell out."""

MAX_NESTING = 32
"""Of subgraphs and function calls together."""

MAX_LOOP_NESTING = 6
"""As in TOSA's level 8K."""

MAX_NODES = 1_000_000
"""Nodes converted in all, counting each call of a function and each unrolled iteration."""

UNROLL_BUDGET = 4096
"""A Loop or Scan is unrolled while its iterations hold no more nodes than this."""

MAX_UNROLLED = 65_536
"""The same, for one that WHILE_LOOP cannot express."""

MAX_INSERTED = 8192
"""Tensors in a sequence that is built one at a time, since each step copies the list."""


def check_shape(dims: Iterable[int]) -> Shape:
    shape = tuple(map(int, dims))
    if min(shape, default=0) < 0:
        raise ModelError(f"the shape {shape} has a negative size")
    if len(shape) > MAX_RANK:
        raise Refusal(f"a tensor of rank {len(shape)}; the limit is {MAX_RANK}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise Refusal(f"a tensor of shape {shape}; TOSA holds at most {MAX_ELEMENTS:,} elements in one")
    return shape


def check_constant(dims: Iterable[int]) -> Shape:
    """For a constant that a few bytes of the model ask to be written out in full."""
    shape = check_shape(dims)
    if math.prod(shape) > MAX_GENERATED:
        raise Refusal(f"it makes a constant of shape {shape}; the limit is {MAX_GENERATED:,} elements")
    return shape


def check_parts(count: int) -> None:
    if count > MAX_UNROLLED:
        raise Refusal(
            f"it has {count:,} parts, each of which takes its own ops; the limit is {MAX_UNROLLED:,}"
        )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Refusal(f"the model has more than {MAX_NODES:,} nodes, with its functions inlined")
