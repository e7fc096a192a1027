"""State that lasts between calls, in the few types that TOSA variables have."""

from __future__ import annotations

import numpy as np

from tosaport.errors import Refusal
from tosaport.ir import BOOL, F16, F32, I8, Array, TensorType, Value, Variable, constant
from tosaport.ir.types import unbroadcast
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import narrowed, run_time_dtype
from tosaport.tosa_builder.recipes.fixed_point import shift_left, split_bits
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale


class State:
    """Variables hold only i8, f16 or f32, so a wider integer is kept as one i8 variable for each byte.

    The top byte is signed. The others are unsigned, less 128.
    """

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self._initial: dict[str, Value] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._initial

    def declare(self, name: str, initial: Value) -> None:
        """`initial` is a constant, and gives the variable its type."""
        initial = narrowed(initial)
        self._check_type(name, initial.type)
        # A large state of zeros stays one element, since folding would not spell it out.
        stored, shape = constant(unbroadcast(_data(initial)), initial.dtype), initial.shape or (1,)
        for part_name, part in _parts(Builder(), name, stored).items():
            data = np.broadcast_to(_data(part), shape)
            self.variables[part_name] = Variable(TensorType(shape, part.dtype), data)
        self._initial[name] = initial

    def _check_type(self, name: str, found: TensorType) -> None:
        if name in self and found != (held := self._initial[name].type):
            raise Refusal(f'variable "{name}" is {held} and is set to {found}; TOSA fixes its type')

    def initial(self, name: str) -> Value:
        return self._initial[name]

    def read(self, b: Builder, name: str) -> Value:
        held = self._initial[name].type
        if name in self.variables:
            stored = b.variable_read(name, self.variables[name].type)
            return b.reshape(b.cast(stored, held.dtype), held.shape)
        names = [_byte_name(name, byte) for byte in range(held.dtype.bits // 8)]
        *low_bytes, top = (b.variable_read(part, self.variables[part].type) for part in names)
        value = centered(b, top)
        for byte in reversed(low_bytes):
            value = b.add(shift_left(b, value, 8), centered(b, byte, I8.min))
        return b.reshape(b.cast(value, held.dtype), held.shape)

    def write(self, b: Builder, name: str, value: Value) -> None:
        found = value.type.with_dtype(run_time_dtype(value.dtype))
        if name not in self:
            self.declare(name, b.full(found.shape, 0, found.dtype))
        self._check_type(name, found)
        for part_name, part in _parts(b, name, narrowed(value)).items():
            b.variable_write(part_name, part)


def _byte_name(name: str, byte: int) -> str:
    return f"{name}.byte{byte}"


def _parts(b: Builder, name: str, value: Value) -> dict[str, Value]:
    if value.size == 0:
        raise Refusal(f'variable "{name}" is empty, which a TOSA variable cannot be')
    value = b.with_rank(value, 1)
    if value.dtype in (I8, F16, F32):
        return {name: value}
    if value.dtype is BOOL or value.dtype.is_float:
        return {name: b.cast(value, I8 if value.dtype is BOOL else F32)}
    rest, parts = centered(b, value), []
    for _ in range(value.dtype.bits // 8 - 1):
        rest, low = split_bits(b, rest, 8)
        parts.append(rescale(b, low, UNIT_SCALE, I8, output_zp=I8.min))
    return {_byte_name(name, byte): part for byte, part in enumerate([*parts, b.cast(rest, I8)])}


def _data(value: Value) -> Array:
    assert value.data is not None
    return np.asarray(value.data)
