"""Between the arrays that users pass, in the source's dtypes, and the ones that a graph holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tosaport.errors import ModelError, RunError, unknown_name
from tosaport.ir import UNKNOWN, Array, Interface, Port, TensorType, dtype_of


def graph_inputs(
    interface: Interface, types: list[TensorType], given: Mapping[str, ArrayLike]
) -> list[Array]:
    names = [port.name for port in interface.inputs]
    if not isinstance(given, Mapping):
        raise ModelError(f"inputs are a dict with the keys {names}; found {type(given).__name__}")
    for name, data in given.items():
        # TOSA has no empty tensors, so conversion drops such an input; a caller may still pass it.
        if name not in names and _as_array(name, data).size:
            raise unknown_name("input", str(name), names)
    absent = [name for name in names if name not in given]
    if absent:
        raise ModelError("no data for input " + ", ".join(f'"{name}"' for name in absent))
    ports = zip(interface.inputs, types, strict=True)
    return [_held(port, holder, port_array(port, given[port.name], holder.ranked)) for port, holder in ports]


def user_outputs(interface: Interface, arrays: list[Array]) -> dict[str, Array]:
    """Always copies, since a result may be a view of an input, a weight or state."""
    return {port.name: _released(port, array) for port, array in zip(interface.outputs, arrays, strict=True)}


def port_array(port: Port, data: ArrayLike, ranked: bool = True) -> Array:
    """`data` in the port's dtype. Floats may be rounded; no other value may change."""
    array = _as_array(port.name, data)
    sizes_agree = all(want in (have, UNKNOWN) for want, have in zip(port.shape, array.shape, strict=False))
    if ranked and not (array.ndim == len(port.shape) and sizes_agree):
        raise ModelError(f'input "{port.name}" must have shape {port.shape}; found {array.shape}')
    if array.dtype == port.dtype:
        return array
    is_numeric = array.dtype.kind not in "OSUMm" and not issubclass(array.dtype.type, np.void)
    if not is_numeric or (array.dtype.kind == "c" and port.dtype.kind != "c"):
        raise ModelError(f'input "{port.name}" must be {port.dtype}; found {array.dtype}')
    return _converted(port, array, port.dtype, "is")


def _as_array(name: str, data: ArrayLike) -> Array:
    try:
        return np.asarray(data)
    except (TypeError, ValueError) as error:
        raise ModelError(f'input "{name}" is not an array: {error}') from None


def _converted(port: Port, array: Array, dtype: np.dtype[Any], relation: str) -> Array:
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if "float" in dtype.name or dtype.kind == "c":  # ml_dtypes' types have no kind of their own
            changed = (np.isnan(result) != np.isnan(array)) | (np.isinf(result) != np.isinf(array))
        else:
            changed = result != array
    if changed.any():
        message = f'input "{port.name}" {relation} {dtype}, which cannot hold {array[changed][0]}'
        if port.quantization is not None and array.dtype.kind == "f":
            message += "; quantize real values with the input's scale and zero point first"
        raise RunError(message)
    return result


def _held(port: Port, holder: TensorType, array: Array) -> Array:
    dtype = holder.dtype
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if holder.is_static:
        array = array.reshape(holder.shape)
    if array.dtype.kind == "u" and dtype.bits == 8 * array.itemsize:
        return array.view(dtype.numpy)
    if array.dtype != dtype.numpy:
        return _converted(port, array, dtype.numpy, "is narrowed to")
    if dtype is not dtype_of(array.dtype) and not dtype.min <= array.min() <= array.max() <= dtype.max:
        raise RunError(f'input "{port.name}" is {dtype}; found values from {array.min()} to {array.max()}')
    return array


def _released(port: Port, array: Array) -> Array:
    if port.dtype.kind == "c":
        array = np.array(array, f"f{port.dtype.itemsize // 2}", order="C").view(port.dtype)[..., 0]
    result = np.asarray(array).astype(port.dtype, order="C")
    return result.reshape(port.shape) if len(port.shape) > result.ndim else result
