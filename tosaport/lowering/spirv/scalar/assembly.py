"""Writes a kernel's code as a SPIR-V 1.3 compute shader."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from functools import cached_property

from tosaport.lowering.spirv.binary import ModuleBuilder, Section, string_words
from tosaport.lowering.spirv.features import INTEGER_DOT_PRODUCT, PRESERVE_NAN, ROUND_TO_NEAREST
from tosaport.lowering.spirv.opcodes import Capability, Decoration, ExecutionMode, Opcode, StorageClass
from tosaport.lowering.spirv.scalar.code import (
    BOOL,
    BUILT_IN,
    FLOAT,
    INT,
    LOOP_RESULT,
    MAY_FUSE,
    UINT,
    Code,
    Node,
    Pair,
    Scope,
    Store,
    Type,
    Vector,
    reachable,
)

_LOGICAL_ADDRESSING, _GLSL_MEMORY_MODEL, _GL_COMPUTE = 0, 1, 5
_DEVICE_SCOPE, _RELAXED, _NO_CONTROL, _PACKED_4X8 = 1, 0, 0, 0
_FLOAT_ARITHMETIC = frozenset({Opcode.FAdd, Opcode.FSub, Opcode.FMul, Opcode.FDiv})
_WITH_LITERALS = frozenset({Opcode.ExtInst, Opcode.CompositeExtract, Opcode.SDot})
_CODE = Section.CODE
_FLOAT_MODES = {
    PRESERVE_NAN: (Capability.SignedZeroInfNanPreserve, ExecutionMode.SignedZeroInfNanPreserve),
    ROUND_TO_NEAREST: (Capability.RoundingModeRTE, ExecutionMode.RoundingModeRTE),
}
_SCALAR_TYPES = {
    INT: (Opcode.TypeInt, 32, 1),
    UINT: (Opcode.TypeInt, 32, 0),
    FLOAT: (Opcode.TypeFloat, 32),
    BOOL: (Opcode.TypeBool,),
}


def assemble(code: Code, workgroup_size: int, allowed: Set[str]) -> tuple[bytes, set[str]]:
    """The binary, and those of the `allowed` features that it needs."""
    assembler = _Assembler(code)
    assembler.function(workgroup_size, allowed)
    return assembler.module.to_bytes(), assembler.features


class _Assembler:
    def __init__(self, code: Code) -> None:
        self.module = ModuleBuilder((1, 3))
        self.features: set[str] = set()
        self._code = code
        stores = [store for group in code.stores.values() for store in group]
        conditions = [condition for condition in code.stores if condition is not None]
        self._live = reachable(
            [*conditions, *(node for store in stores for node in (store.address, store.value))]
        )
        self._written = {store.binding for store in stores}
        self._ids: dict[Node, int] = {}
        self._types: dict[Type, int] = {}
        self._buffers: dict[tuple[int, Type], tuple[int, int]] = {}
        self._blocks: dict[Type, int] = {}
        self._built_ins: list[int] = []
        self._label = 0

    def function(self, workgroup_size: int, allowed: Set[str]) -> None:
        module = self.module
        module.capability(Capability.Shader)
        module.add(Section.MEMORY_MODEL, Opcode.MemoryModel, _LOGICAL_ADDRESSING, _GLSL_MEMORY_MODEL)
        void = module.type(Opcode.TypeVoid)
        main = module.result(
            _CODE, Opcode.Function, void, _NO_CONTROL, module.type(Opcode.TypeFunction, void)
        )
        self._body(self._code)
        self._add(Opcode.FunctionEnd)
        module.add(
            Section.ENTRY_POINTS,
            Opcode.EntryPoint,
            _GL_COMPUTE,
            main,
            *string_words("main"),
            *self._built_ins,
        )
        module.add(
            Section.EXECUTION_MODES, Opcode.ExecutionMode, main, ExecutionMode.LocalSize, workgroup_size, 1, 1
        )
        if FLOAT in self._types:
            for feature in sorted(_FLOAT_MODES.keys() & allowed):
                self._require_float_mode(main, feature)

    def _body(self, code: Code) -> None:
        self._start(self.module.new_id())
        for node in sorted(reachable([code.guard] if code.guard else []), key=lambda node: node.serial):
            if not node.is_constant:
                self._ids[node] = self._node(node)
        with self._only_if(code.guard):
            self._items(code.top.items)
            for condition in sorted(code.stores, key=bool):
                with self._only_if(condition):
                    for store in code.stores[condition]:
                        self._store(store)
        self._add(Opcode.Return)

    @contextmanager
    def _only_if(self, condition: Node | None) -> Iterator[None]:
        if condition is None:
            yield
            return
        inside, after = self.module.new_id(), self.module.new_id()
        self._add(Opcode.SelectionMerge, after, _NO_CONTROL)
        self._add(Opcode.BranchConditional, self._id(condition), inside, after)
        self._start(inside)
        yield
        self._add(Opcode.Branch, after)
        self._start(after)

    def _items(self, items: Sequence[Node | Scope]) -> None:
        for item in items:
            if isinstance(item, Scope):
                self._loop(item)
            elif item in self._live and item not in self._ids:
                self._ids[item] = self._node(item)

    def _loop(self, loop: Scope) -> None:
        carried = [node for node in loop.carried if node in self._live]
        if not carried or loop.counter is None:
            return
        header, body, latch, end, count = (self.module.new_id() for _ in range(5))
        entry, integer = self._label, self._type(INT)
        self._add(Opcode.Branch, header)
        self._start(header)
        self._ids[loop.counter] = self._result(Opcode.Phi, INT, self._number(0), entry, count, latch)
        # The next values have no ids yet, so their words are filled in afterwards.
        blanks = []
        for node in carried:
            self._ids[node] = self._result(Opcode.Phi, node.type, self._id(node.args[0]), entry, 0, latch)
            blanks.append(self.module.position(_CODE) - 2)
        self._add(Opcode.LoopMerge, end, latch, _NO_CONTROL)
        self._add(Opcode.Branch, body)
        self._start(body)
        self._items(loop.items)
        for blank, node in zip(blanks, carried, strict=True):
            self.module.fill_in(_CODE, blank, self._id(node.args[1]))
        self._add(Opcode.Branch, latch)
        self._start(latch)
        self._add(Opcode.IAdd, integer, count, self._ids[loop.counter], self._number(1))
        more = self._result(Opcode.SLessThan, BOOL, count, self._number(loop.trips))
        self._add(Opcode.BranchConditional, more, header, end)
        self._start(end)

    def _node(self, node: Node) -> int:
        opcode = node.opcode
        if opcode < 0:
            return self._several_instructions(node)
        operands = [self._ids.get(arg) or self._id(arg) for arg in node.args]
        if opcode in _WITH_LITERALS:
            operands = self._with_literals(node, operands)
        result = self.module.result(_CODE, opcode, self._type(node.type), *operands)
        if opcode in _FLOAT_ARITHMETIC and node.literal != MAY_FUSE:
            # Without this a driver may reassociate, which undoes rounding tricks and loses NaNs.
            self.module.decorate(result, Decoration.NoContraction)
        return result

    def _several_instructions(self, node: Node) -> int:
        if node.opcode == LOOP_RESULT:
            return self._id(node.args[0].args[1])
        if node.opcode == BUILT_IN:
            return self._result(Opcode.Load, node.type, self._built_in(node))
        return self._result(Opcode.Load, node.type, self._pointer(node.literal, node.type, node.args[0]))

    def _with_literals(self, node: Node, operands: list[int]) -> list[int]:
        if node.opcode == Opcode.ExtInst:
            return [self._glsl, node.literal, *operands]
        if node.opcode == Opcode.CompositeExtract:
            return [*operands, node.literal]
        if INTEGER_DOT_PRODUCT not in self.features:
            self._require_dot_product()
        return [*operands, _PACKED_4X8]

    @cached_property
    def _glsl(self) -> int:
        return self.module.instruction_set("GLSL.std.450")

    def _store(self, store: Store) -> None:
        pointer, value = self._pointer(store.binding, store.value.type, store.address), self._id(store.value)
        if store.opcode == Opcode.Store:
            self._add(Opcode.Store, pointer, value)
        else:
            scope, order = self._number(_DEVICE_SCOPE), self._number(_RELAXED)
            self._result(store.opcode, store.value.type, pointer, scope, order, value)

    def _pointer(self, binding: int, element: Type, index: Node) -> int:
        if (binding, element) not in self._buffers:
            self._buffers[binding, element] = self._declare_buffer(binding, element)
        variable, pointer = self._buffers[binding, element]
        return self.module.result(
            _CODE, Opcode.AccessChain, pointer, variable, self._number(0), self._id(index)
        )

    def _declare_buffer(self, binding: int, element: Type) -> tuple[int, int]:
        """A binding gets one variable for each type that it is read as."""
        module, storage = self.module, StorageClass.StorageBuffer
        if element not in self._blocks:
            array = module.type(Opcode.TypeRuntimeArray, self._type(element))
            module.decorate(
                array, Decoration.ArrayStride, 4 * (element.length if isinstance(element, Vector) else 1)
            )
            block = self._blocks[element] = module.type(Opcode.TypeStruct, array)
            module.decorate(block, Decoration.Block)
            module.add(Section.ANNOTATIONS, Opcode.MemberDecorate, block, 0, Decoration.Offset, 0)
        pointer = module.type(Opcode.TypePointer, storage, self._blocks[element])
        variable = module.result(Section.GLOBALS, Opcode.Variable, pointer, storage)
        module.decorate(variable, Decoration.DescriptorSet, 0)
        module.decorate(variable, Decoration.Binding, binding)
        if binding not in self._written:
            module.decorate(variable, Decoration.NonWritable)
        return variable, module.type(Opcode.TypePointer, storage, self._type(element))

    def _built_in(self, node: Node) -> int:
        pointer = self.module.type(Opcode.TypePointer, StorageClass.Input, self._type(node.type))
        variable = self.module.result(Section.GLOBALS, Opcode.Variable, pointer, StorageClass.Input)
        self.module.decorate(variable, Decoration.BuiltIn, node.literal)
        self._built_ins.append(variable)
        return variable

    def _id(self, node: Node) -> int:
        if node not in self._ids:
            assert node.is_constant
            type_id = self._type(node.type)
            if node.type is BOOL:
                opcode = Opcode.ConstantTrue if node.literal else Opcode.ConstantFalse
                self._ids[node] = self.module.constant(opcode, type_id)
            else:
                self._ids[node] = self.module.constant(Opcode.Constant, type_id, node.literal)
        return self._ids[node]

    def _number(self, number: int) -> int:
        return self._id(self._code.constant(number))

    def _type(self, type: Type) -> int:
        if type not in self._types:
            if isinstance(type, Vector):
                self._types[type] = self.module.type(Opcode.TypeVector, self._type(type.element), type.length)
            elif isinstance(type, Pair):
                self._types[type] = self.module.type(Opcode.TypeStruct, *[self._type(type.element)] * 2)
            else:
                self._types[type] = self.module.type(*_SCALAR_TYPES[type])
        return self._types[type]

    def _require_float_mode(self, main: int, feature: str) -> None:
        capability, mode = _FLOAT_MODES[feature]
        self.features.add(feature)
        self.module.extension("SPV_KHR_float_controls")
        self.module.capability(capability)
        self.module.add(Section.EXECUTION_MODES, Opcode.ExecutionMode, main, mode, 32)

    def _require_dot_product(self) -> None:
        self.features.add(INTEGER_DOT_PRODUCT)
        self.module.extension("SPV_KHR_integer_dot_product")
        self.module.capability(Capability.DotProduct)
        self.module.capability(Capability.DotProductInput4x8BitPacked)

    def _start(self, label: int) -> None:
        self._label = label
        self._add(Opcode.Label, label)

    def _add(self, opcode: int, *operands: int) -> None:
        self.module.add(_CODE, opcode, *operands)

    def _result(self, opcode: int, type: Type, *operands: int) -> int:
        return self.module.result(_CODE, opcode, self._type(type), *operands)
