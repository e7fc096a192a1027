"""Indices kept as linear sums, so that alignment and adjacency stay visible."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tosaport.errors import Refusal
from tosaport.lowering.spirv.opcodes import Opcode
from tosaport.lowering.spirv.scalar.code import INT, UINT, Code, Node
from tosaport.lowering.spirv.scalar.ranges import INT_MAX

Terms: TypeAlias = tuple[tuple[Node, int], ...]


class Index(NamedTuple):
    """`offset` plus a sum of node * coefficient, with the nodes of outer loops first."""

    terms: Terms = ()
    offset: int = 0

    @classmethod
    def of(cls, node: Node) -> Index:
        return cls((), node.low) if node.is_constant else cls(((node, 1),))

    @property
    def low(self) -> int:
        return self.offset + sum(
            factor * (node.low if factor > 0 else node.high) for node, factor in self.terms
        )

    @property
    def high(self) -> int:
        return self.offset + sum(
            factor * (node.high if factor > 0 else node.low) for node, factor in self.terms
        )

    def plus(self, number: int) -> Index:
        return Index(self.terms, self.offset + number)

    def node(self, code: Code) -> Node:
        total = code.constant(0)
        for node, factor in self.terms:
            total += node * factor
        return total + self.offset

    def exactly_divided(self, divisor: int) -> tuple[Index, int] | None:
        """The quotient and remainder, if the remainder is the same in every invocation."""
        if divisor == 1:
            return self, 0
        if any(factor % divisor for _, factor in self.terms):
            return None
        terms = tuple([(node, factor // divisor) for node, factor in self.terms])
        return Index(terms, self.offset // divisor), self.offset % divisor

    def divided(self, divisor: int) -> tuple[Index, Index]:
        """The quotient, rounded down, and the remainder."""
        whole = Index(
            tuple((node, factor // divisor) for node, factor in self.terms if factor % divisor == 0)
        )
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        least = rest.low // divisor
        whole, rest = whole.plus(least), rest.plus(-least * divisor)
        if rest.high < divisor:
            return whole, rest
        quotient, remainder = _divided_at_run_time(rest, divisor)
        return combine(((whole, 1), (quotient, 1))), remainder

    def clamped(self, size: int) -> Index:
        """The nearest index that lies in an axis of `size`."""
        if self.low >= 0 and self.high < size:
            return self
        if not self.terms:
            return Index((), min(max(self.offset, 0), size - 1))
        return Index.of(self.node(self.terms[0][0].code).clamped(0, size - 1))


Point: TypeAlias = tuple[Index, ...]


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """`offset` plus the sum of index * coefficient."""
    factors: dict[Node, int] = {}
    for (terms, own_offset), scale in parts:
        offset += own_offset * scale
        for node, factor in terms:
            factors[node] = factors.get(node, 0) + factor * scale
    terms = tuple([term for term in factors.items() if term[1]])
    return Index(tuple(sorted(terms, key=_outer_first)) if len(terms) > 1 else terms, offset)


def _outer_first(term: tuple[Node, int]) -> tuple[int, int]:
    return term[0].scope.depth, term[0].serial


def _divided_at_run_time(index: Index, divisor: int) -> tuple[Index, Index]:
    """For an index that is never negative. To divide 4 * g + j by 12, with j < 4, only g is divided."""
    for step in sorted({math.gcd(factor, divisor) for _, factor in index.terms} - {1}, reverse=True):
        fine = Index(tuple(term for term in index.terms if term[1] % step), index.offset % step)
        if fine.low >= 0 and fine.high < step:
            terms = tuple((node, factor // step) for node, factor in index.terms if factor % step == 0)
            quotient, remainder = Index(terms, index.offset // step).divided(divisor // step)
            return quotient, combine(((remainder, step), (fine, 1)))
    if index.high > INT_MAX:
        raise Refusal(f"kernels count in 32 bits, and an index would reach {index.high:,}")
    node = index.node(index.terms[0][0].code)
    if divisor & divisor - 1 == 0:
        whole, rest = node >> divisor.bit_length() - 1, node & divisor - 1
    else:
        whole = node.as_kind(UINT).apply(Opcode.UDiv, divisor).as_kind(INT)
        rest = node - whole * divisor
    return Index.of(whole.within(0, index.high // divisor)), Index.of(rest.within(0, divisor - 1))


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def addresses_of(points: Iterable[Point], strides: Sequence[int], offset: int = 0) -> list[Index]:
    return [combine(zip(point, strides, strict=True), offset) for point in points]


def unflatten(flat: Index, shape: Sequence[int]) -> Point:
    """The point of `shape` that is at `flat` in row-major order."""
    point = []
    for size in reversed(shape[1:]):
        flat, index = flat.divided(size)
        point.append(index)
    return (flat, *reversed(point))[: len(shape)]
