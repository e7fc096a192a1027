"""Turns a kernel's words into blocks of numpy calls, and rejects what is not a kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.lowering.spirv.binary import read_module, read_string
from tosaport.lowering.spirv.opcodes import Decoration, ExecutionMode, Opcode
from tosaport.lowering.spirv.plan import KernelProgram
from tosaport.runtime.spirv.instructions import BOOLEAN, CORE, FLOAT, GLSL, SIGNED, UNSIGNED, Operation
from tosaport.runtime.spirv.memory import Memory, Pointer


class Composite(NamedTuple):
    """A vector, or a struct whose members have one type."""

    element: Type
    length: int


class ArrayOf(NamedTuple):
    element: Type


Type: TypeAlias = "np.dtype[Any] | Composite | ArrayOf"


class Action(NamedTuple):
    """Sets the value `result` to `function` of the values `operands`."""

    result: int
    function: Callable[..., Any]
    operands: list[int]


@dataclass
class Block:
    """`phis` maps each predecessor to the values that are set, and those they are set to, on coming from
    it. `targets` are none for a return, and with a `condition` those for true and for false."""

    position: int
    phis: dict[int, tuple[list[int], list[int]]] = field(default_factory=dict)
    actions: list[Action] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    condition: int | None = None


@dataclass
class Kernel:
    """`buffers` and `built_ins` give each variable's binding or BuiltIn. The first block is the entry."""

    local_size: tuple[int, ...] = ()
    constants: dict[int, Any] = field(default_factory=dict)
    buffers: dict[int, int] = field(default_factory=dict)
    built_ins: dict[int, int] = field(default_factory=dict)
    blocks: dict[int, Block] = field(default_factory=dict)
    read_only: set[int] = field(default_factory=set)


_SKIPPED = {
    Opcode.Capability, Opcode.Extension, Opcode.MemoryModel, Opcode.EntryPoint, Opcode.Source, Opcode.Name,
    Opcode.MemberName, Opcode.TypeVoid, Opcode.TypeFunction, Opcode.Function,
    Opcode.FunctionEnd, Opcode.SelectionMerge, Opcode.LoopMerge, Opcode.Nop, Opcode.String,
}  # fmt: skip


def decode_kernels(program: KernelProgram) -> dict[str, Kernel]:
    kernels = {name: _decode_kernel(name, binary) for name, binary in program.kernels.items()}
    for dispatch in program.dispatches():
        needed = max(kernels[dispatch.kernel].buffers.values(), default=-1) + 1
        if needed > len(dispatch.bindings):
            raise ModelError(f"kernel {dispatch.kernel} has {needed} bindings, and the plan gives it fewer")
    return kernels


def _decode_kernel(name: str, binary: bytes) -> Kernel:
    decoder = _Decoder()
    for position, (opcode, operands) in enumerate(read_module(binary).instructions):
        try:
            decoder.decode(opcode, operands)
        except (LookupError, ValueError, TypeError, AttributeError):
            raise ModelError(
                f"kernel {name}: instruction {position} (opcode {opcode}) is malformed or unsupported"
            ) from None
    if not decoder.is_complete():
        raise ModelError(f"kernel {name} is not a whole compute shader")
    return decoder.kernel


