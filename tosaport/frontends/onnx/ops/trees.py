"""Tree ensembles, as scikit-learn, XGBoost and LightGBM export them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import FLOAT, Tensor
from tosaport.frontends.onnx.forests import MODES, Branches, reached_leaves
from tosaport.frontends.onnx.limits import check_constant
from tosaport.frontends.onnx.ops.predictors import (
    CLASSIFIER_LIMITS,
    LIMITS,
    as_samples,
    class_labels,
    transformed,
)
from tosaport.frontends.onnx.registry import ML_DOMAIN, Ints, onnx_op
from tosaport.ir import F32, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.reductions import arg_extreme, reduce_max, reduce_min, reduce_sum

_Attributes: TypeAlias = Mapping[str, Any]
_Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]

_AGGREGATES = get_args(_Aggregate)
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MEMBER = len(MODES)


def _array(attrs: _Attributes, name: str, default: Any = ()) -> Array:
    """An attribute that is a list, or a tensor, perhaps under a name of its own."""
    value = attrs.get(f"{name}_as_tensor", attrs.get(name, default))
    return np.asarray(value.array if isinstance(value, Tensor) else value).ravel()


def _integers(attrs: _Attributes, name: str, default: Any = ()) -> Array:
    return _array(attrs, name, default).astype(np.int64)


def _votes(
    b: Builder, leaves: Value, places: tuple[Array, Array], weights: Array, shape: Ints, how: str
) -> Value:
    """Combines the trees' votes. `places` has each weight's leaf and target, which lie within `shape`."""
    if any(((place < 0) | (place >= size)).any() for place, size in zip(places, shape, strict=True)):
        raise ModelError(f"a vote is not for one of its {shape[0]} leaves and {shape[1]} targets")
    combine, reduce, no_vote = {
        "MIN": (np.minimum, reduce_min, math.inf),
        "MAX": (np.maximum, reduce_max, -math.inf),
    }.get(how, (np.add, reduce_sum, 0.0))
    table = np.full(check_constant(shape), no_vote)
    combine.at(table, places, weights)
    totals = reduce(b, gather(b, b.const(table, F32), leaves, 0, wrap=False), [1], keepdims=False)
    if how == "AVERAGE":
        return b.mul(totals, 1 / leaves.shape[1])
    return b.select(b.equal(totals, no_vote), 0, totals) if no_vote else totals


def _walk_listed_nodes(b: Builder, x: Value, attrs: _Attributes, votes: str) -> tuple[Value, Array, int]:
    """For the ensembles that list branches and leaves together, by tree and id.

    Gives the leaves that are reached, the leaf of each vote, and the number of leaves.
    """
    trees, modes = _integers(attrs, "nodes_treeids"), _array(attrs, "nodes_modes")
    is_branch = modes != "LEAF"
    numbers = np.argsort(np.argsort(~is_branch, kind="stable"))
    keys = zip(trees.tolist(), attrs.get("nodes_nodeids", ()), strict=True)
    number_of = dict(zip(keys, numbers.tolist(), strict=True))

    def numbered(trees: Array, ids: Array) -> Array:
        pairs = zip(trees.tolist(), ids.tolist(), strict=True)
        return np.array([number_of.get(pair, -1) for pair in pairs], np.int64)

    branches = Branches(
        _integers(attrs, "nodes_featureids")[is_branch],
        _array(attrs, "nodes_values")[is_branch],
        np.array([MODES.index(mode) for mode in modes[is_branch]], np.int64),
        _integers(attrs, "nodes_missing_value_tracks_true", np.zeros(len(trees)))[is_branch] != 0,
        numbered(trees[is_branch], _integers(attrs, "nodes_truenodeids")[is_branch]),
        numbered(trees[is_branch], _integers(attrs, "nodes_falsenodeids")[is_branch]),
    )
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    leaf_count = len(trees) - len(branches.features)
    voters = numbered(_integers(attrs, f"{votes}_treeids"), _integers(attrs, f"{votes}_nodeids"))
    leaves = reached_leaves(b, as_samples(b, x), branches, roots, leaf_count)
    return leaves, voters - len(branches.features), leaf_count


@onnx_op("TreeEnsembleRegressor", domain=ML_DOMAIN, limits=LIMITS)
def tree_regressor(
    b: Builder,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: _Aggregate = "SUM",
    post_transform: str = "NONE",
    **attrs: Any,
) -> Tensor:
    leaves, voters, leaf_count = _walk_listed_nodes(b, x, attrs, "target")
    places, weights = (voters, _integers(attrs, "target_ids")), _array(attrs, "target_weights")
    scores = _votes(b, leaves, places, weights, (leaf_count, n_targets), aggregate_function)
    return Tensor(transformed(b, b.add(scores, _array(attrs, "base_values", 0)), post_transform), FLOAT)


@onnx_op("TreeEnsembleClassifier", domain=ML_DOMAIN, limits=f"{CLASSIFIER_LIMITS}; one score for two classes")
def tree_classifier(
    b: Builder,
    x: Value,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: tuple[str, ...] = (),
    post_transform: str = "NONE",
    **attrs: Any,
) -> list[Tensor | Refusal]:
    leaves, voters, leaf_count = _walk_listed_nodes(b, x, attrs, "class")
    places = voters, _integers(attrs, "class_ids")
    weights, base = _array(attrs, "class_weights"), _array(attrs, "base_values")
    count = len(classlabels_int64s or classlabels_strings)
    if count <= 2:
        if count != 2 or places[1].any() or base.size > 1:
            raise Refusal("two classes that each have a score, on which runtimes disagree")
        score = b.add(_votes(b, leaves, places, weights, (leaf_count, 1), "SUM"), base.sum())
        classes, scores = _two_classes(b, score, post_transform, is_probability=bool((weights >= 0).all()))
    else:
        totals = _votes(b, leaves, places, weights, (leaf_count, count), "SUM")
        totals = ranked = b.add(totals, base) if base.size else totals
        if not base.size and (weights <= 0).any():  # a class that got no vote cannot win with its 0
            voted = _votes(b, leaves, places, np.ones(len(weights)), (leaf_count, count), "SUM")
            ranked = b.select(b.greater(voted, 0), totals, -math.inf)
        classes, scores = arg_extreme(b, ranked, 1), transformed(b, totals, post_transform)
    return [class_labels(b, classes, classlabels_int64s), Tensor(scores, FLOAT)]


def _two_classes(b: Builder, score: Value, transform: str, is_probability: bool) -> tuple[Value, Value]:
    """The class and both scores, from the second class's. That is a margin if any vote is negative."""
    if transform not in (("NONE",) if is_probability else ("NONE", "LOGISTIC")):
        raise Refusal(
            f"the post_transform {transform} of one score for two classes, on which runtimes disagree"
        )
    scores = b.concat([b.sub(1, score) if is_probability else b.negate(score), score], 1)
    is_second = b.greater(b.reshape(score, score.shape[:1]), 0.5 if is_probability else 0)
    return b.cast(is_second, I32), transformed(b, scores, transform)


