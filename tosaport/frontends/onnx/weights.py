"""Reads tensors, as views of the mapped model or of its external data wherever they are stored raw."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.files import map_file
from tosaport.frontends.onnx.elements import Element, Tensor, element_coded
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.wire import VARINTS, decoded_varints
from tosaport.ir import Array

_BYTES_AND_INT32 = (pb.TensorProto.BOOL, pb.TensorProto.INT8, pb.TensorProto.UINT8, pb.TensorProto.INT32)


class WeightReader:
    """`model` is the serialized model. Its external data lies beside `path`."""

    def __init__(self, model: memoryview, path: Path | None) -> None:
        self._model_path = path
        self._files = {"": model}

    def dense(self, proto: pb.TensorProto) -> Tensor:
        return Tensor.from_array(self.array(proto))

    def sparse(self, proto: pb.SparseTensorProto) -> Tensor:
        values, indices = self.array(proto.values), self.array(proto.indices)
        dense = np.zeros(check_constant(proto.dims), values.dtype)
        try:
            if indices.ndim == 2:
                indices = np.ravel_multi_index(tuple(indices.T), dense.shape)
            dense.reshape(-1)[indices] = values
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f'sparse tensor "{proto.values.name}" has bad indices: {error}') from None
        return Tensor.from_array(dense)

    def array(self, proto: pb.TensorProto) -> Array:
        try:
            element = element_coded(proto.data_type)
            check_shape(proto.dims)
            if proto.data_location == pb.TensorProto.EXTERNAL:
                return _from_bytes(self.external_bytes(proto), proto, element)
            if proto.HasField("raw_data"):
                return _from_bytes(memoryview(proto.raw_data), proto, element)
            return _from_numbers(proto)
        except (ModelError, ValueError, TypeError) as error:
            raise ModelError(f'tensor "{proto.name}": {error}') from None

    def external_bytes(self, proto: pb.TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = map_file(self._path(location))
        data = self._files[location]
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or 0) or _byte_count(proto)
        if min(offset, length) < 0 or offset + length > len(data):
            raise ModelError(
                f'its data is bytes {offset} to {offset + length} of "{location}", which has {len(data)}; '
                "download or export that file again"
            )
        span = data[offset : offset + length]
        if VARINTS in entries:
            return decoded_varints(span, max(element_coded(proto.data_type).bits // 8, 1))
        return span

    def _path(self, location: str) -> Path:
        if self._model_path is None:
            raise ModelError(f'its data is in the file "{location}"; load the model by its path')
        relative = Path(location)
        if relative.is_absolute() or ".." in relative.parts:
            raise ModelError(f'its data is in "{location}", which is outside the model\'s folder')
        path = self._model_path.parent / relative
        if not path.is_file():
            raise ModelError(f"its data is in {path}, which is missing; keep that file beside the model")
        if not is_beside_model(path, self._model_path):
            raise ModelError(f'its data is in "{location}", which links to outside the model\'s folder')
        return path


def is_beside_model(path: Path, model: Path) -> bool:
    """A download cache links the model and its data alike into one store, so that counts as beside."""
    homes = model.parent.resolve(), model.resolve().parent
    return any(path.resolve().is_relative_to(home) for home in homes)


def _from_numbers(proto: pb.TensorProto) -> Array:
    if proto.data_type == pb.TensorProto.FLOAT:
        return np.array(proto.float_data, np.float32).reshape(proto.dims)
    if proto.data_type == pb.TensorProto.INT64:
        return np.array(proto.int64_data, np.int64).reshape(proto.dims)
    if proto.data_type in _BYTES_AND_INT32:
        numbers = np.array(proto.int32_data, np.int32).reshape(proto.dims)
        return numbers.astype(element_coded(proto.data_type).numpy)
    from onnx import numpy_helper  # the rarer types are packed in several ways

    return numpy_helper.to_array(proto)


def _byte_count(proto: pb.TensorProto) -> int:
    return -(-math.prod(proto.dims) * element_coded(proto.data_type).bits // 8)


def _from_bytes(data: memoryview, proto: pb.TensorProto, element: Element) -> Array:
    shape = tuple(proto.dims)
    needed = _byte_count(proto)
    if len(data) != needed:
        raise ModelError(f"{element} of shape {shape} takes {needed} bytes; found {len(data)}")
    if element.bits < 8:
        return _from_numbers(pb.TensorProto(dims=shape, data_type=element.code, raw_data=bytes(data)))
    return np.frombuffer(data, element.numpy).reshape(shape)
