"""Builds a `linalg.generic` from arithmetic on terms, folding whatever is known at conversion."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tosaport.ir import BOOL, I32, INDEX, Array, DType, Graph, Op, Shape, Value, constant
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.ir.types import unbroadcast
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, dim
from tosaport.lowering.linalg.scalars import scalar, scalar_function, scalar_type
from tosaport.lowering.linalg.structured import cast_name
from tosaport.lowering.linalg.undefined import NO_OVERFLOW, check_for

Operand: TypeAlias = "Term | int | float"

_KEEPS_LEFT_WITH_ZERO = {"arith.addi", "arith.subi", "arith.ori", "arith.shli", "arith.shrsi", "arith.shrui"}


@dataclass(frozen=True, eq=False)
class Term:
    """One number per iteration: a `value` of the body, or `known` numbers with an axis for each loop.

    So one formula serves whether, say, a shift is a single constant, one per channel, or an input.
    Operators and `to` treat integers as signed.
    """

    body: Body
    dtype: DType
    value: Value | None = None
    known: Array | None = None

    def is_always(self, number: int) -> bool:
        return self.known is not None and bool((self.known == number).all())

    def op(self, name: str, *others: Operand, wraps: bool = True) -> Term:
        """Unless it `wraps`, a signed result that does not fit is undefined, and the executors report it."""
        return self.body.apply(
            name, self, *map(self.like, others), dtype=None, **({} if wraps else NO_OVERFLOW)
        )

    def like(self, other: Operand) -> Term:
        return other if isinstance(other, Term) else self.body.constant(other, self.dtype)

    def to(self, dtype: DType, unsigned: bool = False) -> Term:
        if dtype is self.dtype:
            return self
        return self.body.apply(cast_name(self.dtype, dtype, unsigned), self, dtype=dtype)

    def narrowed(self, dtype: DType, wraps: bool) -> Term:
        return self.to(dtype) if wraps else self.body.apply("arith.trunci", self, dtype=dtype, **NO_OVERFLOW)

    def compare(self, predicate: str, other: Operand) -> Term:
        name = "arith.cmpf" if self.dtype.is_float else "arith.cmpi"
        return self.body.apply(name, self, self.like(other), dtype=BOOL, predicate=predicate)

    def select(self, on_true: Term, on_false: Operand) -> Term:
        if self.is_always(1) or self.is_always(0):
            return on_true if self.is_always(1) else on_true.like(on_false)
        return self.body.apply("arith.select", self, on_true, on_true.like(on_false))

    def clamp(self, low: int, high: int) -> Term:
        raised = self.op("arith.maxsi", low) if low > self.dtype.min else self
        return raised.op("arith.minsi", high) if high < self.dtype.max else raised

    def _arithmetic(self, stem: str, other: Operand) -> Term:
        return self.op(f"arith.{stem}{'f' if self.dtype.is_float else 'i'}", other)

    def __add__(self, other: Operand) -> Term:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.op("arith.divf", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __and__(self, other: Operand) -> Term:
        return self.op("arith.andi", other)

    def __or__(self, other: Operand) -> Term:
        return self.op("arith.ori", other)

    def __lshift__(self, other: Operand) -> Term:
        return self.op("arith.shli", other)

    def __rshift__(self, other: Operand) -> Term:
        return self.op("arith.shrsi", other)


class Body:
    """The body of a generic whose loops have the extents `shape`."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.loops = [dim(loop) for loop in range(len(shape))]
        self.ops: list[Op] = []
        self._arguments: dict[tuple[Value, AffineMap], Value] = {}
        self._known_values: dict[Term, Value] = {}

    def constant(self, numbers: ArrayLike, dtype: DType) -> Term:
        """`numbers` broadcast against the loops, as in numpy."""
        array = unbroadcast(np.asarray(numbers, dtype.numpy))
        bits = array.view(f"u{array.itemsize}")
        if array.size > 1 and bits.flat[0] == bits.flat[-1] and bits.min() == bits.max():
            array = np.asarray(array.flat[0])
        return Term(self, dtype, known=array.reshape((1,) * (len(self.shape) - array.ndim) + array.shape))

    def read(self, tensor: Value) -> Term:
        """`tensor` broadcast against the loops, as in numpy."""
        if tensor.data is not None:
            return self.constant(tensor.data, tensor.dtype)
        loops = range(len(self.shape) - tensor.rank, len(self.shape))
        sizes = zip(loops, tensor.shape, strict=True)
        return self.read_at(tensor, [dim(loop) if size == self.shape[loop] else 0 for loop, size in sizes])

    def read_at(self, tensor: Value, indices: Iterable[AffineExpr | int]) -> Term:
        key = tensor, AffineMap.of(len(self.shape), indices)
        return Term(self, tensor.dtype, self._arguments.setdefault(key, Value(scalar_type(tensor.dtype))))

    def accumulator(self, dtype: DType) -> Term:
        """The result so far, to hand to `finish`."""
        return Term(self, dtype, Value(scalar_type(dtype)))

    def index(self, loop: int) -> Term:
        return self._append(Op("linalg.index", [], [Value(scalar_type(INDEX))], {"dim": loop}))

    def extract(self, tensor: Value, *indices: Term) -> Term:
        operands = [tensor, *(self.value(index.to(INDEX)) for index in indices)]
        return self._append(Op("tensor.extract", operands, [Value(scalar_type(tensor.dtype))]))

    def apply(self, name: str, *terms: Term, dtype: DType | None = None, **attrs: str) -> Term:
        result = Value(scalar_type(dtype or terms[-1].dtype))
        if (numbers := _folded(name, terms, result, attrs)) is not None:
            return self.constant(numbers, result.dtype)
        if name in _KEEPS_LEFT_WITH_ZERO and terms[1].is_always(0):
            return terms[0]
        if name == "arith.muli" and terms[1].is_always(1):
            return terms[0]
        return self._append(Op(name, [self.value(term) for term in terms], [result], attrs))

    def finish(self, result: Term, init: Value, so_far: Term | None = None, reduced: Shape = ()) -> Op:
        """The generic that computes `result` into `init`, which has an axis for each loop not `reduced`."""
        region = Graph([], self.ops, [self.value(result)])
        remove_dead_ops(region)
        used = {*region.outputs, *(value for op in region.ops for value in op.inputs)}
        # A pool reads nothing of its window, which is there to give the loops their extents.
        operands = {key: argument for key, argument in self._arguments.items() if reduced or argument in used}
        region.inputs = [*operands.values(), self.value(so_far or self.accumulator(init.dtype))]
        loops = range(len(self.shape))
        kept = AffineMap.projection(len(loops), (loop for loop in loops if loop not in reduced))
        attrs = {
            "indexing_maps": (*(indexing for _, indexing in operands), kept),
            "iterator_types": tuple("reduction" if loop in reduced else "parallel" for loop in loops),
        }
        inputs = [*(tensor for tensor, _ in operands), init]
        return Op("linalg.generic", inputs, [Value(init.type)], attrs, (region,))

    def _append(self, op: Op) -> Term:
        self.ops.append(op)
        return Term(self, op.output.dtype, op.output)

    def value(self, term: Term) -> Value:
        if term.known is None:
            assert term.value is not None
            return term.value
        if term not in self._known_values:
            self._known_values[term] = self.value(self._stored(term.known, term.dtype))
        return self._known_values[term]

    def _stored(self, numbers: Array, dtype: DType) -> Term:
        """Known numbers as a scalar constant, or else as an operand."""
        loops = [dim(loop) for loop, size in enumerate(numbers.shape) if size != 1]
        if not loops:
            return Term(self, dtype, scalar(numbers, dtype))
        # A back end without 64-bit integers needs to see that these are single words.
        fits_a_word = (
            dtype.is_integer and dtype.bits > 32 and I32.min <= numbers.min() <= numbers.max() <= I32.max
        )
        return self.read_at(constant(numbers.squeeze(), I32 if fits_a_word else dtype), loops).to(dtype)


def _folded(name: str, terms: Sequence[Term], result: Value, attrs: dict[str, str]) -> Array | None:
    """None if a term is not known, if the result would outgrow them all, or if a run must report it."""
    known = [term.known for term in terms if term.known is not None]
    if len(known) < len(terms) or np.broadcast(*known).size > max(array.size for array in known):
        return None
    check = check_for(Op(name, [Value(scalar_type(term.dtype)) for term in terms], [result], attrs))
    with np.errstate(all="ignore"):
        numbers = scalar_function(name, terms[-1].dtype, result.dtype, attrs.get("predicate", ""))(*known)
        return None if check and check(numbers, *known) else np.asarray(numbers)
