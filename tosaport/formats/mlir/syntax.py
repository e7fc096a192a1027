"""What the parser makes of a file: MLIR's own structure, the same for an op's generic and custom forms.

An attribute is a bool, a str (also a symbol or an enumerator), a tuple, a dict, or one of these classes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tosaport.ir import I64, Array, DType, Quantization, TensorType, Value

MLIR_DYNAMIC = I64.min
"""How MLIR marks an offset or size that an operand gives."""


@dataclass(frozen=True, slots=True)
class Type:
    """The type of a value. `!tosa.shape<n>` is a vector of `index` with `is_shape` set.

    A type that no stage has keeps its text in `foreign`, and `tensor` only holds its place.
    """

    tensor: TensorType
    quantization: Quantization | None = None
    is_shape: bool = False
    foreign: str = ""

    def __str__(self) -> str:
        return f"!tosa.shape<{self.tensor.size}>" if self.is_shape else self.foreign or str(self.tensor)


@dataclass(frozen=True, slots=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]


@dataclass(frozen=True, slots=True)
class Number:
    """`dtype` is None where the text gives no type."""

    value: int | float
    dtype: DType | None


@dataclass(frozen=True, slots=True, eq=False)
class Elements:
    """A constant tensor. A `dense_resource` has its name in place of the data, which comes later."""

    type: Type
    data: Array | str


@dataclass(frozen=True, slots=True)
class Opaque:
    """An attribute that has no meaning here."""

    text: str


@dataclass(frozen=True, slots=True)
class Location:
    """What matters of a location: the first name in it, and the record that our writer fuses with that."""

    name: str | None = None
    record: str | None = None


@dataclass(slots=True)
class Region:
    """One block, whose last op is its terminator if the text gives one."""

    arguments: list[Value] = field(default_factory=list)
    locations: list[Location | str | None] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


@dataclass(slots=True)
class Operation:
    """`attrs` may be shared between ops. A `location` that is a str is an alias, defined later."""

    name: str
    position: int
    operands: list[Value] = field(default_factory=list)
    result_types: tuple[Type, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    results: list[Value] = field(default_factory=list)
    location: Location | str | None = None
