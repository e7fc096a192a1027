"""Walks a linalg module, making a term of each tensor and a step of each piece of control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tosaport.errors import Problem, Refusal, UnsupportedError
from tosaport.ir import BOOL, I32, Graph, Module, Op, TensorType, Value
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.dialect import DYNAMIC
from tosaport.lowering.linalg.scalars import SCALAR_OPS, scalar_type
from tosaport.lowering.linalg.scatter import as_scatter
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, generic_view
from tosaport.lowering.spirv import fusion
from tosaport.lowering.spirv.features import Features
from tosaport.lowering.spirv.plan import Branch, KernelProgram, Loop, Tensor
from tosaport.lowering.spirv.recorder import Recorder, require_static
from tosaport.lowering.spirv.reuse import reuse_buffers
from tosaport.lowering.spirv.scalar.indices import strides_of
from tosaport.lowering.spirv.splitting import Splitter
from tosaport.lowering.spirv.structured import Structured
from tosaport.lowering.spirv.terms import Bitcast, Constant, Pad, Position, Repeats, Slice, Term, reshaped
from tosaport.lowering.spirv.writer import Shift, Target


def compile_module(module: Module, features: Features) -> KernelProgram:
    recorder = Recorder(features)
    try:
        with recorder.region() as steps:
            inputs = [recorder.allocate(value.type) for value in module.graph.inputs]
            compiler = _Compiler(recorder, module)
            outputs = list(map(recorder.store, compiler.run(module.graph, list(map(_held, inputs)))))
    except Refusal as refusal:
        raise UnsupportedError([Problem("", "an input or variable", refusal.found, refusal.todo)]) from None
    if compiler.problems:
        raise UnsupportedError(list(dict.fromkeys(compiler.problems)))
    program = KernelProgram(
        module.interface,
        tuple(inputs),
        tuple(outputs),
        kernels={name: binary for binary, name in recorder.kernels.items()},
        buffers=tuple(recorder.buffers),
        steps=tuple(steps),
        features=tuple(sorted(recorder.features_used)),
        alarms=tuple(recorder.alarms.values()),
    )
    return reuse_buffers(program)


def _label(op: Op) -> str:
    return str(op.origin or op.name)


def _held(tensor: Tensor) -> Term:
    return Term(tensor.type, buffer=tensor.buffer)


def _zeros(type: TensorType) -> Term:
    return Constant(
        type, np.broadcast_to(np.zeros((), type.dtype.numpy), [max(size, 0) for size in type.shape])
    )


class _Compiler:
    def __init__(self, recorder: Recorder, module: Module) -> None:
        self.problems: list[Problem] = []
        self._recorder = recorder
        self._terms: dict[Value, Term] = {}
        self._variables = {
            name: recorder.allocate(variable.type, variable.initial, is_state=True)
            for name, variable in module.variables.items()
        }
        self._was_written = {
            name: recorder.allocate(scalar_type(BOOL), is_state=True)
            for name, variable in module.variables.items()
            if variable.initial is None
        }

    def run(self, graph: Graph, inputs: Sequence[Term]) -> list[Term]:
        """The graph's outputs, each of which is loaded."""
        users = graph.users()
        self._define(graph.inputs, inputs)
        for op in graph.ops:
            try:
                self._define(op.outputs, self._convert(op))
                for value in op.outputs:
                    if _must_store(value, self._terms[value], users[value]):
                        self._recorder.store(self._terms[value])
            except Refusal as refusal:
                node, kind = (op.origin.name, op.origin.op_type) if op.origin else ("", "")
                self.problems.append(Problem(node, kind or op.name, refusal.found, refusal.todo))
                self._terms.update((value, _zeros(value.type)) for value in op.outputs)
        return self._read(graph.outputs)

    def _define(self, values: Sequence[Value], terms: Sequence[Term]) -> None:
        for value, term in zip(values, terms, strict=True):
            self._terms[value] = term
            self._recorder.report(term, value.origins)

    def _read(self, values: Sequence[Value]) -> list[Term]:
        for value in values:
            if value.data is not None and value not in self._terms:
                self._terms[value] = Constant(value.type, value.data)
        return [self._terms[value] for value in values]

    def _convert(self, op: Op) -> Sequence[Term]:
        for value in op.outputs:
            require_static(value.type)
        if op.name in STRUCTURED_OPS:
            return self._structured(op)
        if op.name in SCALAR_OPS or op.name == "tensor.extract":
            return [self._from_body(op, value.type, Graph([], [op], [value])) for value in op.outputs]
        if op.name not in _CONVERTERS:
            raise Refusal(f"kernels have no {op.name} outside a body")
        return _CONVERTERS[op.name](self, op, self._read(op.inputs))

    def _admit(self, op: Op, term: Term) -> Term:
        if not term.is_loaded:
            term.label = _label(op)
            self._recorder.admit(term)
        return term

    def _captures(self, body: Graph) -> dict[Value, Term]:
        own = {*body.inputs, *(value for op in body.ops for value in op.outputs)}
        used = [*(value for op in body.ops for value in op.inputs), *body.outputs]
        read = [value for value in used if value not in own]
        return dict(zip(read, self._read(read), strict=True))

    def _structured(self, op: Op) -> list[Term]:
        view = generic_view(op)
        maps, (output_map, *others) = view.maps[: len(view.inputs)], view.maps[len(view.inputs) :]
        output_maps = [output_map, *others]
        inputs, inits, captures = self._read(view.inputs), self._read(view.inits), self._captures(view.body)
        indices = AffineMap.identity(len(view.iterators))
        results = [
            Structured(
                value.type, inputs, maps, inits, indexing, view.extents, view.body, captures, indices, number
            )
            for number, (value, indexing) in enumerate(zip(op.outputs, output_maps, strict=True))
        ]
        if len(set(output_maps)) > 1 and any(result.reads_inits for result in results):
            raise Refusal("a kernel's accumulators need one indexing map, and these have several")
        return Splitter(partial(self._admit, op), self._recorder.features.max_binding_bytes).split(results)

    def _from_body(self, op: Op, type: TensorType, body: Graph) -> Term:
        """The term whose every element `body` computes, from what it captures and `linalg.index`."""
        identity = AffineMap.identity(type.rank)
        return self._admit(
            op, Structured(type, [], [], [], identity, type.shape, body, self._captures(body), identity)
        )

    def _scalar_op(self, op: Op, name: str, type: TensorType, *operands: Value, **attrs: str) -> Term:
        inner = Op(name, list(operands), [Value(type)], attrs)
        return self._from_body(op, type, Graph([], [inner], inner.outputs))

    def _empty(self, op: Op, _: list[Term]) -> list[Term]:
        return [_zeros(op.output.type)]

    def _reshape(self, op: Op, operands: list[Term]) -> list[Term]:
        return [self._admit(op, reshaped(operands[0], op.output.type))]

    def _bitcast(self, op: Op, operands: list[Term]) -> list[Term]:
        return [self._admit(op, Bitcast(op.output.type, operands[0]))]

    def _pad(self, op: Op, operands: list[Term]) -> list[Term]:
        filler = self._from_body(op, op.output.type, Graph([], op.regions[0].ops, op.regions[0].outputs))
        return [self._admit(op, Pad(op.output.type, operands[0], op.attrs["static_low"], filler))]

    def _extract_slice(self, op: Op, operands: list[Term]) -> list[Term]:
        source, *dynamic = operands
        type = op.output.type.with_shape(op.attrs["static_sizes"])
        sliced = self._admit(op, Slice(type, source, _offsets(op, dynamic), op.attrs["static_strides"]))
        return [sliced if type == op.output.type else self._admit(op, reshaped(sliced, op.output.type))]

    def _copy_of(self, term: Term) -> Tensor:
        tensor = self._recorder.allocate(term.type)
        self._recorder.assign(tensor, term)
        return tensor

    def _insert_slice(self, op: Op, operands: list[Term]) -> list[Term]:
        source, destination, *dynamic = operands
        sizes, steps = op.attrs["static_sizes"], op.attrs["static_strides"]
        whole, strides = destination.type.shape, strides_of(destination.type.shape)
        start, shifts = 0, []
        for axis, offset in enumerate(_offsets(op, dynamic)):
            if isinstance(offset, Term):
                room = whole[axis] - (sizes[axis] - 1) * steps[axis]
                shifts.append(Shift(_held(self._recorder.store(offset)), room, strides[axis]))
            else:
                start += offset * strides[axis]
        result = self._copy_of(destination)
        target = Target(
            result.buffer,
            [stride * step for stride, step in zip(strides, steps, strict=True)],
            start,
            shifts,
            _label(op),
        )
        self._recorder.write(self._admit(op, reshaped(source, source.type.with_shape(sizes))), target)
        return [_held(result)]

    def _concat(self, op: Op, operands: list[Term]) -> list[Term]:
        """Each piece is computed straight into its place."""
        result = self._recorder.allocate(op.output.type)
        axis, strides, offset = op.attrs["dim"], strides_of(op.output.shape), 0
        for piece in operands:
            self._recorder.write(piece, Target(result.buffer, strides, offset, label=_label(op)))
            offset += piece.type.shape[axis] * strides[axis]
        return [_held(result)]

    def _load(self, op: Op, _: list[Term]) -> list[Term]:
        name = op.attrs["name"]
        if flag := self._was_written.get(name):
            has_value, message = Value(flag.type), f'variable "{name}" is read before it has a value'
            self._terms[has_value] = _held(flag)
            self._assert(Op("cf.assert", [has_value], [], {"msg": message}, origin=op.origin), [])
        return [_held(self._copy_of(_held(self._variables[name])))]

    def _save(self, op: Op, operands: list[Term]) -> list[Term]:
        self._recorder.assign(self._variables[op.attrs["name"]], operands[0])
        if flag := self._was_written.get(op.attrs["name"]):
            self._recorder.assign(flag, Constant(flag.type, np.array(True)))
        return []

    def _store_captures(self, op: Op) -> None:
        """A term that was first stored inside a region would be missing where the region did not run."""
        for region in op.regions:
            for term in self._read(region.captures()):
                self._recorder.store(term)

    def _assign_all(self, targets: Sequence[Tensor], terms: Sequence[Term]) -> None:
        """As if all at once, since a loop may pass one of its values on as another."""
        buffers = {target.buffer for target in targets}
        moves = [
            (target, _held(self._copy_of(term)) if term.buffer in buffers else term)
            for target, term in zip(targets, terms, strict=True)
            if term.buffer != target.buffer
        ]
        for target, term in moves:
            self._recorder.assign(target, term)

    def _if(self, op: Op, operands: list[Term]) -> list[Term]:
        self._store_captures(op)
        condition = self._recorder.store(operands[0])
        results = [self._recorder.allocate(value.type) for value in op.outputs]
        branches = []
        for region in op.regions:
            with self._recorder.region() as steps:
                self._assign_all(results, self.run(region, []))
            branches.append(tuple(steps))
        self._recorder.add_step(Branch(condition.buffer, *branches))
        return list(map(_held, results))

    def _while(self, op: Op, operands: list[Term]) -> list[Term]:
        self._store_captures(op)
        carried = list(map(self._copy_of, operands))
        with self._recorder.region() as test:
            go_on, *passed = self.run(op.regions[0], list(map(_held, carried)))
            condition = self._recorder.store(go_on)
        with self._recorder.region() as body:
            self._assign_all(carried, self.run(op.regions[1], passed))
        self._recorder.add_step(Loop(tuple(test), condition.buffer, tuple(body)))
        return passed

    def _assert(self, op: Op, _: list[Term]) -> list[Term]:
        self._recorder.store(self._from_body(op, op.inputs[0].type, Graph([], [op], op.inputs)))
        return []

    def _scatter(self, op: Op, destination: Term, indices: Term, rows: Term) -> Term:
        """All rows at once, which is right only if no index repeats."""
        result, label = self._copy_of(destination), _label(op)
        height, width = destination.type.shape
        stored = _held(self._recorder.store(indices))
        self._recorder.write(rows, Target(result.buffer, (0, 1), 0, [Shift(stored, height, width)], label))
        surely_distinct = np.unique(indices.data).size if isinstance(indices, Constant) else 1
        if surely_distinct < indices.type.size:
            positions = Position(indices.type.with_dtype(I32))
            writers = self._recorder.allocate(positions.type.with_shape((height,)))
            self._recorder.write(
                positions, Target(writers.buffer, (0,), 0, [Shift(stored, height, 1)], label)
            )
            self._recorder.store(Repeats(positions.type, stored, _held(writers), label=label))
        return _held(result)

    def _for(self, op: Op, operands: list[Term]) -> list[Term]:
        if scatter := as_scatter(op):
            return [self._scatter(op, *self._read(scatter))]
        self._store_captures(op)
        for term in operands[1:3]:
            self._recorder.store(term)
        (region,), (_, end, step, *_) = op.regions, op.inputs
        carried = list(map(self._copy_of, [operands[0], *operands[3:]]))
        index = replace(region.inputs[0])
        self._terms[index] = _held(carried[0])
        with self._recorder.region() as test:
            condition = self._recorder.store(
                self._scalar_op(op, "arith.cmpi", scalar_type(BOOL), index, end, predicate="slt")
            )
        with self._recorder.region() as body:
            results = self.run(region, list(map(_held, carried)))
            following = self._recorder.store(self._scalar_op(op, "arith.addi", index.type, index, step))
            self._assign_all(carried, [_held(following), *results])
        self._recorder.add_step(Loop(tuple(test), condition.buffer, tuple(body)))
        return list(map(_held, carried[1:]))


