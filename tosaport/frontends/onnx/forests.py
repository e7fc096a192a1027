"""Decision trees as tables, and the walk that takes every sample down all of them at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.ir import F32, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import is_nan
from tosaport.tosa_builder.recipes.indexing import gather

MAX_DEPTH = 1024

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_HOLDS = np.array(
    [
        # less, equal, greater, NaN
        [1, 1, 0, 0],
        [1, 0, 0, 0],
        [0, 1, 1, 0],
        [0, 0, 1, 0],
        [0, 1, 0, 0],
        [1, 0, 1, 1],
    ],
    bool,
)


class Branches(NamedTuple):
    """Branch n compares `features[n]` with `thresholds[n]` by `MODES[modes[n]]`.

    A child, or a root, is the number of a branch. Past the last of those, the numbers go on with the leaves.
    """

    features: Array
    thresholds: Array
    modes: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array


def reached_leaves(b: Builder, x: Value, branches: Branches, roots: Array, leaf_count: int) -> Value:
    """The leaf that each row of `x` reaches in each tree, as i32 of shape (rows, trees)."""
    children = _children(branches, leaf_count)
    if len(branches.features) and not 0 <= branches.features.min() <= branches.features.max() < x.shape[1]:
        raise ModelError(f"the trees read features that an input of shape {x.shape} does not have")
    features = b.const(np.pad(branches.features, (0, leaf_count)), I32)
    thresholds = b.const(np.pad(branches.thresholds, (0, leaf_count)), F32)
    following = b.const(children.ravel(), I32)
    at = b.broadcast_to(b.const(roots, I32), (x.shape[0], len(roots)))
    for _ in range(_depth(children, roots, len(branches.features))):
        value = gather(b, x, gather(b, features, at, 0, wrap=False), 1, batch_dims=1, wrap=False)
        outcome = _outcome(b, value, gather(b, thresholds, at, 0, wrap=False))
        at = gather(b, following, b.add(b.mul(at, children.shape[1]), outcome), 0, wrap=False)
    return b.sub(at, len(branches.features))


def _outcome(b: Builder, value: Value, threshold: Value) -> Value:
    """The column of `_HOLDS` that a comparison picks."""
    ordered = b.select(b.greater(value, threshold), 2, b.cast(b.equal(value, threshold), I32))
    return b.select(is_nan(b, value), 3, ordered)


def _children(branches: Branches, leaf_count: int) -> Array:
    """Where each outcome leads from each node. A leaf leads to itself, so shorter walks wait there."""
    holds = _HOLDS[branches.modes]
    holds[:, -1] |= branches.nan_is_true
    leaves = len(holds) + np.arange(leaf_count)
    staying = np.repeat(leaves[:, None], holds.shape[1], axis=1)
    return np.concatenate([np.where(holds, branches.if_true[:, None], branches.if_false[:, None]), staying])


def _depth(children: Array, roots: Array, branch_count: int) -> int:
    level = roots
    for depth in range(MAX_DEPTH + 1):
        if not ((level >= 0) & (level < len(children))).all():
            raise ModelError("a tree leads to a node that it does not have")
        level = level[level < branch_count]
        if not level.size:
            return depth
        level = np.unique(children[level])
    raise Refusal(f"a tree that is more than {MAX_DEPTH:,} deep, or has a cycle")
