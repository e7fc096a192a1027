"""A SPIR-V graph, with what its container must hold beside the binary."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tosaport.ir import Array, TensorType


@dataclass(frozen=True)
class Binding:
    """An input or output as the host binds it. `type` is unsigned where only a RESCALE sees it, as that."""

    name: str
    type: TensorType
    number: int
    descriptor_set: int = 0

    @property
    def slot(self) -> tuple[int, int]:
        return self.descriptor_set, self.number


@dataclass(frozen=True, eq=False)
class SpirvGraph:
    """`constants` holds the data of each OpGraphConstantARM, by its number."""

    binary: bytes
    entry_point: str
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    constants: Mapping[int, Array]
