"""A kernel's code as a graph of 32-bit expressions.

Equal expressions are one node, which is what shares loads within a register tile. Each node sits in the
outermost loop that has its operands, and knows its range, which removes checks that cannot fail.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from tosaport.lowering.spirv.opcodes import Glsl, Opcode
from tosaport.lowering.spirv.scalar.ranges import ANY_BOOL, ANY_INT, GLSL_RULES, RULES, Range, wrapped


class Kind(Enum):
    INT = auto()
    UINT = auto()
    FLOAT = auto()
    BOOL = auto()

    __hash__ = object.__hash__  # Enum's own is slow, and this is in the key of every node


class Vector(NamedTuple):
    element: Kind
    length: int


class Pair(NamedTuple):
    element: Kind


Type: TypeAlias = Kind | Vector | Pair
Operand: TypeAlias = "Node | int | float"

INT, UINT, FLOAT, BOOL = Kind.INT, Kind.UINT, Kind.FLOAT, Kind.BOOL

# Nodes that are not one instruction. Their `literal` is a BuiltIn, a binding, and nothing.
BUILT_IN, LOAD, LOOP_RESULT = -1, -2, -3

_CONSTANT = int(Opcode.Constant)

MAY_FUSE = 1
"""The `literal` of float arithmetic that the driver may merge with its neighbours, as into an FMA."""


@dataclass(eq=False)
class Scope:
    """The kernel's top level, or a loop, whose `counter` runs up to `trips`. With the loops around it,
    it runs `repeats` times."""

    depth: int
    trips: int = 1
    repeats: int = 1
    items: list[Node | Scope] = field(default_factory=list)
    counter: Node | None = None
    carried: list[Node] = field(default_factory=list)


class Node:
    """`literal` is a constant's bits, a component's index or a GLSL instruction. A loop-carried node (Phi)
    has its first and its next value as `args`. `low` and `high` bound an INT or a BOOL."""

    __slots__ = ("args", "code", "high", "is_constant", "literal", "low", "opcode", "scope", "serial", "type")

    def __init__(
        self,
        code: Code,
        opcode: int,
        type: Type,
        args: tuple[Node, ...],
        literal: int,
        scope: Scope,
        bounds: Range,
    ) -> None:
        self.code, self.opcode, self.type, self.args = code, opcode, type, args
        self.literal, self.scope, (self.low, self.high) = literal, scope, bounds
        self.is_constant = opcode == _CONSTANT
        self.serial = code.size = code.size + 1

    def within(self, low: int, high: int) -> Node:
        """Records a range that the caller can prove."""
        self.low, self.high = max(self.low, low), min(self.high, high)
        return self

    def like(self, other: Operand) -> Node:
        return other if isinstance(other, Node) else self.code.constant(other, self.type)

    def apply(self, opcode: int, *others: Operand, type: Type | None = None, literal: int = 0) -> Node:
        return self.code.make(opcode, type or self.type, (self, *map(self.like, others)), literal)

    def glsl(self, instruction: Glsl, *others: Operand) -> Node:
        return self.apply(Opcode.ExtInst, *others, literal=instruction)

    def __add__(self, other: Operand) -> Node:
        if self.type is FLOAT:
            return self.apply(Opcode.FAdd, other)
        a, b = _constant_last(self, other)
        if b.is_constant and a.opcode == Opcode.IAdd and a.args[1].is_constant:
            return a.args[0] + (a.args[1].low + b.low)
        return a if b.low == b.high == 0 else a.code.make(Opcode.IAdd, a.type, (a, b))

    def __sub__(self, other: Operand) -> Node:
        other = self.like(other)
        if self.type is FLOAT:
            return self.apply(Opcode.FSub, other)
        return self + -other.low if other.is_constant else self.apply(Opcode.ISub, other)

    def __rsub__(self, other: Operand) -> Node:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Node:
        if self.type is FLOAT:
            return self.apply(Opcode.FMul, other)
        a, b = _constant_last(self, other)
        return a if b.low == b.high == 1 else a.code.make(Opcode.IMul, a.type, (a, b))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Node:
        return self.apply(Opcode.FDiv, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return self.like(other) / self

    def __neg__(self) -> Node:
        return self.apply(Opcode.FNegate) if self.type is FLOAT else 0 - self

    def __and__(self, other: Operand) -> Node:
        a, b = _constant_last(self, other)
        is_mask = b.is_constant and b.low & b.low + 1 == 0
        if is_mask and (b.low == -1 or (a.low >= 0 and a.high <= b.low)):
            return a
        if is_mask and a.opcode == Opcode.BitFieldSExtract and a.args[2].low == b.low.bit_length():
            return a.code.make(Opcode.BitFieldUExtract, INT, a.args)
        return a.apply(Opcode.LogicalAnd if a.type is BOOL else Opcode.BitwiseAnd, b)

    def __or__(self, other: Operand) -> Node:
        a, b = _constant_last(self, other)
        return (
            a
            if b.low == b.high == 0
            else a.apply(Opcode.LogicalOr if a.type is BOOL else Opcode.BitwiseOr, b)
        )

    def __xor__(self, other: Operand) -> Node:
        a, b = _constant_last(self, other)
        if b.low == b.high == 0:
            return a
        return a.apply(Opcode.LogicalNotEqual if a.type is BOOL else Opcode.BitwiseXor, b)

    def __invert__(self) -> Node:
        return self.apply(Opcode.LogicalNot) if self.type is BOOL else self ^ -1

    def __lshift__(self, count: Operand) -> Node:
        return self._shifted(Opcode.ShiftLeftLogical, self.like(count))

    def __rshift__(self, count: Operand) -> Node:
        return self._shifted(Opcode.ShiftRightArithmetic, self.like(count))

    def shifted_in_zeros(self, count: Operand) -> Node:
        return self._shifted(Opcode.ShiftRightLogical, self.like(count))

    def _shifted(self, opcode: int, count: Node) -> Node:
        if count.low == count.high == 0 or self.low == self.high == 0:
            return self
        is_defined = count.low >= 0 and count.high < 32
        return self.code.make(opcode, self.type, (self, count if is_defined else count & 31))

    def __lt__(self, other: Operand) -> Node:
        return self.apply(Opcode.FOrdLessThan if self.type is FLOAT else Opcode.SLessThan, other, type=BOOL)

    def __le__(self, other: Operand) -> Node:
        opcode = Opcode.FOrdLessThanEqual if self.type is FLOAT else Opcode.SLessThanEqual
        return self.apply(opcode, other, type=BOOL)

    def __gt__(self, other: Operand) -> Node:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Node:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Node:
        return self.apply(Opcode.FOrdEqual if self.type is FLOAT else Opcode.IEqual, other, type=BOOL)

    def below(self, other: Operand) -> Node:
        """Less than, as unsigned numbers."""
        return self.apply(Opcode.ULessThan, other, type=BOOL)

    def select(self, if_true: Operand, if_false: Operand) -> Node:
        """Of a BOOL. Two bare numbers are INTs."""
        model = if_true if isinstance(if_true, Node) else if_false
        model = model if isinstance(model, Node) else self.code.constant(0)
        a, b = model.like(if_true), model.like(if_false)
        if self.is_constant or a is b:
            return a if self.low else b
        if self.opcode == Opcode.LogicalNot:
            return self.args[0].select(b, a)
        return self.code.make(Opcode.Select, a.type, (self, a, b))

    def minimum(self, other: Operand) -> Node:
        """Of INTs, as is `maximum`."""
        b = self.like(other)
        return self if self.high <= b.low else b if b.high <= self.low else self.glsl(Glsl.SMin, b)

    def maximum(self, other: Operand) -> Node:
        b = self.like(other)
        return self if self.low >= b.high else b if b.low >= self.high else self.glsl(Glsl.SMax, b)

    def clamped(self, low: int, high: int) -> Node:
        return self.maximum(low).minimum(high)

    def as_kind(self, kind: Kind) -> Node:
        """The same bits as another kind of word."""
        if self.type is kind:
            return self
        if self.is_constant:
            return self.code.word(self.literal, kind)
        return (
            self.args[0].as_kind(kind)
            if self.opcode == Opcode.Bitcast
            else self.apply(Opcode.Bitcast, type=kind)
        )

    def field(self, offset: Operand, count: int) -> Node:
        """`count` bits, sign-extended."""
        offset = self.like(offset)
        if self.is_constant and offset.is_constant:
            return self << 32 - offset.low - count >> 32 - count
        return self.apply(Opcode.BitFieldSExtract, offset, count)

    def component(self, index: int) -> Node:
        assert not isinstance(self.type, Kind)
        return self.apply(Opcode.CompositeExtract, type=self.type.element, literal=index)


Step: TypeAlias = Callable[[Node, list[Node]], Sequence[Node]]
"""A loop's body: from the counter and the values so far to the next values."""


