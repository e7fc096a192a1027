"""A program as Vulkan runs it: kernels, buffers, and a tree of straight-line segments.

A tensor lies at the start of a buffer, dense and row-major, with the bytes that numpy gives it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tosaport.ir import Array, Interface, SourceTensor, TensorType

BINDING_ALIGNMENT = 256
"""No device needs a coarser offset for a binding."""

MAX_WORKGROUPS = 65_535
"""Every device allows this many workgroups along each axis."""

MAX_ITERATIONS = 60_000
"""Debian's lavapipe silently leaves loops once an invocation has made about 65,535 trips in all."""


class Contents(Protocol):
    """Bytes, which `np.asarray` may have to make."""

    @property
    def size(self) -> int: ...

    def __array__(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Buffer:
    """`size` is in bytes. `data`, which may be shorter, is what it holds at first. Commands write to a
    buffer with data only if it `is_state`."""

    size: int
    data: Contents | None = None
    is_state: bool = False

    @property
    def has_contents(self) -> bool:
        """Whether commands rely on what it holds when a call starts."""
        return self.data is not None or self.is_state


class Span(NamedTuple):
    """Some of a buffer's bytes."""

    buffer: int
    offset: int
    size: int


class Tensor(NamedTuple):
    buffer: int
    type: TensorType

    @property
    def span(self) -> Span:
        return Span(self.buffer, 0, self.type.size * self.type.dtype.numpy.itemsize)


class Alarm(NamedTuple):
    """A kernel sets the first byte of `buffer` when it meets data that gives no defined result."""

    buffer: int
    message: str


class Dispatch(NamedTuple):
    """Runs a kernel with `bindings[i]` as storage buffer i of set 0. `label` names what it computes."""

    kernel: str
    bindings: tuple[Span, ...]
    workgroups: tuple[int, int, int]
    label: str = ""


class Copy(NamedTuple):
    source: Span
    target: Span


class Mark(NamedTuple):
    """Says that a buffer now holds tensors of the source model. Only checking needs it."""

    tensor: Tensor
    origins: tuple[SourceTensor, ...]


Command: TypeAlias = Dispatch | Copy | Mark


@dataclass(frozen=True, eq=False)
class Segment:
    """Commands that need nothing from the host. Each sees what the ones before it wrote."""

    commands: tuple[Command, ...]


@dataclass(frozen=True, eq=False)
class Branch:
    """Runs `then` if the first byte of the buffer `condition` is not zero."""

    condition: int
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `test`, and stops if the first byte of the buffer `condition` is zero; then `body`, and again."""

    test: tuple[Step, ...]
    condition: int
    body: tuple[Step, ...]


Step: TypeAlias = Segment | Branch | Loop


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from walk((*step.then, *step.otherwise))
        elif isinstance(step, Loop):
            yield from walk((*step.test, *step.body))


@dataclass(frozen=True, eq=False)
class KernelProgram:
    """`kernels` holds SPIR-V binaries by name. `features` are the optional ones that they use."""

    interface: Interface
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    kernels: dict[str, bytes]
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    features: tuple[str, ...] = ()
    alarms: tuple[Alarm, ...] = ()

    @property
    def input_types(self) -> list[TensorType]:
        return [tensor.type for tensor in self.inputs]

    def host_buffers(self) -> set[int]:
        """Those that the host reads or writes in a call."""
        ports = {tensor.buffer for tensor in self.inputs + self.outputs}
        conditions = {step.condition for step in walk(self.steps) if not isinstance(step, Segment)}
        state = {index for index, buffer in enumerate(self.buffers) if buffer.is_state}
        return ports | conditions | state | {alarm.buffer for alarm in self.alarms}

    def commands(self) -> list[Command]:
        return [
            command for step in walk(self.steps) if isinstance(step, Segment) for command in step.commands
        ]

    def dispatches(self) -> list[Dispatch]:
        return [command for command in self.commands() if isinstance(command, Dispatch)]
