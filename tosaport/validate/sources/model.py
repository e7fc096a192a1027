"""What the formats have in common."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array, Quantization, Shape

Tensors: TypeAlias = Mapping[str, Array]


@dataclass(eq=False, repr=False)
class Node:
    """An absent optional input is "". `captures` are what its subgraphs read from outside.

    `rounds` marks a node that turns a real value into a quantized one by float arithmetic, and
    `hides_floats` one that computes with floats which no tensor shows.
    """

    index: int
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    captures: tuple[str, ...] = ()
    has_effect: bool = False
    rounds: bool = False
    hides_floats: bool = False

    @cached_property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.captures) if name]


class Parameter(NamedTuple):
    """A weight or bias as the file stores it."""

    name: str
    stored: Array
    quantization: Quantization | None

    @property
    def real(self) -> Array:
        return self.quantization.dequantize(self.stored) if self.quantization else self.stored


class Weighted(NamedTuple):
    """A convolution or a dense layer. `input` and `output` are the quantized tensors, if it has them."""

    node: Node
    input: str
    output: str
    weight: Parameter
    bias: Parameter | None
    channel_axis: int


class Cut(NamedTuple):
    """The part of a model between `inputs` and `outputs`. The arrays give types and shapes.

    An `overridden` tensor is computed and reported, but its readers get the value given to `run`. `edit` may
    change the format's own graph before it is run.
    """

    inputs: Tensors
    outputs: Sequence[str]
    overridden: Tensors = MappingProxyType({})
    edit: Callable[[Any], None] | None = None


class Runtime(Protocol):
    """`is_exact` is false for kernels that do not define the model's integer results."""

    name: str
    is_exact: bool

    def run(
        self, inputs: Tensors, overrides: Tensors | None = None, meanwhile: Callable[[], object] | None = None
    ) -> dict[str, Array]:
        """Every tensor that depends on the inputs, and the outputs, by name. Raises RuntimeRefusal.

        A runtime in another process calls `meanwhile` before it waits for that.
        """

    def reset(self) -> None: ...


class RuntimeRefusal(ModelError):
    """A source runtime cannot load the model, or run it on the data."""


class SourceModel(ABC):
    """`nodes` are in execution order. `channel_axis` is that of a feature map."""

    format: str
    channel_axis: int
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    is_stateful = False

    @abstractmethod
    def constant(self, name: str) -> Array | None: ...

    @abstractmethod
    def quantization(self, name: str) -> Quantization | None:
        """How a tensor's integers stand for real values, where the file fixes that."""

    @abstractmethod
    def dtype(self, name: str) -> np.dtype[Any] | None:
        """A tensor's element type, where the file gives it."""

    @abstractmethod
    def shape(self, name: str) -> Shape | None:
        """A tensor's shape, where the file fixes it."""

    @abstractmethod
    def references(self) -> Sequence[Callable[[Cut], Runtime]]:
        """The runtime that defines this model's results, then those to try if it refuses."""

    def kernel_sets(self) -> Sequence[Callable[[Cut], Runtime]]:
        """The other ways in which the source's own runtime is used."""
        return ()

    def extract(self, inputs: Tensors, outputs: Sequence[str]) -> bytes:
        """A model file of the nodes between `inputs` and `outputs`."""
        raise ModelError("only an ONNX or TFLite model can be cut")

    def is_quantized(self, name: str) -> bool:
        return self.quantization(name) is not None

    def weighted(self, node: Node) -> Weighted | None:
        return None

    def unrounded(self, name: str, tensors: Tensors) -> Array | None:
        """The values of a quantized tensor before they were rounded and clamped, if `tensors` tell."""
        return None

    def nudged(self, inputs: Tensors, output: str) -> list[Array]:
        """What `output` becomes when the values that a subgraph rounds at a boundary go either way."""
        return []

    def index_limit(self, node: Node, position: int) -> Array | None:
        """The size, or sizes along its last axis, that the node's input at `position` indexes into."""
        return None

    def real(self, name: str, tensors: Tensors) -> Array:
        """The tensor, dequantized if it is quantized."""
        quantization, array = self.quantization(name), tensors[name]
        if quantization is None or is_float(array.dtype):
            return array
        return quantization.dequantize(array).astype(np.float32)

    def willing_runtimes(self, cut: Cut, refusals: list[str]) -> Iterator[Runtime]:
        """Each reference that loads the cut. Past the last, raises ModelError with all the `refusals`."""
        for start in self.references():
            try:
                runtime = start(cut)
            except RuntimeRefusal as refusal:
                refusals.append(str(refusal))
            else:
                yield runtime
        raise ModelError("\n  ".join(["no reference runs the model:", *refusals]))

    def reference(self, cut: Cut) -> Runtime:
        return next(self.willing_runtimes(cut, []))

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                readers[name].append(node)
        return dict(readers)

    def behind(self, names: Iterable[str], stop: Collection[str]) -> list[Node]:
        """The nodes that compute `names` from constants and the tensors in `stop`, in order."""
        found: set[Node] = set()
        pending = list(names)
        while pending:
            node = self.producers.get(pending.pop())
            if node is not None and node not in found:
                found.add(node)
                pending += [name for name in node.reads if name not in stop]
        return sorted(found, key=lambda node: node.index)

    def between(self, inputs: Collection[str], outputs: Iterable[str]) -> list[Node]:
        """The nodes that a cut keeps."""
        return self.behind((name for name in outputs if name not in inputs), inputs)

    def varying(self, inputs: Iterable[str]) -> set[str]:
        """The tensors whose values follow `inputs` or the model's state."""
        varying = set(inputs)
        for node in self.nodes:
            reads_values = node.op not in ("Shape", "Size", "SHAPE", "RANK")
            if node.has_effect or (reads_values and not varying.isdisjoint(node.reads)):
                varying.update(node.outputs)
        return varying - {""}


def frozen_value(given: Array, dtype: np.dtype[Any] | None, shape: Shape | None) -> Array:
    """A --const value in its tensor's type and shape. One number fills the whole tensor."""
    array = given.astype(dtype or given.dtype)
    if shape is None or array.size not in (1, math.prod(shape)):
        return array
    return np.full(shape, array.reshape(())) if array.size == 1 else array.reshape(shape)


def is_float(dtype: np.dtype[Any]) -> bool:
    """True for complex types too, and for the floats that ml_dtypes adds."""
    return dtype.kind in "fc" or (dtype.kind == "V" and "float" in dtype.name)
