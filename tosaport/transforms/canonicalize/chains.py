"""Chains of ops that move elements."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate, pairwise
from operator import add, mul
from typing import cast

from tosaport.ir import UNKNOWN, Op
from tosaport.ir.rewrite import Declined
from tosaport.tosa.target import LEVEL_8K
from tosaport.transforms.canonicalize.driver import RULES, Canonicalizer
from tosaport.transforms.rules import Outcome, Rewriter


@RULES("reshape", fed_by="reshape")
def merge_reshapes(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    x = inner.inputs[0]
    b.hand_over(inner.output, x)
    return x if x.type == outer.output.type and x.type.is_static else b.remake(outer, x)


@RULES("transpose", fed_by="transpose")
def merge_transposes(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    x, first, second = inner.inputs[0], inner.attrs["perms"], outer.attrs["perms"]
    if len(first) != len(second):
        return Declined(f"{first} and {second} are not orders of the same axes")
    if x.type.is_static:
        b.hand_over(inner.output, x, first)
    perms = tuple(first[axis] for axis in second)
    is_identity = perms == tuple(range(len(perms))) and x.type == outer.output.type
    return x if is_identity else b.remake(outer, x, perms=perms)


@RULES("transpose")
def transpose_to_reshape(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    if not (x.type.is_static and op.output.type.is_static):
        return Declined("a size is unknown")
    moved = [axis for axis in op.attrs["perms"] if x.shape[axis] != 1]
    if moved != sorted(moved):
        return Declined("the elements change their order")
    return b.remake(op, x, name="reshape", shape=op.output.shape)


@RULES("tile", fed_by="tile")
def merge_tiles(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    if not inner.output.type.ranked:
        return Declined("the rank is unknown")
    multiples = tuple(map(mul, inner.attrs["multiples"], outer.attrs["multiples"]))
    return b.remake(outer, inner.inputs[0], multiples=multiples)


@RULES("slice", fed_by="slice")
def merge_slices(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    if not inner.output.type.ranked or UNKNOWN in outer.attrs["size"]:
        return Declined("a size is unknown")
    return b.remake(outer, inner.inputs[0], start=tuple(map(add, inner.attrs["start"], outer.attrs["start"])))


@RULES("slice", fed_by="concat")
def slice_one_part(b: Canonicalizer, outer: Op, inner: Op) -> Outcome:
    axis, start = inner.attrs["axis"], list(outer.attrs["start"])
    if inner not in b.memo:
        is_static = all(value.type.is_static for value in (*inner.inputs, inner.output))
        b.memo[inner] = [0, *accumulate(part.shape[axis] for part in inner.inputs)] if is_static else []
    edges = cast(list[int], b.memo[inner])
    if not edges or UNKNOWN in outer.attrs["size"]:
        return Declined("a size is unknown")
    index = bisect_right(edges, start[axis]) - 1
    if start[axis] + outer.attrs["size"][axis] > edges[index + 1]:
        return Declined("the slice spans several parts")
    part = inner.inputs[index]
    start[axis] -= edges[index]
    if part.type == outer.output.type and part.shape == outer.attrs["size"]:
        return part
    return b.remake(outer, part, start=tuple(start))


@RULES("concat", fed_by="slice")
def join_slices(b: Rewriter, outer: Op, first: Op) -> Outcome:
    x, axis = first.inputs[0], outer.attrs["axis"]
    slices = [op for value in outer.inputs if (op := value.produced_by("slice")) and op.inputs[0] is x]
    if len(slices) != len(outer.inputs):
        return Declined("not every part is a slice of one value")
    if not all(value.type.is_static for value in (outer.output, *outer.inputs)):
        return Declined("a size is unknown")
    for before, after in pairwise(slices):
        end = list(before.attrs["start"])
        end[axis] += before.output.shape[axis]
        if tuple(end) != after.attrs["start"]:
            return Declined("the slices are not adjacent")
    return b.remake(outer, x, name="slice", start=first.attrs["start"], size=outer.output.shape)


@RULES("concat")
def flatten_concats(b: Rewriter, op: Op) -> Outcome:
    parts, room = [], LEVEL_8K.list_length - len(op.inputs)
    for value in op.inputs:
        inner = value.produced_by("concat")
        if inner and inner.attrs == op.attrs and len(inner.inputs) - 1 <= room and b.uses[value] == 1:
            parts += inner.inputs
            room -= len(inner.inputs) - 1
        else:
            parts.append(value)
    if len(parts) == len(op.inputs):
        return Declined("no part is its own CONCAT that fits in")
    return b.remake(op, *parts)
