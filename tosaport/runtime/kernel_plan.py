"""Follows a kernel program's plan, whichever device runs its commands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array
from tosaport.ir.interpreter import Probe, observe
from tosaport.lowering.spirv.plan import Branch, KernelProgram, Loop, Mark, Segment, Span, Step, Tensor


class PlanExecutor(ABC):
    """`memory` holds the bytes of each buffer, as the host sees them."""

    def __init__(self, program: KernelProgram, memory: list[Array]) -> None:
        self.program = program
        self.memory = memory
        self._state = [index for index, buffer in enumerate(program.buffers) if buffer.is_state]
        self.reset()

    @abstractmethod
    def execute(self, segment: Segment, start: int, stop: int) -> None:
        """Runs some of a segment's commands, and waits for them."""

    def reset(self) -> None:
        for index in self._state:
            self.initialize(index)

    def initialize(self, index: int) -> None:
        data = self.program.buffers[index].data
        self.memory[index][:] = 0
        if data is not None:
            self.memory[index][: data.size] = data

    def run(self, inputs: Sequence[Array], probe: Probe | None = None) -> list[Array]:
        for tensor, array in zip(self.program.inputs, inputs, strict=True):
            self._view(tensor)[...] = array
        for alarm in self.program.alarms:
            self.memory[alarm.buffer][:] = 0
        # A call that fails leaves the state as it was.
        before = {index: self.memory[index].copy() for index in self._state if self.program.alarms}
        try:
            self._follow(self.program.steps, probe)
        except RunError:
            for index, contents in before.items():
                self.memory[index][:] = contents
            raise
        return [self._view(tensor).copy() for tensor in self.program.outputs]

    def bytes_of(self, span: Span) -> Array:
        return self.memory[span.buffer][span.offset : span.offset + span.size]

    def _view(self, tensor: Tensor) -> Array:
        return self.bytes_of(tensor.span).view(tensor.type.dtype.numpy).reshape(tensor.type.shape)

    def _follow(self, steps: Sequence[Step], probe: Probe | None) -> None:
        for step in steps:
            if isinstance(step, Branch):
                self._follow(step.then if self.memory[step.condition][0] else step.otherwise, probe)
            elif isinstance(step, Loop):
                self._repeat(step, probe)
            elif probe is None:
                self.execute(step, 0, len(step.commands))
            else:
                self._execute_probed(step, probe)
            for alarm in self.program.alarms:
                if self.memory[alarm.buffer][0]:
                    raise RunError(alarm.message)

    def _repeat(self, loop: Loop, probe: Probe | None) -> None:
        self._follow(loop.test, probe)
        while self.memory[loop.condition][0]:
            self._follow((*loop.body, *loop.test), probe)

    def _execute_probed(self, segment: Segment, probe: Probe) -> None:
        start = 0
        for position, command in enumerate(segment.commands):
            if isinstance(command, Mark):
                if start < position:
                    self.execute(segment, start, position)
                start = position + 1
                self._show(command, probe)
        self.execute(segment, start, len(segment.commands))

    def _show(self, mark: Mark, probe: Probe) -> None:
        view = self._view(mark.tensor)
        # The probe may keep its array, and the buffer will be used again.
        seen = np.array(view)
        result = observe(probe, mark.origins, mark.tensor.type, seen)
        if result is not seen:
            view[...] = result
