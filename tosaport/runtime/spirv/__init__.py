"""Runs SPIR-V kernels in numpy, from their binary words, with invocations as array lanes."""

from __future__ import annotations

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array
from tosaport.lowering.spirv.plan import Buffer, Copy, Dispatch, KernelProgram, Segment, Span
from tosaport.runtime.kernel_plan import PlanExecutor
from tosaport.runtime.spirv.decoding import decode_kernels
from tosaport.runtime.spirv.lanes import run_kernel


class SpirvExecutor(PlanExecutor):
    def __init__(self, program: KernelProgram) -> None:
        super().__init__(program)
        self._kernels = decode_kernels(program)
        self._memory = list(map(_allocate, program.buffers))

    def read(self, span: Span) -> Array:
        return self._bytes(span).copy()

    def write(self, span: Span, data: Array) -> None:
        self._bytes(span)[:] = data

    def _bytes(self, span: Span) -> Array:
        return self._memory[span.buffer][span.offset : span.offset + span.size]

    def execute(self, segment: Segment, start: int, stop: int) -> None:
        for command in segment.commands[start:stop]:
            if isinstance(command, Copy):
                self.write(command.target, self._bytes(command.source))
            elif isinstance(command, Dispatch):
                self._dispatch(command)

    def _dispatch(self, dispatch: Dispatch) -> None:
        bindings = [self._bytes(span).view(np.uint32) for span in dispatch.bindings]
        try:
            run_kernel(self._kernels[dispatch.kernel], bindings, dispatch.workgroups)
        except RunError as error:
            raise RunError(f"kernel {dispatch.kernel}, for {dispatch.label}: {error}") from None


def _allocate(buffer: Buffer) -> Array:
    if buffer.data is not None and buffer.data.size == buffer.size and not buffer.is_state:
        return np.asarray(buffer.data)
    memory = np.zeros(buffer.size, np.uint8)
    if buffer.data is not None:
        memory[: buffer.data.size] = np.asarray(buffer.data)
    return memory
