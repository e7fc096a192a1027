"""Between a program's ports and the source tensors that they stand for."""

from __future__ import annotations

from tosaport.ir import UNKNOWN, Array, Port, Shape, TensorType, dtype_of


def source_name(port: Port) -> str:
    return port.source.name if port.source else port.name


def example_shape(port: Port) -> Shape:
    return tuple(1 if size == UNKNOWN else size for size in port.shape)


def source_view(port: Port, array: Array) -> Array:
    """The port's array as its source tensor."""
    return port.source.from_value(array) if port.source and array.dtype.kind != "c" else array


def output_view(port: Port, array: Array, like: Array) -> Array:
    """As `source_view`, for a source tensor of the type of `like`. With --quantized-io, a port may hold the
    integers for a tensor that the model has only as floats."""
    array, quantization = source_view(port, array), (port.source or port).quantization
    if quantization and like.dtype.kind == "f" and array.dtype.kind in "iu":
        return quantization.dequantize(array).astype(like.dtype)
    return array


def port_view(port: Port, array: Array) -> Array:
    """A source tensor as the port takes it."""
    if port.source is None or array.dtype.kind == "c":
        return array
    return port.source.to_value(array, TensorType(port.shape, dtype_of(port.dtype)))
