"""Recognizes what a generic computes from its body and its maps, or says why it cannot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from tosaport.ir import Op, Shape, Value
from tosaport.ir.rewrite import Declined
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.named import NAMED_OPS, Combiner, NamedOp
from tosaport.lowering.linalg.scalars import SCALAR_OPS
from tosaport.lowering.linalg.structured import Generic, arithmetic_name

_ROLES = ("input", "filter", "input_zp", "filter_zp")


@dataclass(frozen=True)
class BodyMatch:
    """One of `NamedOp`'s bodies. `casts` has, for each input, the ops that bring it to the result's type."""

    combiner: Combiner
    casts: tuple[tuple[Op, ...], ...]

    @property
    def quantized(self) -> bool:
        return len(self.casts) == len(_ROLES)


@dataclass(frozen=True)
class NamedMatch:
    op: NamedOp
    body: BodyMatch
    strides: Shape
    dilations: Shape


class _Mismatch(Exception):
    """Carries the reason out of a nested match."""


class _BodyMatcher:
    def __init__(self, generic: Generic) -> None:
        self.body = generic.body
        *self.arguments, self.out = self.body.inputs
        self.unvisited = dict.fromkeys(self.body.ops)
        self.own_ops = set(self.body.ops)
        self.casts: list[tuple[Op, ...]] = [()] * len(self.arguments)

    def match(self) -> BodyMatch:
        combiner, term = self._accumulation(self.body.outputs[0])
        product = arithmetic_name("product", self.out.dtype)
        if combiner == "sum" and (len(self.arguments) > 2 or term.produced_by(product)):
            combiner = "product"
            left, right = map(self._factor, self._operands(term, product, "what is added to out"))
            if left == right:
                raise _Mismatch(f"the body multiplies {_ROLES[left]} by itself")
        elif len(self.arguments) > 2 or self._argument(term, "what is combined with out") != 0:
            raise _Mismatch("a pool takes an input and a window, and combines out with the input")
        if self.unvisited:
            raise _Mismatch(f"the body has an extra op, {next(iter(self.unvisited)).name}")
        return BodyMatch(combiner, tuple(self.casts))

    def _describe(self, value: Value) -> str:
        if value in self.body.inputs:
            return "out" if value is self.out else _ROLES[self.arguments.index(value)]
        if value.producer is not None and value.producer in self.own_ops:
            return f"the result of an extra op, {value.producer.name}"
        return "a value from outside the body"

    def _operands(self, value: Value, name: str, role: str) -> list[Value]:
        op = value.produced_by(name)
        if op is None or op not in self.own_ops:
            raise _Mismatch(f"{role} must be the result of {name}, and is {self._describe(value)}")
        self.unvisited.pop(op, None)
        return op.inputs

    def _accumulation(self, result: Value) -> tuple[Combiner, Value]:
        for combiner in get_args(Combiner)[1:]:
            name = arithmetic_name(combiner, self.out.dtype)
            if result.produced_by(name):
                left, right = self._operands(result, name, "the yielded value")
                if self.out not in (left, right):
                    found = f"{self._describe(left)} and {self._describe(right)}"
                    raise _Mismatch(f"the last op, {name}, must take out, and takes {found}")
                return combiner, right if left is self.out else left
        raise _Mismatch(f"the body must yield a sum, maximum or minimum, and yields {self._describe(result)}")

    def _argument(self, value: Value, role: str) -> int:
        """The position of the block argument that `value` is a cast of."""
        casts: list[Op] = []
        while (op := value.producer) and op in self.own_ops and _is_conversion(op):
            self.unvisited.pop(op, None)
            casts.append(op)
            value = op.inputs[0]
        if value not in self.arguments:
            raise _Mismatch(f"{role} must be one of the inputs, and is {self._describe(value)}")
        position = self.arguments.index(value)
        self.casts[position] = tuple(reversed(casts))
        return position

    def _factor(self, value: Value) -> int:
        """0 for the input and 1 for the filter, less its zero point if there are any."""
        if len(self.arguments) == 2:
            return self._argument(value, "each factor")
        difference = self._operands(value, arithmetic_name("difference", self.out.dtype), "each factor")
        operand, zero_point = (self._argument(side, "each side of a difference") for side in difference)
        if zero_point != operand + 2:
            found = f"{_ROLES[operand]} - {_ROLES[zero_point]}"
            raise _Mismatch(f"the factors must be input - input_zp and filter - filter_zp; one is {found}")
        return operand


def _is_conversion(op: Op) -> bool:
    return op.name in SCALAR_OPS and SCALAR_OPS[op.name].is_cast


def match_body(generic: Generic) -> BodyMatch | Declined:
    """Whether the body is a (quantized) product or a pool's, whatever the maps of input and filter."""
    if len(generic.inits) != 1 or len(generic.inputs) not in (2, 4):
        counts = f"{len(generic.inputs)} inputs and {len(generic.inits)} results"
        return Declined(f"a named op has 2 or 4 inputs and 1 result, and this has {counts}")
    if any(indexing.results for indexing in generic.maps[2:-1]):
        return Declined("the zero points must be scalars, with the map () for their index")
    try:
        return _BodyMatcher(generic).match()
    except _Mismatch as mismatch:
        return Declined(str(mismatch))