class _Decoder:
    def __init__(self) -> None:
        self.kernel = Kernel()
        self._types: dict[int, Type] = {}
        """The type that an id declares or has. A pointer's is what it points to."""
        self._strides: dict[int, int] = {}
        self._glsl: int | None = None
        self._block: Block | None = None

    def is_complete(self) -> bool:
        blocks = self.kernel.blocks
        targets_exist = all(target in blocks for block in blocks.values() for target in block.targets)
        has_size = (
            len(self.kernel.local_size) == 3 and 0 < np.prod(self.kernel.local_size, dtype=float) <= 1024
        )
        return bool(blocks) and self._block is None and targets_exist and has_size

    def decode(self, opcode: int, operands: list[int]) -> None:
        if opcode in CORE:
            # A dot product's last operand is a literal, which says that its vectors are packed.
            self._operate(CORE[opcode], *(operands[:-1] if opcode == Opcode.SDot else operands))
        elif opcode not in _SKIPPED:
            _HANDLERS[opcode](self, *operands)

    @property
    def block(self) -> Block:
        if self._block is None:
            raise ValueError("an instruction lies outside every block")
        return self._block

    def _act(self, type_id: int, result: int, function: Callable[..., Any], *operands: int) -> None:
        self._do(function, *operands, result=result)
        self._types[result] = self._types[type_id]

    def _do(self, function: Callable[..., Any], *operands: int, result: int = 0) -> None:
        if result in self._types or not all(operand in self._types for operand in operands):
            raise ValueError("an id is defined twice, or used before it is defined")
        self.block.actions.append(Action(result, function, list(operands)))

    def _operate(self, operation: Operation, type_id: int, result: int, *operands: int) -> None:
        function, arity, reads, gives = operation
        if len(operands) != arity:
            raise ValueError("wrong number of operands")
        own = self._scalar(type_id)
        if any(self._types[operand] is not (reads or own) for operand in operands):
            function = _reading(function, reads or own)
        if gives is not None and gives is not own:
            function = _giving(function, own)
        self._act(type_id, result, function, *operands)

    def _scalar(self, type_id: int) -> np.dtype[Any]:
        found = self._types[type_id]
        while not isinstance(found, np.dtype):
            found = found.element
        return found

    def ext_inst_import(self, result: int, *name: int) -> None:
        if read_string(name)[0] == "GLSL.std.450":
            self._glsl = result

    def ext_inst(self, type_id: int, result: int, instruction_set: int, number: int, *operands: int) -> None:
        if instruction_set != self._glsl:
            raise ValueError("unknown instruction set")
        self._operate(GLSL[number], type_id, result, *operands)

    def execution_mode(self, _: int, mode: int, *operands: int) -> None:
        if mode == ExecutionMode.LocalSize:
            self.kernel.local_size = operands
        elif mode not in (ExecutionMode.SignedZeroInfNanPreserve, ExecutionMode.RoundingModeRTE):
            raise ValueError("numpy computes in no other mode")

    def decorate(self, target: int, decoration: int, *operands: int) -> None:
        if decoration == Decoration.Binding:
            self.kernel.buffers[target] = operands[0]
        elif decoration == Decoration.BuiltIn:
            self.kernel.built_ins[target] = operands[0]
        elif decoration == Decoration.NonWritable:
            self.kernel.read_only.add(target)
        elif decoration == Decoration.ArrayStride:
            (self._strides[target],) = operands
        elif decoration == Decoration.DescriptorSet and operands != (0,):
            raise ValueError("a plan binds only set 0")

    def member_decorate(self, _: int, __: int, decoration: int, *operands: int) -> None:
        if decoration == Decoration.Offset and operands != (0,):
            raise ValueError("an array must start where its binding does")

    def type_bool(self, result: int) -> None:
        self._types[result] = BOOLEAN

    def type_int(self, result: int, width: int, signed: int) -> None:
        self._types[result] = {(32, 0): UNSIGNED, (32, 1): SIGNED}[width, signed]

    def type_float(self, result: int, width: int) -> None:
        self._types[result] = {32: FLOAT}[width]

    def type_vector(self, result: int, element: int, length: int) -> None:
        self._types[result] = Composite(self._types[element], length)

    def type_struct(self, result: int, *members: int) -> None:
        (member,) = set(members)
        self._types[result] = Composite(self._types[member], len(members))

    def type_runtime_array(self, result: int, element: int) -> None:
        held = self._types[element]
        if self._strides[result] != 4 * (held.length if isinstance(held, Composite) else 1):
            raise ValueError("an array must be dense")
        self._types[result] = ArrayOf(held)

    def type_pointer(self, result: int, _: int, pointee: int) -> None:
        self._types[result] = self._types[pointee]

    def constant(self, type_id: int, result: int, word: int) -> None:
        self._types[result] = self._types[type_id]
        self.kernel.constants[result] = np.uint32(word).view(self._scalar(type_id))

    def constant_true(self, _: int, result: int) -> None:
        self._types[result], self.kernel.constants[result] = BOOLEAN, np.True_

    def constant_false(self, _: int, result: int) -> None:
        self._types[result], self.kernel.constants[result] = BOOLEAN, np.False_

    def variable(self, type_id: int, result: int, _: int) -> None:
        if result not in self.kernel.buffers and result not in self.kernel.built_ins:
            raise ValueError("a variable is neither a buffer nor a built-in")
        self._types[result] = self._types[type_id]

    def access_chain(self, type_id: int, result: int, buffer: int, _: int, index: int) -> None:
        pointee, scalar = self._types[type_id], self._scalar(type_id)
        length = pointee.length if isinstance(pointee, Composite) else None
        if buffer not in self.kernel.buffers:
            raise ValueError("only buffers are indexed")

        def point(memory: Memory, index: Any) -> Pointer:
            return Pointer(memory.elements(scalar, length), index)

        self._act(type_id, result, point, buffer, index)

    def load(self, type_id: int, result: int, pointer: int) -> None:
        is_built_in = pointer in self.kernel.built_ins
        self._act(
            type_id, result, _giving(tuple, self._scalar(type_id)) if is_built_in else Pointer.load, pointer
        )

    def store(self, pointer: int, value: int) -> None:
        self._do(Pointer.store, pointer, value)

    # These have a result, the word's old value, but it is left unset: a kernel that reads it fails.
    def atomic_and(self, *operands: int) -> None:
        self._do(lambda pointer, bits: pointer.update(np.bitwise_and, bits), operands[2], operands[5])

    def atomic_or(self, *operands: int) -> None:
        self._do(lambda pointer, bits: pointer.update(np.bitwise_or, bits), operands[2], operands[5])

    def composite_construct(self, type_id: int, result: int, *parts: int) -> None:
        self._act(type_id, result, lambda *values: values, *parts)

    def composite_extract(self, type_id: int, result: int, composite: int, index: int) -> None:
        self._act(type_id, result, itemgetter(index), composite)

    def select(self, type_id: int, result: int, condition: int, if_true: int, if_false: int) -> None:
        self._act(type_id, result, _select, condition, if_true, if_false)

    def label(self, result: int) -> None:
        if self._block is not None or result in self.kernel.blocks:
            raise ValueError("a block has no end, or a label is used twice")
        self._block = self.kernel.blocks[result] = Block(len(self.kernel.blocks))

    def phi(self, type_id: int, result: int, *choices: int) -> None:
        self._types[result] = self._types[type_id]
        for value, predecessor in zip(choices[::2], choices[1::2], strict=True):
            results, values = self.block.phis.setdefault(predecessor, ([], []))
            results.append(result)
            values.append(value)

    def branch(self, target: int) -> None:
        self.block.targets, self._block = [target], None

    def branch_conditional(self, condition: int, if_true: int, if_false: int) -> None:
        self.block.condition = condition
        self.block.targets, self._block = [if_true, if_false], None

    def return_(self) -> None:
        self.block.targets, self._block = [], None


