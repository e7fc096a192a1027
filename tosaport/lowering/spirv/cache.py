"""Writes the kernel of a layer once, however often a model repeats that layer."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import fields
from typing import NamedTuple

from tosaport.ir import Graph, Value
from tosaport.lowering.spirv import fusion
from tosaport.lowering.spirv.kernel import Kernel, generate_kernels
from tosaport.lowering.spirv.structured import Structured
from tosaport.lowering.spirv.terms import Constant, Term
from tosaport.lowering.spirv.writer import Shift, Task

_OWN_FIELDS_START = len(fields(Term))


class _Operands(NamedTuple):
    """What two tasks with the same outline may differ in."""

    buffers: list[int]
    constants: list[Constant]


class KernelCache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[_Operands, list[Kernel]]] = {}

    def kernels_for(self, task: Task) -> list[Kernel]:
        if task.moved:  # which is rare, and has buffers that no term names
            return list(generate_kernels(task))
        terms = fusion.reached([task.term, *(shift.term for shift in task.target.shifts)])
        operands = _Operands(
            list(dict.fromkeys([task.target.buffer, *fusion.buffers_read(terms)])),
            [term for term in terms if isinstance(term, Constant)],
        )
        outline = _outline(task, terms, operands.buffers)
        if outline in self._entries:
            before, kernels = self._entries[outline]
            buffers = dict(zip(before.buffers, operands.buffers, strict=True))
            constants = dict(zip(before.constants, operands.constants, strict=True))
            inspected = (constant for kernel in kernels for constant in kernel.inspected)
            if all(constant.identity == constants[constant].identity for constant in inspected):
                return [_rebound(kernel, buffers, constants) for kernel in kernels]
        self._entries[outline] = operands, list(generate_kernels(task))
        return self._entries[outline][1]


def _rebound(kernel: Kernel, buffers: Mapping[int, int], constants: Mapping[Constant, Constant]) -> Kernel:
    bindings = [span._replace(buffer=buffers.get(span.buffer, span.buffer)) for span in kernel.bindings]
    return kernel._replace(bindings=bindings, constants=kernel.constants.with_constants(constants))


def _outline(task: Task, terms: list[Term], buffers: list[int]) -> Hashable:
    """All that a task's code depends on, but for the elements of the constants that it inspects."""
    numbers = {term: number for number, term in enumerate(terms)}

    def part(value: object) -> Hashable:
        if isinstance(value, Term):
            return Term, numbers.get(value)
        if isinstance(value, dict):
            return part(list(value.values()))
        if isinstance(value, list | Shift) or type(value) is tuple:
            return tuple(map(part, value))
        return None if isinstance(value, Graph) else value

    def outline(term: Term) -> Iterator[Hashable]:
        yield term.type
        if isinstance(term, Constant):
            yield tuple(term.strides), term.flat.size, term.is_uniform and term.flat[:1].tobytes()
        elif term.buffer is not None:
            yield buffers.index(term.buffer)
        else:
            yield type(term).__name__
            yield from (part(getattr(term, field.name)) for field in fields(term)[_OWN_FIELDS_START:])
            yield term.may_fail and term.label
            if isinstance(term, Structured):
                yield from _body_outline(term)

    target = task.target
    placement = part([target.strides, target.offset, target.shifts]), bool(target.shifts) and target.label
    sizes = tuple(task.sizes[buffer] for buffer in buffers)
    return placement, sizes, *(tuple(outline(term)) for term in terms)


def _body_outline(term: Structured) -> Iterator[Hashable]:
    body = term.body
    own = [*body.inputs, *term.captures, *(value for op in body.ops for value in op.outputs)]
    numbers = {value: number for number, value in enumerate(own)}

    def names(values: list[Value]) -> Hashable:
        return tuple([(numbers[value], value.dtype) for value in values])

    yield from (
        (op.name, *op.attrs.items(), names(op.inputs), names(op.outputs), op in term.hazards)
        for op in body.ops
    )
    yield names(body.outputs)