def _constant_last(a: Node, other: Operand) -> tuple[Node, Node]:
    b = other if isinstance(other, Node) else a.code.constant(other, a.type)
    return (b, a) if a.is_constant else (a, b)


class Store(NamedTuple):
    """`opcode` is Store or an atomic one. `address` counts elements of `value`'s type."""

    opcode: int
    binding: int
    address: Node
    value: Node


class Code:
    """Invocations for which `guard` is false do nothing. The others compute, and then do the `stores`,
    which are listed by their condition."""

    def __init__(self) -> None:
        self.top = Scope(0)
        self.size = 0
        self.guard: Node | None = None
        self.stores: dict[Node | None, list[Store]] = {}
        self.innermost = self.top
        self._nodes: dict[tuple[object, ...], Node] = {}

    def word(self, bits: int, kind: Type) -> Node:
        key = (kind, bits)
        if key not in self._nodes:
            bounds = (wrapped(bits),) * 2 if kind is INT or kind is BOOL else ANY_INT
            self._nodes[key] = Node(self, Opcode.Constant, kind, (), bits, self.top, bounds)
        return self._nodes[key]

    def constant(self, number: float, kind: Type = INT) -> Node:
        if kind is FLOAT:
            return self.word(int.from_bytes(struct.pack("<f", number), "little"), kind)
        return self._nodes.get((kind, number)) or self.word(int(number) & 0xFFFFFFFF, kind)

    def make(self, opcode: int, type: Type, args: tuple[Node, ...], literal: int = 0) -> Node:
        key = (opcode, type, args, literal)
        if node := self._nodes.get(key):
            return node
        bounds = ANY_BOOL if type is BOOL else ANY_INT
        if (type is INT or type is BOOL) and (rule := RULES.get(opcode) or GLSL_RULES.get((opcode, literal))):
            bounds = rule(*args)
            if bounds[0] == bounds[1]:
                return self.constant(bounds[0], type)
        scope = self.top
        for arg in args:
            if arg.scope.depth > scope.depth:
                scope = arg.scope
        node = self._nodes[key] = Node(self, opcode, type, args, literal, scope, bounds)
        scope.items.append(node)
        return node

    def loop(self, trips: int, initial: Sequence[Node], step: Step) -> list[Node]:
        """The values after `trips` applications of `step`."""
        if trips == 1:
            return list(step(self.constant(0), list(initial)))
        outer = self.innermost
        scope = self.innermost = Scope(outer.depth + 1, trips, outer.repeats * trips)
        scope.counter = Node(self, Opcode.Phi, INT, (), 0, scope, (0, trips - 1))
        scope.carried = [self._unknown(Opcode.Phi, (first,), scope) for first in initial]
        for carried, following in zip(scope.carried, step(scope.counter, list(scope.carried)), strict=True):
            carried.args += (following,)
        self.innermost = outer
        results = [self._unknown(LOOP_RESULT, (carried,), outer) for carried in scope.carried]
        outer.items += [scope, *results]
        return results

    def _unknown(self, opcode: int, args: tuple[Node], scope: Scope) -> Node:
        return Node(self, opcode, args[0].type, args, 0, scope, ANY_BOOL if args[0].type is BOOL else ANY_INT)


def reachable(roots: Sequence[Node]) -> set[Node]:
    found, pending = set(roots), list(roots)
    while pending:
        for arg in pending.pop().args:
            if arg not in found:
                found.add(arg)
                pending.append(arg)
    return found
