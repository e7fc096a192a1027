"""Affine expressions and maps, which say which element of an operand each loop iteration touches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Division:
    """`dividend floordiv divisor` or `dividend mod divisor`, with a positive divisor."""

    kind: Literal["floordiv", "mod"]
    dividend: AffineExpr
    divisor: int

    def evaluate(self, loops: Sequence[Any]) -> Any:
        value = self.dividend.evaluate(loops)
        return value // self.divisor if self.kind == "floordiv" else value % self.divisor

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        least, greatest = self.dividend.bounds(extents)
        if self.kind == "floordiv":
            return least // self.divisor, greatest // self.divisor
        wraps = least // self.divisor != greatest // self.divisor
        return (0, self.divisor - 1) if wraps else (least % self.divisor, greatest % self.divisor)

    def __str__(self) -> str:
        return f"(({self.dividend}) {self.kind} {self.divisor})"


@dataclass(frozen=True)
class AffineExpr:
    """`offset` plus a sum of (loop number or division) * coefficient.

    Build one from `dim` and integers with + - * // %, which keep it canonical: equal sums compare equal.
    """

    terms: tuple[tuple[int | Division, int], ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, value: AffineExpr | int) -> AffineExpr:
        return value if isinstance(value, AffineExpr) else cls((), int(value))

    @cached_property
    def loop(self) -> int | None:
        """The loop, if this is nothing but one loop's index."""
        if self.offset or len(self.terms) != 1:
            return None
        atom, coefficient = self.terms[0]
        return atom if isinstance(atom, int) and coefficient == 1 else None

    @cached_property
    def is_linear(self) -> bool:
        return all(isinstance(atom, int) for atom, _ in self.terms)

    @cached_property
    def coefficients(self) -> dict[int, int]:
        """By loop, leaving out divisions."""
        return {atom: coefficient for atom, coefficient in self.terms if isinstance(atom, int)}

    @cached_property
    def loops(self) -> frozenset[int]:
        parts = ((atom,) if isinstance(atom, int) else atom.dividend.loops for atom, _ in self.terms)
        return frozenset().union(*parts)

    @cached_property
    def _hash(self) -> int:
        return hash((self.terms, self.offset))

    def __hash__(self) -> int:
        return self._hash

    def evaluate(self, loops: Sequence[Any]) -> Any:
        """The value for these loop indices, which may be integers, arrays or other expressions."""
        total: Any = self.offset
        for atom, coefficient in self.terms:
            total = (loops[atom] if isinstance(atom, int) else atom.evaluate(loops)) * coefficient + total
        return total

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        """A least and a greatest value over loops of these extents. Exact for a linear expression."""
        least = greatest = self.offset
        for atom, coefficient in self.terms:
            ends = (0, extents[atom] - 1) if isinstance(atom, int) else atom.bounds(extents)
            least += min(end * coefficient for end in ends)
            greatest += max(end * coefficient for end in ends)
        return least, greatest

    def __add__(self, other: AffineExpr | int) -> AffineExpr:
        other = AffineExpr.of(other)
        sums = dict(self.terms)
        for atom, coefficient in other.terms:
            sums[atom] = sums.get(atom, 0) + coefficient
        terms = sorted((term for term in sums.items() if term[1]), key=_term_order)
        return AffineExpr(tuple(terms), self.offset + other.offset)

    def __mul__(self, other: AffineExpr | int) -> AffineExpr:
        """Raises ValueError unless one side is constant."""
        other = AffineExpr.of(other)
        if self.terms and other.terms:
            raise ValueError(f"({self}) * ({other}) is not affine")
        scaled, factor = (other, self.offset) if other.terms else (self, other.offset)
        terms = tuple((atom, coefficient * factor) for atom, coefficient in scaled.terms if factor)
        return AffineExpr(terms, scaled.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> AffineExpr:
        return self * -1

    def __sub__(self, other: AffineExpr | int) -> AffineExpr:
        return self + -other

    def __rsub__(self, other: int) -> AffineExpr:
        return -self + other

    def __floordiv__(self, other: AffineExpr | int) -> AffineExpr:
        return self._divided("floordiv", AffineExpr.of(other))

    def __mod__(self, other: AffineExpr | int) -> AffineExpr:
        return self._divided("mod", AffineExpr.of(other))

    def ceildiv(self, other: AffineExpr | int) -> AffineExpr:
        return (self + other - 1) // other

    def _divided(self, kind: Literal["floordiv", "mod"], divisor: AffineExpr) -> AffineExpr:
        if divisor.terms or divisor.offset < 1:
            raise ValueError(f"{kind} needs a positive constant divisor, not {divisor}")
        division = Division(kind, self, divisor.offset)
        return AffineExpr(((division, 1),)) if self.terms else AffineExpr.of(division.evaluate(()))

    def __str__(self) -> str:
        parts = [
            (f"d{atom}" if isinstance(atom, int) else str(atom)) + (f" * {factor}" if factor != 1 else "")
            for atom, factor in self.terms
        ]
        return " + ".join([*parts, str(self.offset)] if self.offset or not parts else parts)


def _term_order(term: tuple[int | Division, int]) -> tuple[int, str]:
    return (term[0], "") if isinstance(term[0], int) else (-1, str(term[0]))


@cache
def dim(loop: int) -> AffineExpr:
    return AffineExpr(((loop, 1),))


@dataclass(frozen=True)
class AffineMap:
    """From the indices of `loop_count` loops to one index per operand axis. `str` gives MLIR's text.

    A model has few distinct maps, so equal ones are shared, along with all that is worked out about them.
    """

    loop_count: int
    results: tuple[AffineExpr, ...]

    @classmethod
    def of(cls, loop_count: int, results: Iterable[AffineExpr | int]) -> AffineMap:
        return _shared_map(loop_count, tuple(results))

    @classmethod
    def projection(cls, loop_count: int, loops: Iterable[int]) -> AffineMap:
        return _shared_map(loop_count, tuple(map(dim, loops)))

    @classmethod
    def identity(cls, loop_count: int) -> AffineMap:
        return cls.projection(loop_count, range(loop_count))

    @cached_property
    def is_linear(self) -> bool:
        return all(result.is_linear for result in self.results)

    @cached_property
    def projected_loops(self) -> tuple[int, ...] | None:
        """The loop of each axis, if every axis is indexed by a bare loop of its own."""
        loops = tuple(result.loop for result in self.results if result.loop is not None)
        return loops if len(set(loops)) == len(self.results) else None

    @cached_property
    def is_identity(self) -> bool:
        return self.projected_loops == tuple(range(self.loop_count))

    @cached_property
    def loops(self) -> frozenset[int]:
        return frozenset().union(*(result.loops for result in self.results))

    @cached_property
    def _hash(self) -> int:
        return hash((self.loop_count, self.results))

    def __hash__(self) -> int:
        return self._hash

    def after(self, inner: AffineMap) -> AffineMap:
        """The map that applies `inner` and then this one."""
        return AffineMap.of(inner.loop_count, (result.evaluate(inner.results) for result in self.results))

    def __str__(self) -> str:
        loops = ", ".join(f"d{loop}" for loop in range(self.loop_count))
        return f"affine_map<({loops}) -> ({', '.join(map(str, self.results))})>"


@lru_cache(maxsize=1024)
def _shared_map(loop_count: int, results: tuple[AffineExpr | int, ...]) -> AffineMap:
    return AffineMap(loop_count, tuple(map(AffineExpr.of, results)))
