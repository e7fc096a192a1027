"""The TOSA op table: one entry per op, read by the verifier, the builder, the executor and every format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import UNKNOWN, Array, DType, Op, Shape, TensorType


class Operand(NamedTuple):
    """What an op takes at one operand position.

    A shape operand (`!tosa.shape`) is always constant in TOSA 1.0, so the IR holds it as a tuple in
    `Op.attrs` and not in `Op.inputs`. A `constant` operand needs the dynamic extension to vary.
    """

    rank: int | None = None
    min_rank: int = 0
    single_element: bool = False
    constant: bool = False
    is_shape: bool = False
    is_list: bool = False


TENSOR = Operand()
WITH_AXES = Operand(min_rank=1)
RANK1, RANK2, RANK3, RANK4, RANK5 = (Operand(rank=rank) for rank in range(1, 6))
CONSTANT_VECTOR = Operand(rank=1, constant=True)
CONSTANT_SCALAR = Operand(rank=1, single_element=True, constant=True)
SHAPE = Operand(is_shape=True)
TENSOR_LIST = Operand(is_list=True)


class AttrKind(Enum):
    INT = auto()
    BOOL = auto()
    I32_ARRAY = auto()  # a tuple of ints; the width is MLIR's
    I64_ARRAY = auto()
    ELEMENT = auto()  # a Python number that the first operand's element type holds exactly
    ACC_TYPE = auto()  # a DType
    ENUM = auto()  # one of `Attr.choices`
    STRING = auto()


class Attr(NamedTuple):
    """`choices` are in the specification's order, which numbers them from 1. No default means required."""

    kind: AttrKind
    default: Any = None
    length: int | None = None
    choices: tuple[str, ...] = ()


AXIS = Attr(AttrKind.INT)
FLAG = Attr(AttrKind.BOOL, default=False)
STRING = Attr(AttrKind.STRING)
ACC_TYPE = Attr(AttrKind.ACC_TYPE)
NAN_MODE = Attr(AttrKind.ENUM, "PROPAGATE", choices=("PROPAGATE", "IGNORE"))


def sizes(length: int) -> Attr:
    return Attr(AttrKind.I64_ARRAY, length=length)


def first_dtype(first: DType, *_: DType, **__: Any) -> DType:
    return first