def _offsets(op: Op, dynamic: Sequence[Term]) -> list[int | Term]:
    rest = iter(dynamic)
    return [next(rest) if offset == DYNAMIC else offset for offset in op.attrs["static_offsets"]]


def _must_store(value: Value, term: Term, users: Sequence[Op | None]) -> bool:
    if term.is_loaded or None in users:
        return not term.is_loaded
    # An integer source tensor is where a check demands exact agreement, so it is never fused away.
    is_checked = bool(value.origins) and not value.dtype.is_float
    return (is_checked or len(set(users)) > 1) and not fusion.only_moves_data(term)


_CONVERTERS: dict[str, Callable[[_Compiler, Op, list[Term]], list[Term]]] = {
    "tensor.empty": _Compiler._empty,
    "tensor.collapse_shape": _Compiler._reshape,
    "tensor.expand_shape": _Compiler._reshape,
    "tensor.bitcast": _Compiler._bitcast,
    "tensor.pad": _Compiler._pad,
    "tensor.extract_slice": _Compiler._extract_slice,
    "tensor.insert_slice": _Compiler._insert_slice,
    "tensor.concat": _Compiler._concat,
    "ml_program.global_load": _Compiler._load,
    "ml_program.global_store": _Compiler._save,
    "cf.assert": _Compiler._assert,
    "scf.if": _Compiler._if,
    "scf.while": _Compiler._while,
    "scf.for": _Compiler._for,
}
