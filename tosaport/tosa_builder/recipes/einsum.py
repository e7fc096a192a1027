"""Einstein summation, as matrix products taken from left to right."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tosaport.errors import ModelError
from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.slicing import slice_along

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """`labels` name the axes. Those of an ellipsis are numerals, counted from its end."""

    value: Value
    labels: list[str]

    def size_of(self, labels: Sequence[str]) -> int:
        return math.prod(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, b: Builder, *groups: Sequence[str]) -> Value:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        return b.reshape(b.transpose(self.value, order), [self.size_of(group) for group in groups])


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    terms, output = _parse(equation.replace(" ", ""), operands)
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise ModelError(f'in "{equation}", one axis has the sizes {sizes[label]} and {size}')
    shape = [sizes.get(label, 1) for label in output]
    if 0 in sizes.values():
        return b.full(shape, 0, operands[0].dtype)
    result, *rest = (_simplified(b, term) for term in terms)
    for index, term in enumerate(rest):
        needed = {*output, *(label for later in rest[index + 1 :] for label in later.labels)}
        result = _contracted(b, result, term, needed)
    result = _summed(b, result, output)
    return b.reshape(result.arranged(b, *([label] for label in output if label in sizes)), shape)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], list[str]]:
    inputs, arrow, output = equation.partition("->")
    texts = inputs.split(",")
    if len(texts) != len(operands):
        raise ModelError(f'"{equation}" is for {len(texts)} operands; found {len(operands)}')
    terms = []
    for text, value in zip(texts, operands, strict=True):
        terms.append(_Term(value, _labels(text, value.rank - len(text.replace("...", "")))))
        if len(terms[-1].labels) != value.rank:
            raise ModelError(f'"{text}" in "{equation}" does not fit the shape {value.shape}')
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if label.isalpha() and counts[label] == 1))
    labels = _labels(output, sum(label.isdigit() for label in counts))
    if len(set(labels)) != len(labels) or not counts.keys() >= set(labels):
        raise ModelError(f'each output label of "{equation}" must appear once, and in an input')
    return terms, labels


def _labels(text: str, ellipsis_rank: int) -> list[str]:
    match = _TERM.fullmatch(text)
    if match is None:
        raise ModelError(f'"{text}" is not letters with at most one ellipsis')
    before, ellipsis, after = match.groups()
    return [*before, *map(str, range(ellipsis_rank, 0, -1) if ellipsis else ()), *after]


def _simplified(b: Builder, term: _Term) -> _Term:
    """Without axes of size 1, which only broadcast, and with the diagonal for each repeated label."""
    kept = [(label, size) for label, size in zip(term.labels, term.value.shape, strict=True) if size != 1]
    value, labels = b.reshape(term.value, [size for _, size in kept]), [label for label, _ in kept]
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        size = value.shape[pair[0]]
        square = b.reshape(b.transpose(value, others + pair), [*(value.shape[axis] for axis in others), -1])
        value = slice_along(b, square, -1, range(0, size * size, size + 1))
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return _Term(value, labels)


def _summed(b: Builder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    value = b.reduce("reduce_sum", term.value, axes, keepdims=False)
    return _Term(value, [label for label in term.labels if label in kept])


def _contracted(b: Builder, left: _Term, right: _Term, needed: set[str]) -> _Term:
    left, right = _summed(b, left, needed | {*right.labels}), _summed(b, right, needed | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = (
        [label for label in shared if label in needed],
        [label for label in shared if label not in needed],
    )
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
    factors = left.arranged(b, batch, rows, inner), right.arranged(b, batch, inner, columns)
    product = matmul(b, *factors) if inner else b.mul(*factors)
    shape = [
        *(left.size_of([label]) for label in batch + rows),
        *(right.size_of([label]) for label in columns),
    ]
    return _Term(b.reshape(product, shape), batch + rows + columns)
