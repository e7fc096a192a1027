"""Lets tensors share a buffer when they are never needed at the same time."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tosaport.lowering.spirv.plan import (
    Branch,
    Buffer,
    Command,
    Copy,
    Dispatch,
    KernelProgram,
    Loop,
    Segment,
    Span,
    Step,
    Tensor,
)


def reuse_buffers(program: KernelProgram) -> KernelProgram:
    lives = _Lifetimes(program.steps)
    ports = [tensor.buffer for tensor in program.inputs + program.outputs]
    alarms = [alarm.buffer for alarm in program.alarms]
    with_contents = [buffer for buffer in lives.first if program.buffers[buffer].has_contents]
    numbers = {old: new for new, old in enumerate(dict.fromkeys([*ports, *alarms, *with_contents]))}
    buffers = [program.buffers[old] for old in numbers]
    births, deaths = defaultdict(list), defaultdict(list)
    for old in lives.first:
        if old not in numbers:
            births[lives.first[old]].append(old)
            deaths[lives.last[old]].append(old)
    free: list[tuple[int, int]] = []
    for time in sorted({*births, *deaths}):
        for old in births[time]:
            numbers[old] = _take(free, buffers, program.buffers[old].size)
        for old in deaths[time]:
            bisect.insort(free, (buffers[numbers[old]].size, numbers[old]))
    return replace(
        program,
        inputs=tuple(_tensor(tensor, numbers) for tensor in program.inputs),
        outputs=tuple(_tensor(tensor, numbers) for tensor in program.outputs),
        buffers=tuple(buffers),
        alarms=tuple(alarm._replace(buffer=numbers[alarm.buffer]) for alarm in program.alarms),
        steps=_steps(program.steps, numbers),
    )


def _take(free: list[tuple[int, int]], buffers: list[Buffer], size: int) -> int:
    """The smallest free buffer that is large enough, or else the largest, grown."""
    if not free:
        buffers.append(Buffer(size))
        return len(buffers) - 1
    old_size, number = free.pop(min(bisect.bisect_left(free, (size, 0)), len(free) - 1))
    buffers[number] = Buffer(max(old_size, size))
    return number


def _touched(command: Command) -> list[int]:
    if isinstance(command, Dispatch):
        return [span.buffer for span in command.bindings]
    return [span.buffer for span in command] if isinstance(command, Copy) else [command.tensor.buffer]


class _Lifetimes:
    """When each buffer is first and last needed, counting commands in the order that the plan lists them."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.first: dict[int, int] = {}
        self.last: dict[int, int] = {}
        self._clock = itertools.count()
        self._visit(steps)

    def _touch(self, buffers: Iterable[int]) -> list[int]:
        time, touched = next(self._clock), list(buffers)
        for buffer in touched:
            self.first.setdefault(buffer, time)
            self.last[buffer] = time
        return touched

    def _visit(self, steps: Sequence[Step]) -> list[int]:
        touched = []
        for step in steps:
            if isinstance(step, Segment):
                touched += [buffer for command in step.commands for buffer in self._touch(_touched(command))]
            elif isinstance(step, Branch):
                touched += self._touch([step.condition]) + self._visit((*step.then, *step.otherwise))
            else:
                start = next(self._clock)
                inside = self._visit(step.test) + self._touch([step.condition]) + self._visit(step.body)
                # What comes from before the loop is needed again on the next trip.
                self._touch(buffer for buffer in inside if self.first[buffer] < start)
                touched += inside
        return touched


def _tensor(tensor: Tensor, numbers: Mapping[int, int]) -> Tensor:
    return Tensor(numbers[tensor.buffer], tensor.type)


def _command(command: Command, numbers: Mapping[int, int]) -> Command:
    def span(old: Span) -> Span:
        return old._replace(buffer=numbers[old.buffer])

    if isinstance(command, Dispatch):
        return command._replace(bindings=tuple(map(span, command.bindings)))
    if isinstance(command, Copy):
        return Copy(span(command.source), span(command.target))
    return command._replace(tensor=_tensor(command.tensor, numbers))


def _steps(steps: Sequence[Step], numbers: Mapping[int, int]) -> tuple[Step, ...]:
    def renumbered(step: Step) -> Step:
        if isinstance(step, Segment):
            return Segment(tuple(_command(command, numbers) for command in step.commands))
        if isinstance(step, Branch):
            return Branch(
                numbers[step.condition], _steps(step.then, numbers), _steps(step.otherwise, numbers)
            )
        return Loop(_steps(step.test, numbers), numbers[step.condition], _steps(step.body, numbers))

    return tuple(map(renumbered, steps))
