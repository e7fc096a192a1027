"""Runs SPIR-V kernels in numpy, from their binary words, with invocations as array lanes."""

from __future__ import annotations

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array
from tosaport.lowering.spirv.plan import Buffer, Copy, Dispatch, KernelProgram, Segment
from tosaport.runtime.kernel_plan import PlanExecutor
from tosaport.runtime.spirv.decoding import decode_kernels
from tosaport.runtime.spirv.lanes import run_kernel


class SpirvExecutor(PlanExecutor):
    def __init__(self, program: KernelProgram) -> None:
        super().__init__(program, [_allocate(buffer) for buffer in program.buffers])
        self._kernels = decode_kernels(program)

    def execute(self, segment: Segment, start: int, stop: int) -> None:
        for command in segment.commands[start:stop]:
            if isinstance(command, Copy):
                self.bytes_of(command.target)[:] = self.bytes_of(command.source)
            elif isinstance(command, Dispatch):
                self._dispatch(command)

    def _dispatch(self, dispatch: Dispatch) -> None:
        bindings = [self.bytes_of(span).view(np.uint32) for span in dispatch.bindings]
        try:
            run_kernel(self._kernels[dispatch.kernel], bindings, dispatch.workgroups)
        except RunError as error:
            raise RunError(f"kernel {dispatch.kernel}, for {dispatch.label}: {error}") from None


def _allocate(buffer: Buffer) -> Array:
    if buffer.data is not None and buffer.data.size == buffer.size and not buffer.is_state:
        return buffer.data
    memory = np.zeros(buffer.size, np.uint8)
    if buffer.data is not None:
        memory[: buffer.data.size] = buffer.data
    return memory
