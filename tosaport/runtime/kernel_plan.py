"""Follows a kernel program's plan, whichever device runs its commands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array
from tosaport.ir.interpreter import Probe, observe
from tosaport.lowering.spirv.plan import (
    Branch,
    KernelProgram,
    Loop,
    Mark,
    Segment,
    Span,
    Step,
    Tensor,
    bytes_of,
)


class PlanExecutor(ABC):
    def __init__(self, program: KernelProgram) -> None:
        self.program = program
        self._state = [index for index, buffer in enumerate(program.buffers) if buffer.is_state]

    @abstractmethod
    def read(self, span: Span) -> Array:
        """A copy of these bytes."""

    @abstractmethod
    def write(self, span: Span, data: Array) -> None: ...

    @abstractmethod
    def execute(self, segment: Segment, start: int, stop: int) -> None:
        """Runs some of a segment's commands, and waits for them."""

    def reset(self) -> None:
        self.initialize(self._state)

    def initialize(self, buffers: Iterable[int]) -> None:
        for index in buffers:
            size, data = self.program.buffers[index].size, self.program.buffers[index].data
            given = 0 if data is None else data.size
            if data is not None:
                self.write(Span(index, 0, given), np.asarray(data))
            self.write(Span(index, given, size - given), np.zeros(size - given, np.uint8))

    def run(self, inputs: Sequence[Array], probe: Probe | None = None) -> list[Array]:
        for tensor, array in zip(self.program.inputs, inputs, strict=True):
            self._write_tensor(tensor, array)
        state = [Span(index, 0, self.program.buffers[index].size) for index in self._state]
        before = list(map(self.read, state))
        self.initialize(alarm.buffer for alarm in self.program.alarms)
        try:
            self._follow(self.program.steps, probe)
        except BaseException:
            # A call that fails, or is interrupted, leaves the state as it was.
            for span, contents in zip(state, before, strict=True):
                self.write(span, contents)
            raise
        return list(map(self._read_tensor, self.program.outputs))

    def _read_tensor(self, tensor: Tensor) -> Array:
        return self.read(tensor.span).view(tensor.type.dtype.numpy).reshape(tensor.type.shape)

    def _write_tensor(self, tensor: Tensor, array: Array) -> None:
        self.write(tensor.span, bytes_of(np.asarray(array, tensor.type.dtype.numpy)))

    def _is_set(self, buffer: int) -> bool:
        return bool(self.read(Span(buffer, 0, 1))[0])

    def _follow(self, steps: Sequence[Step], probe: Probe | None) -> None:
        for step in steps:
            if isinstance(step, Branch):
                self._follow(step.then if self._is_set(step.condition) else step.otherwise, probe)
            elif isinstance(step, Loop):
                self._repeat(step, probe)
            else:
                self._run_segment(step, probe)

    def _repeat(self, loop: Loop, probe: Probe | None) -> None:
        self._follow(loop.test, probe)
        while self._is_set(loop.condition):
            self._follow((*loop.body, *loop.test), probe)

    def _run_segment(self, segment: Segment, probe: Probe | None) -> None:
        start = 0
        if probe is not None:
            for position, command in enumerate(segment.commands):
                if isinstance(command, Mark):
                    self.execute(segment, start, position)
                    start = position + 1
                    self._show(command, probe)
        self.execute(segment, start, len(segment.commands))
        for alarm in self.program.alarms:
            if self._is_set(alarm.buffer):
                raise RunError(alarm.message)

    def _show(self, mark: Mark, probe: Probe) -> None:
        seen = self._read_tensor(mark.tensor)
        result = observe(probe, mark.origins, mark.tensor.type, seen)
        if result is not seen:
            self._write_tensor(mark.tensor, result)
