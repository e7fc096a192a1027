"""The many inputs of an LSTM, by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tosaport.errors import ModelError
from tosaport.ir import Value


class Gate(NamedTuple):
    weight: Value
    recurrent: Value
    bias: Value
    peephole: Value | None
    norm_scale: Value | None


class LstmOperands(NamedTuple):
    """With no `input` gate, that is one less the forget gate. A clip of 0 means none."""

    input: Gate | None
    forget: Gate
    candidate: Gate
    output: Gate
    projection: Value | None
    projection_bias: Value | None
    cell_clip: float
    projection_clip: float

    @classmethod
    def of(
        cls,
        inputs: Sequence[Value | None],
        norm_scales: Sequence[Value | None],
        cell_clip: float,
        projection_clip: float,
    ) -> LstmOperands:
        """`inputs` has 4 input weights, 4 recurrent ones, 3 peepholes, 4 biases, and the projection's two."""
        peepholes = [inputs[8], inputs[9], None, inputs[10]]
        columns = zip(inputs[:4], inputs[4:8], inputs[11:15], peepholes, norm_scales, strict=True)
        first, forget, candidate, output = (
            Gate(weight, recurrent, bias, *more) if weight and recurrent and bias else None
            for weight, recurrent, bias, *more in columns
        )
        if forget is None or candidate is None or output is None or (inputs[0] and first is None):
            raise ModelError("a gate lacks its weights or its bias")
        if forget.weight.rank != 2 or (inputs[15] and inputs[15].rank != 2):
            raise ModelError("its input and projection weights must be matrices")
        if forget.recurrent.rank != 2 and not forget.recurrent.dtype.is_float:
            raise ModelError("diagonal recurrent weights must be floats")
        return cls(first, forget, candidate, output, inputs[15], inputs[16], cell_clip, projection_clip)

    @property
    def gates(self) -> list[Gate]:
        return [gate for gate in (self.input, self.forget, self.candidate, self.output) if gate]

    @property
    def is_plain(self) -> bool:
        return bool(self.input) and not (self.projection or self.output.peephole or self.output.norm_scale)