class OpDef:
    """`operands` and `attrs` are in the specification's order, and have MLIR's names.

    `shape` takes the tensor operands' types, and the attributes and shape operands as keywords. It
    returns the result's shape, or raises VerifyError. `dtype` takes element types likewise and gives the
    usual result type; which types are legal is for validation to say. `check` holds the rules that need
    constant values or the result's type. `kernel` takes arrays and the same keywords, and `dtype` too if
    `kernel_takes_dtype`. Ops that steer execution have no shape rule or kernel: see `control.py`.
    `input_rank` takes the keywords and gives a rank that lets `shape` work on an unranked input.
    """

    def __init__(
        self,
        name: str,
        operands: Mapping[str, Operand],
        attrs: Mapping[str, Attr] | None = None,
        *,
        shape: Callable[..., Shape] | None = None,
        input_rank: Callable[..., int] | None = None,
        dtype: Callable[..., DType] = first_dtype,
        check: Callable[[Op], None] | None = None,
        kernel: Callable[..., Any] | None = None,
        kernel_takes_dtype: bool = False,
        results: int | None = 1,
        regions: tuple[str, ...] = (),
        has_effect: bool = False,
        elementwise: bool = False,
    ) -> None:
        self.name, self.operands, self.attrs = name, operands, attrs or {}
        self.shape, self.input_rank, self.dtype, self.check = shape, input_rank, dtype, check
        self.kernel, self.kernel_takes_dtype = kernel, kernel_takes_dtype
        self.results, self.regions = results, regions
        self.has_effect, self.elementwise = has_effect, elementwise

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: attr.default for name, attr in self.attrs.items() if attr.default is not None}

    @cached_property
    def keywords(self) -> frozenset[str]:
        """The keys of an op's `attrs`: its attributes and its shape operands."""
        return frozenset(self.attrs) | {name for name, operand in self.operands.items() if operand.is_shape}

    @cached_property
    def tensor_operands(self) -> list[tuple[str, Operand]]:
        return [(name, operand) for name, operand in self.operands.items() if not operand.is_shape]

    def operands_for(self, count: int) -> list[tuple[str, Operand]]:
        """The name and rule for each of an op's `count` inputs. A list takes all that remain."""
        declared = self.tensor_operands
        if declared and declared[-1][1].is_list and count >= len(declared) - 1:
            return [*declared[:-1], *[declared[-1]] * (count - len(declared) + 1)]
        if count != len(declared):
            raise VerifyError(f"takes {len(declared)} tensor operands", str(count))
        return declared

    def result_type(
        self, inputs: Sequence[TensorType], attrs: Mapping[str, Any], dtype: DType | None = None
    ) -> TensorType:
        """The type of each result, as far as the operands' shapes are known."""
        assert self.shape is not None
        operands = zip(self.operands_for(len(inputs)), inputs, strict=True)
        if not inputs:
            raise VerifyError("needs at least one input", "none")
        inputs = [
            given if operand is TENSOR else _checked_rank(name, operand, given)
            for (name, operand), given in operands
        ]
        dtype = dtype or self.dtype(*[given.dtype for given in inputs], **attrs)
        if not all(given.ranked for given in inputs):
            rank = self._implied_rank(inputs, attrs)
            if rank is None:
                return TensorType((), dtype, ranked=False)
            inputs = [given if given.ranked else given.with_shape([UNKNOWN] * rank) for given in inputs]
        return TensorType(self.shape(*inputs, **attrs), dtype)

    def _implied_rank(self, inputs: Sequence[TensorType], attrs: Mapping[str, Any]) -> int | None:
        """The rank that the unranked operands must have. Those of no fixed rank all share one."""
        if self.input_rank is not None:
            return self.input_rank(**attrs)
        operands = zip(self.operands_for(len(inputs)), inputs, strict=True)
        return next((given.rank for (_, rule), given in operands if given.ranked and rule.rank is None), None)

    def bound(self, attrs: Mapping[str, Any], dtype: DType) -> Callable[..., Any]:
        """The kernel as a function of arrays alone. It may give a wider type than `dtype`, or a scalar."""
        assert self.kernel is not None
        keywords = {**attrs, "dtype": dtype} if self.kernel_takes_dtype else attrs
        return partial(self.kernel, **keywords) if keywords else self.kernel

    def evaluate(self, arrays: Sequence[Array], attrs: Mapping[str, Any], dtype: DType) -> list[Array]:
        result = self.bound(attrs, dtype)(*arrays)
        return [np.asarray(array, dtype.numpy) for array in (result if self.results != 1 else [result])]


def _checked_rank(name: str, operand: Operand, given: TensorType) -> TensorType:
    if not given.ranked:
        return given if operand.rank is None else given.with_shape([UNKNOWN] * operand.rank)
    rank = len(given.shape)
    if operand.rank is not None and rank != operand.rank:
        raise VerifyError(f"{name} must have rank {operand.rank}", str(given))
    if rank < operand.min_rank:
        raise VerifyError(f"{name} must have at least rank {operand.min_rank}", str(given))
    if operand.single_element and given.shape[0] not in (1, UNKNOWN):
        raise VerifyError(f"{name} must have one element", str(given))
    return given


OPS: dict[str, OpDef] = {}

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def tosa_op(
    name: str, operands: Mapping[str, Operand], attrs: Mapping[str, Attr] | None = None, **fields: Any
) -> Callable[[_Kernel], _Kernel]:
    """Enters an op in the table, with the decorated function as its kernel. `fields` are `OpDef`'s."""

    def enter(kernel: _Kernel) -> _Kernel:
        OPS[name] = OpDef(name, operands, attrs, kernel=kernel, **fields)
        return kernel

    return enter
