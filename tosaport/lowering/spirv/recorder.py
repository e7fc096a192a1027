"""Stores terms: gives them buffers, and records the dispatches and copies that fill those."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from tosaport.errors import Refusal
from tosaport.ir import Array, SourceTensor, TensorType
from tosaport.lowering.spirv import fusion
from tosaport.lowering.spirv.cache import KernelCache
from tosaport.lowering.spirv.features import Features
from tosaport.lowering.spirv.kernel import Kernel
from tosaport.lowering.spirv.plan import (
    Alarm,
    Buffer,
    Command,
    Contents,
    Copy,
    Dispatch,
    Mark,
    Segment,
    Span,
    Step,
    Tensor,
    bytes_of,
)
from tosaport.lowering.spirv.scalar.indices import strides_of
from tosaport.lowering.spirv.storage import VECTOR_BYTES
from tosaport.lowering.spirv.terms import Constant, Reshape, Term
from tosaport.lowering.spirv.writer import ALARM, CONSTANTS, Box, Target, Task

_MAX_ELEMENTS = 1 << 30
_LONGEST_STORED_FILL = 1 << 12


def require_static(type: TensorType) -> None:
    if not type.is_static:
        raise Refusal(
            f"kernels need static shapes, and a tensor is {type}", "give them with --shape or --dim"
        )


def _padded(size: int) -> int:
    return max(size + -size % VECTOR_BYTES, VECTOR_BYTES)


class Recorder:
    def __init__(self, features: Features) -> None:
        self.features = features
        self.buffers: list[Buffer] = []
        self.kernels: dict[bytes, str] = {}
        self.features_used: set[str] = set()
        self.alarms: dict[str, Alarm] = {}
        self._sizes: list[int] = []
        self._constants: dict[Hashable, int] = {}
        self._cache = KernelCache()
        self._steps: list[Step] = []
        self._commands: list[Command] = []

    @contextmanager
    def region(self) -> Iterator[list[Step]]:
        """Collects the steps that are recorded inside."""
        self._end_segment()
        outer, self._steps = self._steps, []
        try:
            yield self._steps
            self._end_segment()
        finally:
            self._steps = outer

    def add_step(self, step: Step) -> None:
        self._end_segment()
        self._steps.append(step)

    def _end_segment(self) -> None:
        if self._commands:
            self._steps.append(Segment(tuple(self._commands)))
            self._commands = []

    def allocate(self, type: TensorType, data: Array | None = None, is_state: bool = False) -> Tensor:
        require_static(type)
        if type.size > _MAX_ELEMENTS:
            raise Refusal(f"kernels index up to {_MAX_ELEMENTS:,} elements, and a tensor is {type}")
        size = type.size * type.dtype.numpy.itemsize
        return Tensor(self._add_buffer(size, None if data is None else bytes_of(data), is_state), type)

    def _add_buffer(self, size: int, data: Contents | None = None, is_state: bool = False) -> int:
        self.buffers.append(Buffer(_padded(size), data, is_state))
        self._sizes.append(_padded(size))
        return len(self.buffers) - 1

    def _constant_buffer(self, identity: Hashable, data: Contents) -> int:
        if identity not in self._constants:
            self._constants[identity] = self._add_buffer(data.size, data)
        return self._constants[identity]

    def admit(self, term: Term) -> Term:
        """Stores whatever a new term must not fuse."""
        for operand in fusion.to_store_before(term, self.features):
            self.store(operand)
        return term

    def store(self, term: Term) -> Tensor:
        if term.buffer is None:
            if isinstance(term, Constant):
                identity = term.identity, term.type.shape, tuple(term.strides)
                term.buffer = self._constant_buffer(identity, bytes_of(term.data))
            elif isinstance(term, Reshape):
                term.buffer = self.store(term.source).buffer
            else:
                buffer = self.allocate(term.type).buffer
                self.write(term, Target(buffer, strides_of(term.type.shape)))
                term.buffer = buffer
            origins, term.origins = term.origins, ()
            self.report(term, origins)
        return Tensor(term.buffer, term.type)

    def report(self, term: Term, origins: Sequence[SourceTensor]) -> None:
        """Says that `term` holds these source tensors. If it is never stored, they drop out."""
        if isinstance(term, Reshape):
            term = term.source
        if not origins or isinstance(term, Constant):
            return
        if term.buffer is None:
            term.origins += tuple(origins)
        else:
            self._commands.append(Mark(Tensor(term.buffer, term.type), tuple(origins)))

    def assign(self, target: Tensor, term: Term) -> None:
        self.write(term, Target(target.buffer, strides_of(target.type.shape)))

    def write(self, term: Term, target: Target) -> None:
        shape, itemsize = term.type.shape, term.type.dtype.numpy.itemsize
        if not term.type.size:
            return
        dense = zip(shape, strides_of(shape), target.strides, strict=True)
        is_dense = not target.shifts and all(size == 1 or own == stride for size, own, stride in dense)
        # A kernel fills in one number, so that no weights hold it a million times.
        is_fill = isinstance(term, Constant) and term.is_uniform and term.type.size > _LONGEST_STORED_FILL
        if is_dense and not is_fill and (term.source if isinstance(term, Reshape) else term).is_loaded:
            source = self.store(term).span
            self._commands.append(Copy(source, Span(target.buffer, target.offset * itemsize, source.size)))
            return
        moved = self._gather_operands(term, target)
        task = Task(term, target, Box((0,) * len(shape), shape), self._sizes, moved, self.features)
        for kernel in self._cache.kernels_for(task):
            self._add_dispatch(kernel, term, target)

    def _gather_operands(self, term: Term, target: Target) -> dict[int, Span]:
        """Where an op has more operands than a kernel has bindings, copies the smallest into one buffer."""
        terms = [term, *(shift.term for shift in target.shifts)]
        excess = fusion.bindings_needed(terms, may_fail=bool(target.shifts)) - self.features.max_bindings
        if excess <= 0:
            return {}
        smallest = sorted(fusion.buffers_read(terms), key=self._sizes.__getitem__)[: excess + 1]
        shared = self._add_buffer(sum(self._sizes[buffer] for buffer in smallest))
        moved, offset = {}, 0
        for buffer in smallest:
            moved[buffer] = Span(shared, offset, self._sizes[buffer])
            self._commands.append(Copy(Span(buffer, 0, self._sizes[buffer]), moved[buffer]))
            offset += self._sizes[buffer]
        return moved

    def _add_dispatch(self, kernel: Kernel, term: Term, target: Target) -> None:
        name = self.kernels.setdefault(kernel.binary, f"k{len(self.kernels):03}")
        bindings = kernel.bindings.copy()
        if CONSTANTS in bindings:
            buffer = self._constant_buffer(kernel.constants.identity, kernel.constants)
            bindings[bindings.index(CONSTANTS)] = Span(buffer, 0, self._sizes[buffer])
        self.features_used |= kernel.features
        if kernel.faults:
            message = "; or ".join(kernel.faults)
            if message not in self.alarms:
                self.alarms[message] = Alarm(self._add_buffer(4), message)
            bindings[bindings.index(ALARM)] = Span(self.alarms[message].buffer, 0, VECTOR_BYTES)
        label = target.label or next(
            (part.label for part in [term, *fusion.fused_parts(term)] if part.label), ""
        )
        self._commands.append(Dispatch(name, tuple(bindings), kernel.workgroups, label))
