"""Arrays in users' files, read one sample at a time so that a large file never sits in memory."""

from __future__ import annotations

import math
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from tosaport.errors import ModelError
from tosaport.formats.arrays import reading_arrays
from tosaport.ir import Array, Shape

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class Stored(NamedTuple):
    """An array whose elements are not read yet. `parts(n)` gives them as n equal, flat runs."""

    shape: Shape
    parts: Callable[[int], Iterator[Array]]

    def read(self) -> Array:
        return next(self.parts(1)).reshape(self.shape)


def in_memory(data: ArrayLike) -> Stored:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ModelError(f"the data is not an array: {error}") from None
    return Stored(array.shape, lambda count: iter(array.reshape(count, -1)))


def open_npy(path: Path) -> Stored:
    return _open_array(path, lambda: path.open("rb"))


def open_npz(path: Path) -> dict[str, Stored]:
    with reading_arrays(path):
        archive = zipfile.ZipFile(path)

    def open_member(name: str) -> IO[bytes]:
        return archive.open(name)

    # The arrays are read later, one sample at a time, so the file stays open until the last of them goes.
    weakref.finalize(open_member, archive.close)
    members = [member for member in archive.namelist() if member.endswith(".npy")]
    return {name.removesuffix(".npy"): _open_array(path, partial(open_member, name)) for name in members}


def open_tensor_proto(path: Path) -> tuple[str, Stored]:
    """The name and data of an ONNX TensorProto file."""
    import onnx
    from google.protobuf.message import DecodeError

    with reading_arrays(path):
        try:
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("its data is in another file")
            return tensor.name, in_memory(onnx.numpy_helper.to_array(tensor))
        except (DecodeError, TypeError, KeyError) as error:
            raise ValueError(error) from None


def _read_header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    return shape, fortran, dtype


def _open_array(path: Path, opener: _Opener) -> Stored:
    with reading_arrays(path), opener() as stream:
        shape, fortran, dtype = _read_header(stream)

    def read_run(stream: IO[bytes], size: int) -> Array:
        run = np.frombuffer(stream.read(size * dtype.itemsize), dtype)
        if run.size != size:
            raise EOFError("the file is cut short")
        return run.astype(dtype.newbyteorder("="))

    def parts(count: int) -> Iterator[Array]:
        with reading_arrays(path), opener() as stream:
            _read_header(stream)
            if fortran:
                yield from read_run(stream, math.prod(shape)).reshape(shape, order="F").reshape(count, -1)
                return
            for _ in range(count):
                yield read_run(stream, math.prod(shape) // count)

    return Stored(shape, parts)
