"""The VGF container of Arm's ML SDK for Vulkan, through Arm's own library."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from tosaport.errors import ModelError, Problem, UnsupportedError
from tosaport.ir import (
    BF16,
    BOOL,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    I8,
    I16,
    I32,
    I48,
    I64,
    U8,
    U16,
    U32,
    UNKNOWN,
    Array,
    TensorType,
    dtype_of,
)
from tosaport.lowering.spirv_graph import Binding, SpirvGraph
from tosaport.lowering.spirv_graph.declarations import MAX_RANK

_VULKAN_HEADER_VERSION = 319  # the first with VK_ARM_data_graph
_TENSOR_DESCRIPTOR = 1000460000
_FORMATS = {
    U8: 13, I8: 14, U16: 74, I16: 75, F16: 76, U32: 98, I32: 99, F32: 100, I48: 111,
    BOOL: 1000460000, BF16: 1000460001, F8E4M3: 1000460002, F8E5M2: 1000460003,
}  # fmt: skip
"""The VkFormat of each element type."""
_DTYPES = {format: dtype for dtype, format in _FORMATS.items()}

_SECTION_ENTRY = struct.Struct("<QQ")  # offset, size
_CONSTANT_ENTRY = struct.Struct("<IiQQ")  # resource, sparse axis, size, offset
_CONSTANTS_IN_HEADER, _CONSTANT_ALIGNMENT, _NOT_SPARSE = 64, 8, -1


def _library() -> Any:
    try:
        import vgfpy
    except ImportError:
        raise ModelError(
            "VGF files need the extra tosaport[vgf]; add it with `pip install ai-ml-sdk-vgf-library`"
        ) from None
    return vgfpy


def write_vgf(graph: SpirvGraph, stream: BinaryIO) -> None:
    vgf = _library()
    encoder = vgf.CreateEncoder(_VULKAN_HEADER_VERSION)
    words = np.frombuffer(graph.binary, "<u4").tolist()
    module = encoder.AddModule(vgf.ModuleType.Graph, graph.entry_point, graph.entry_point, words)

    arrays = list(graph.constants.values())
    sets: dict[int, dict[int, Any]] = {}

    def bind(binding: Binding, add_resource: Any) -> Any:
        slots = sets.setdefault(binding.descriptor_set, {})
        if binding.number not in slots:  # Arm's converter lets outputs share a binding
            resource = add_resource(_TENSOR_DESCRIPTOR, _FORMATS[binding.type.dtype], binding.type.shape, [])
            slots[binding.number] = encoder.AddBindingSlot(binding.number, resource)
        return slots[binding.number]

    inputs = [bind(binding, encoder.AddInputResource) for binding in graph.inputs]
    outputs = [bind(binding, encoder.AddOutputResource) for binding in graph.outputs]
    resources = [encoder.AddConstantResource(_format_of(data), data.shape, []) for data in arrays]
    constants = [
        vgf.GraphConstantBindingRef(number, vgf.ConstantRef(index))
        for index, number in enumerate(graph.constants)
    ]
    descriptors = [encoder.AddDescriptorSetInfo(list(slots.values()), index) for index, slots in sets.items()]
    encoder.AddSegmentInfo(module, graph.entry_point, descriptors, inputs, outputs, constants)
    encoder.AddModelSequenceInputsOutputs(inputs, _names(graph.inputs), outputs, _names(graph.outputs))
    encoder.Finish()
    tables = io.BytesIO()
    if not encoder.WriteTo(tables):
        raise OSError("Arm's library could not write it")
    _write_with_constants(tables.getbuffer(), [resource.reference for resource in resources], arrays, stream)


def _write_with_constants(
    tables: memoryview, resources: Sequence[int], arrays: Sequence[Array], stream: BinaryIO
) -> None:
    """The library would hold three copies of the data. So it is given none, and its last section, which
    is then empty, is replaced here."""
    section = bytearray(b"CONST00\0" + struct.pack("<Q", len(arrays)))
    data_size = 0
    for resource, data in zip(resources, arrays, strict=True):
        section += _CONSTANT_ENTRY.pack(resource, _NOT_SPARSE, data.nbytes, data_size)
        data_size += data.nbytes + -data.nbytes % _CONSTANT_ALIGNMENT
    start, _ = _SECTION_ENTRY.unpack_from(tables, _CONSTANTS_IN_HEADER)
    _SECTION_ENTRY.pack_into(tables, _CONSTANTS_IN_HEADER, start, len(section) + data_size)
    stream.write(tables[:start])
    stream.write(section)
    for data in arrays:
        stream.write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        stream.write(bytes(-data.nbytes % _CONSTANT_ALIGNMENT))


def _format_of(data: Array) -> int:
    dtype = dtype_of(data.dtype)
    return _FORMATS[I48 if dtype is I64 else dtype]


def _names(bindings: Sequence[Binding]) -> list[bytes]:
    return [binding.name.encode(errors="replace") for binding in bindings]


def read_vgf(data: memoryview) -> SpirvGraph:
    try:
        return _Reader(_library(), data).graph()
    except (RuntimeError, IndexError, UnicodeError) as error:  # what the library raises
        raise _damaged(str(error)) from None


def _damaged(found: str) -> ModelError:
    return ModelError(f"the VGF file is cut short or damaged: {found}")


def _index(index: int, count: int, what: str) -> int:
    """The library trusts its indices."""
    if index >= count:
        raise _damaged(f"it has no {what} {index}")
    return index


class _Reader:
    def __init__(self, vgf: Any, data: memoryview) -> None:
        self._vgf, self._data = vgf, data
        header = None
        if len(data) >= vgf.HeaderSize():
            header = vgf.CreateHeaderDecoder(data, vgf.HeaderSize(), len(data))
        if header is None:
            raise _damaged("its header is wrong, or from a newer version of Arm's ML SDK")
        self._modules = self._table("ModuleTable", header.GetModuleTableOffset(), header.GetModuleTableSize())
        self._sequence = self._table(
            "ModelSequenceTable", header.GetModelSequenceTableOffset(), header.GetModelSequenceTableSize()
        )
        self._resources = self._table(
            "ModelResourceTable", header.GetModelResourceTableOffset(), header.GetModelResourceTableSize()
        )
        self._constants = self._table("Constant", header.GetConstantsOffset(), header.GetConstantsSize())

    def _table(self, name: str, offset: int, size: int) -> Any:
        table = None
        if 0 < size <= len(self._data) - offset:
            table = getattr(self._vgf, f"Create{name}Decoder")(self._data[offset : offset + size], size)
        if table is None:
            raise _damaged(f"its {name} section is wrong")
        return table

    def graph(self) -> SpirvGraph:
        sequence, modules = self._sequence, self._modules
        segments = sequence.modelSequenceTableSize()
        if segments != 1 or sequence.getSegmentType(0) != self._vgf.ModuleType.Graph:
            found = f"it has {segments} segments, and only one graph with no custom shaders can be run here"
            raise UnsupportedError([Problem("", "the VGF file", found, "run it with Arm's scenario runner")])
        module = _index(sequence.getSegmentModuleIndex(0), modules.size(), "module")
        if not modules.hasSPIRVCode(module):
            raise _damaged("its graph has no SPIR-V code")
        inputs = self._bindings(
            sequence.getModelSequenceInputBindingSlotsHandle(),
            sequence.getModelSequenceInputNamesHandle(),
            "input",
        )
        outputs = self._bindings(
            sequence.getModelSequenceOutputBindingSlotsHandle(),
            sequence.getModelSequenceOutputNamesHandle(),
            "output",
        )
        constants = {
            b.graphConstantId: self._constant(b.constantIndex) for b in sequence.getSegmentConstantBindings(0)
        }
        binary = bytes(modules.getSPIRVModuleCode(module))
        return SpirvGraph(binary, modules.getModuleEntryPoint(module), inputs, outputs, constants)

    def _slots(self, handle: Any) -> Iterator[tuple[int, int]]:
        """The binding number and the resource of each."""
        sequence = self._sequence
        for index in range(sequence.getBindingsSize(handle) if handle is not None else 0):
            yield (
                sequence.getBindingSlotBinding(handle, index),
                sequence.getBindingSlotMrtIndex(handle, index),
            )

    def _bindings(self, slots: Any, names: Any, kind: str) -> tuple[Binding, ...]:
        sequence = self._sequence
        sets = {
            resource: sequence.getSegmentDescriptorSetIndex(0, index)
            for index in range(sequence.getSegmentDescriptorSetInfosSize(0))
            for _, resource in self._slots(sequence.getDescriptorBindingSlotsHandle(0, index))
        }
        named = sequence.getNamesSize(names) if names is not None else 0
        bindings: dict[str, Binding] = {}
        for index, (number, resource) in enumerate(self._slots(slots)):
            name = (sequence.getName(names, index) if index < named else "") or f"{kind}{index}"
            name = f"{name}#{index}" if name in bindings else name
            bindings[name] = Binding(name, self._type(resource), number, sets.get(resource, 0))
        return tuple(bindings.values())

    def _type(self, resource: int) -> TensorType:
        format = self._resources.getVkFormat(_index(resource, self._resources.size(), "resource"))
        if format not in _DTYPES:
            raise UnsupportedError([Problem("", "the VGF file", f"VkFormat {format} is no type of TOSA 1.0")])
        sizes = self._resources.getTensorShape(resource)
        shape = (
            ()
            if sizes is None
            else tuple(max(size, UNKNOWN) for size in np.frombuffer(bytes(sizes), "<i8").tolist())
        )
        if len(shape) > MAX_RANK or 0 in shape:
            raise _damaged(f"resource {resource} has the shape {shape[: MAX_RANK + 1]}")
        return TensorType(shape, _DTYPES[format])

    def _constant(self, index: int) -> Array:
        constants = self._constants
        type = self._type(constants.getConstantMrtIndex(_index(index, constants.size(), "constant")))
        borrowed = np.frombuffer(constants.getConstant(index) or b"", np.uint8)
        if not type.is_static or borrowed.size != type.size * type.dtype.numpy.itemsize:
            raise _damaged(f"constant {index} has {borrowed.size} bytes for a {type}")
        # The library's view would not keep the file's memory alive.
        whole = np.frombuffer(self._data, np.uint8)
        start = borrowed.ctypes.data - whole.ctypes.data
        return whole[start : start + borrowed.size].view(type.dtype.numpy).reshape(type.shape)