def match_named(generic: Generic) -> NamedMatch | Declined:
    """The entry of `NAMED_OPS` that `generic` is, in any order of its loops."""
    body = match_body(generic)
    if isinstance(body, Declined):
        return body
    ranks = tuple(len(generic.maps[position].results) for position in (0, 1, -1))
    nearest: tuple[int, str] | None = None
    for named in NAMED_OPS.values():
        is_candidate = (named.combiner, named.quantized) == (body.combiner, body.quantized)
        if not is_candidate or (len(named.input), len(named.filter), len(named.out)) != ranks:
            continue
        strides, dilations, faults = _compare_maps(named, generic)
        if not faults:
            return NamedMatch(named, body, strides, dilations)
        if nearest is None or len(faults) < nearest[0]:
            nearest = len(faults), f"it is nearest to {named.name}, but {faults[0]}"
    kind = f"{'quantized ' if body.quantized else ''}{body.combiner}"
    return Declined(nearest[1] if nearest else f"no named {kind} has operands of ranks {ranks}")


def _compare_maps(named: NamedOp, generic: Generic) -> tuple[Shape, Shape, list[str]]:
    """The strides and dilations that `generic` has if it is `named`, and each way in which it is not."""
    input_map, filter_map, *_, out_map = generic.maps
    loop_of: dict[str, int | None] = {}
    for letters, indexing in ((named.out, out_map), (named.filter, filter_map)):
        for letter, result in zip(letters, indexing.results, strict=True):
            loop_of.setdefault(letter, result.loop)
    order = [loop for letter in named.loops if (loop := loop_of[letter]) is not None]
    if len(order) != len(named.loops) or sorted(order) != list(range(len(generic.iterators))):
        fault = f"its filter and output maps, {filter_map} and {out_map}, use the loops differently"
        return (), (), [fault] * len(named.loops)
    windows = [
        result for letter, result in zip(named.input, input_map.results, strict=True) if letter.isupper()
    ]
    strides, dilations = (
        tuple(
            max(result.coefficients.get(order[loops[part]], 1), 1) if named.has_strides else 1
            for result, loops in zip(windows, named.windows, strict=True)
        )
        for part in (0, 1)
    )
    renumbering = AffineMap.projection(len(order), order)
    faults = [
        f"axis {axis} of the {role}'s map is {found}, not {wanted}"
        for role, given, own in zip(_ROLES, generic.maps[:2], named.maps(strides, dilations), strict=False)
        for axis, (found, wanted) in enumerate(
            zip(given.results, own.after(renumbering).results, strict=True)
        )
        if found != wanted
    ]
    kinds = zip(order, named.iterators, strict=True)
    faults += [f"loop d{loop} is not {kind}" for loop, kind in kinds if generic.iterators[loop] != kind]
    return strides, dilations, faults
