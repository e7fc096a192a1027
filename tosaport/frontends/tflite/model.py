"""A .tflite file as plain records. Weights stay views of the file's bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tosaport.errors import ModelError
from tosaport.ir import Array, Quantization, Shape

if TYPE_CHECKING:
    from tosaport.frontends.tflite.sparsity import Sparsity

_Item = TypeVar("_Item")


@dataclass(eq=False, slots=True)
class Tensor:
    """`name` is unique in its subgraph, and `type` is the schema's name in lower case, such as "int8".

    `data` has a constant's raw bytes. `unsupported` says why the tensor cannot be read, if it cannot.
    """

    index: int
    name: str
    type: str
    shape: Shape
    dynamic_axes: Shape = ()
    quantization: Quantization | None = None
    is_variable: bool = False
    data: Array | None = None
    sparsity: Sparsity | None = None
    blocks: Blocks | None = None
    unsupported: str = ""


class Blocks(NamedTuple):
    """A matrix has one of `scales` for every `size` elements along each row, and no zero point."""

    scales: Tensor
    size: int


@dataclass(eq=False, slots=True)
class Operator:
    """`type` is a builtin's name, or a custom op's. An omitted input is None.

    `options` has the fields of the options table in snake case, and `set_options` names those that
    differ from the schema's defaults.
    """

    index: int
    type: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: tuple[Tensor, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    set_options: tuple[str, ...] = ()
    is_custom: bool = False
    custom_options: Array | None = None
    unsupported: str = ""

    @property
    def name(self) -> str:
        """Operators have no names, so each goes by its first output's."""
        return self.outputs[0].name if self.outputs else f"{self.type}#{self.index}"


class Subgraph(NamedTuple):
    number: int
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


class Signature(NamedTuple):
    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


class TfliteModel(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    unsupported: str

    def subgraph(self, number: int) -> Subgraph:
        return item_at(self.subgraphs, number, "subgraph")


def item_at(items: list[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise ModelError(f"the TFLite file is damaged: it refers to {kind} {index} of {len(items)}")
    return items[index]