_HANDLERS: dict[int, Callable[..., None]] = {
    Opcode.ExtInstImport: _Decoder.ext_inst_import,
    Opcode.ExtInst: _Decoder.ext_inst,
    Opcode.ExecutionMode: _Decoder.execution_mode,
    Opcode.Decorate: _Decoder.decorate,
    Opcode.MemberDecorate: _Decoder.member_decorate,
    Opcode.TypeBool: _Decoder.type_bool,
    Opcode.TypeInt: _Decoder.type_int,
    Opcode.TypeFloat: _Decoder.type_float,
    Opcode.TypeVector: _Decoder.type_vector,
    Opcode.TypeStruct: _Decoder.type_struct,
    Opcode.TypeRuntimeArray: _Decoder.type_runtime_array,
    Opcode.TypePointer: _Decoder.type_pointer,
    Opcode.Constant: _Decoder.constant,
    Opcode.ConstantTrue: _Decoder.constant_true,
    Opcode.ConstantFalse: _Decoder.constant_false,
    Opcode.Variable: _Decoder.variable,
    Opcode.AccessChain: _Decoder.access_chain,
    Opcode.Load: _Decoder.load,
    Opcode.Store: _Decoder.store,
    Opcode.AtomicAnd: _Decoder.atomic_and,
    Opcode.AtomicOr: _Decoder.atomic_or,
    Opcode.CompositeConstruct: _Decoder.composite_construct,
    Opcode.CompositeExtract: _Decoder.composite_extract,
    Opcode.Select: _Decoder.select,
    Opcode.Label: _Decoder.label,
    Opcode.Phi: _Decoder.phi,
    Opcode.Branch: _Decoder.branch,
    Opcode.BranchConditional: _Decoder.branch_conditional,
    Opcode.Return: _Decoder.return_,
}


def _reading(function: Callable[..., Any], dtype: np.dtype[Any]) -> Callable[..., Any]:
    return lambda *operands: function(*(operand.view(dtype) for operand in operands))


def _giving(function: Callable[..., Any], dtype: np.dtype[Any]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        result = function(*operands)
        return tuple(part.view(dtype) for part in result) if isinstance(result, tuple) else result.view(dtype)

    return call


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    if condition.ndim:
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false