@onnx_op("TreeEnsemble", since=5, domain=ML_DOMAIN, limits=LIMITS)
def tree_ensemble(
    b: Builder,
    x: Tensor,
    *,
    n_targets: int,
    tree_roots: Ints,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attrs: Any,
) -> Tensor:
    weights, targets = _array(attrs, "leaf_weights"), _integers(attrs, "leaf_targetids")
    branches = _without_sets(attrs)
    leaves = reached_leaves(b, as_samples(b, x.value), branches, np.array(tree_roots), len(weights))
    places, shape = (np.arange(len(weights)), targets), (len(weights), n_targets)
    scores = _votes(b, leaves, places, weights, shape, _AGGREGATES[aggregate_function])
    return Tensor.from_numbers(b, transformed(b, scores, _TRANSFORMS[post_transform]), x.element)


def _without_sets(attrs: _Attributes) -> Branches:
    """A test for membership becomes a chain of tests for equality, whose further links come last."""
    modes, members = _integers(attrs, "nodes_modes"), _array(attrs, "membership_values")
    sets = [part[~np.isnan(part)] for part in np.split(members, np.flatnonzero(np.isnan(members)))]
    tests = list(zip(np.flatnonzero(modes == _MEMBER), sets, strict=False))
    links = [test for test, members in tests for _ in members[1:]]
    count = len(modes) + len(links)
    columns = (
        _integers(attrs, "nodes_featureids"),
        _array(attrs, "nodes_splits"),
        np.where(modes == _MEMBER, MODES.index("BRANCH_EQ"), modes),
        _integers(attrs, "nodes_missing_value_tracks_true", np.zeros(len(modes))) != 0,
        _integers(attrs, "nodes_truenodeids") + count * _integers(attrs, "nodes_trueleafs"),
        _integers(attrs, "nodes_falsenodeids") + count * _integers(attrs, "nodes_falseleafs"),
    )
    branches = Branches(*(np.concatenate([column, column[links]]) for column in columns))
    free = len(modes)
    for test, members in tests:
        chain = [test, *range(free, free + len(members) - 1)]
        branches.thresholds[chain] = members if members.size else np.nan
        branches.if_false[chain[:-1]] = chain[1:]
        free += len(chain) - 1
    return branches
