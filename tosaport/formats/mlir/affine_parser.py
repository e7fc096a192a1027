"""Parses `affine_map<...>`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from tosaport.formats.mlir.scanner import WORD, Scanner
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, dim

MAX_OPERATORS = 64
"""In one result of a map, where each division nests what came before it."""

_PRODUCT = re.compile(r"\*|(?:floordiv|ceildiv|mod)\b")
_SUM = re.compile(r"[-+]")
_OPERATORS: dict[str, Callable[[AffineExpr, AffineExpr], AffineExpr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": AffineExpr.ceildiv,
    "mod": operator.mod,
}


def parse_affine_map(scanner: Scanner) -> AffineMap:
    """Symbols count as further loops, which is how `affine.apply` takes them."""
    scanner.expect("<")
    names = scanner.enclosed("()", scanner.word)
    if scanner.sees("["):
        names += scanner.enclosed("[]", scanner.word)
    scanner.expect("->")
    loops = {name: dim(loop) for loop, name in enumerate(names)}
    if len(loops) != len(names):
        raise scanner.error("the map gives two loops the same name")
    results = scanner.enclosed("()", lambda: _ExpressionParser(scanner, loops).sum())
    scanner.expect(">")
    return AffineMap(len(names), tuple(results))


class _ExpressionParser:
    def __init__(self, scanner: Scanner, loops: dict[str, AffineExpr]) -> None:
        self._scanner, self._loops = scanner, loops
        self._operators = 0

    def sum(self) -> AffineExpr:
        return self._chain(_SUM, lambda: self._chain(_PRODUCT, self._factor))

    def _chain(self, operators: re.Pattern[str], operand: Callable[[], AffineExpr]) -> AffineExpr:
        result = operand()
        while found := self._scanner.match(operators):
            self._operators += 1
            if self._operators > MAX_OPERATORS:
                raise self._scanner.error(f"an affine expression may have {MAX_OPERATORS} operators")
            right = operand()
            try:
                result = _OPERATORS[found[0]](result, right)
            except ValueError as error:
                raise self._scanner.error(str(error), found.start()) from None
        return result

    def _factor(self) -> AffineExpr:
        scanner = self._scanner
        with scanner.nested():
            if scanner.accept("-"):
                return -self._factor()
            if scanner.accept("("):
                result = self.sum()
                scanner.expect(")")
                return result
        name = scanner.match(WORD)
        if name is None:
            return AffineExpr.of(scanner.integer())
        if name[0] not in self._loops:
            raise scanner.error(f"the map has no loop named {name[0]}", name.start())
        return self._loops[name[0]]
