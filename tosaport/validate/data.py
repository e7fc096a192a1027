"""The user's input data, as a stream of samples."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tosaport.errors import ModelError, unknown_name
from tosaport.formats.files import reporting
from tosaport.ir import UNKNOWN, Array, Port, Shape
from tosaport.runtime.boundary import port_array
from tosaport.validate.images import IMAGE_SUFFIXES, ImageOptions, read_image
from tosaport.validate.ports import port_view
from tosaport.validate.stored import Stored, in_memory, open_npy, open_npz, open_tensor_proto

__all__ = ["DataLike", "ImageOptions", "Sample", "Samples", "read_samples"]

_One: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | Array"
DataLike: TypeAlias = "_One | Sequence[_One]"

_SUFFIXES = {".npy", ".npz", ".pb", *IMAGE_SUFFIXES}
_POSITIONAL = ("in{}", "input{}", "input_{}", "arr_{}")


class Sample(NamedTuple):
    """One call's inputs. `real` holds the real values of those that were quantized on the way in.

    `path` is the file or folder that repeats this sample by itself, where there is one.
    """

    arrays: dict[str, Array]
    label: str
    real: Mapping[str, Array] = MappingProxyType({})
    path: Path | None = None


class Samples:
    def __init__(self, count: int, stream: Callable[[], Iterator[Sample]]) -> None:
        self.count, self.stream = count, stream

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Sample]:
        return itertools.islice(self.stream(), self.count)

    def first(self, limit: int | None) -> Samples:
        return Samples(min(limit or self.count, self.count), self.stream)


def read_samples(
    data: DataLike,
    ports: Sequence[Port],
    images: ImageOptions | None = None,
    *,
    real: bool = False,
    dump: bool = False,
) -> Samples:
    """Opens a path, "NAME=PATH", a mapping of arrays, or a list of those. With `real`, floats given for a
    quantized input are real values, and are quantized. A `dump` holds source tensors, not ports' arrays."""
    items: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    reader = _Reader(tuple(ports), images or ImageOptions(), real, dump)
    named = [pair for item in items if (pair := reader.assignment(item))]
    if not named:
        return _chained([reader.open(item) for item in items])
    if len(named) != len(items):
        raise ModelError("give every input as NAME=FILE, or none")
    reader.require([name for name, _ in named], "the data")
    columns = []
    for port in ports:
        one_port = reader._replace(ports=(port,))
        columns.append(_chained([one_port.open(path) for name, path in named if name == port.name]))
    return _side_by_side(columns)


def data_files(folder: Path) -> list[Path]:
    """The samples in a folder and its subfolders, in natural order: 2 comes before 10."""
    found: list[Path] = []
    with reporting("read", folder):
        entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_natural)
    for path in entries:
        if _is_test_data_set(path) or (path.suffix.lower() in _SUFFIXES and path.is_file()):
            found.append(path)
        elif path.is_dir() and not path.is_symlink():
            found += data_files(path)
    return found


def count_samples(shape: Shape, stored: Shape) -> int | None:
    """How many tensors of `shape` an array holds: alone, stacked, or with its batch grown or left out."""
    if stored == shape:
        return 1
    if stored and stored[0] and shape in (stored[1:], (1, *stored[1:])):
        return stored[0]
    if stored and shape and stored[1:] == shape[1:] and 0 < shape[0] < stored[0]:
        return None if stored[0] % shape[0] else stored[0] // shape[0]
    return 1 if shape == (1, *stored) else None


def quantize(port: Port, real: Array) -> Array:
    assert port.quantization is not None
    if np.isnan(real).any():
        raise ModelError(f'input "{port.name}" is quantized, and cannot hold NaN')
    scales, zero_points = port.quantization.arrays(real.ndim)
    limits = np.iinfo(port.dtype)
    return np.asarray(np.clip(np.rint(real / scales) + zero_points, limits.min, limits.max), port.dtype)


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _is_test_data_set(path: Path) -> bool:
    return (path / "input_0.pb").is_file()


def _chained(parts: Sequence[Samples]) -> Samples:
    if not parts:
        raise ModelError("the data holds no samples")
    return Samples(sum(map(len, parts)), lambda: itertools.chain.from_iterable(parts))


def _side_by_side(columns: Sequence[Samples]) -> Samples:
    """Joins samples of single inputs. An input that is given once is used for every sample."""
    count = max(map(len, columns), default=1)
    if any(len(column) not in (1, count) for column in columns):
        raise ModelError(f"the inputs have different numbers of samples: {[len(c) for c in columns]}")

    def stream() -> Iterator[Sample]:
        streams = [iter(c) if len(c) == count else itertools.repeat(next(iter(c))) for c in columns]
        for _ in range(count):
            row = [next(column) for column in streams]
            paths = {sample.path for sample in row}
            yield Sample(
                {name: array for sample in row for name, array in sample.arrays.items()},
                ", ".join(dict.fromkeys(sample.label for sample in row)),
                {name: array for sample in row for name, array in sample.real.items()},
                paths.pop() if len(paths) == 1 else None,
            )

    return Samples(count, stream)


class _Reader(NamedTuple):
    ports: tuple[Port, ...]
    images: ImageOptions
    real: bool
    dump: bool

    def assignment(self, item: _One) -> tuple[str, Path] | None:
        """Splits NAME=PATH. Either side may itself hold `=`."""
        if not isinstance(item, str) or "=" not in item or os.path.exists(item):  # noqa: PTH110 (never raises)
            return None
        names = [port.name for port in self.ports]
        name = max((name for name in names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise unknown_name("input", item.partition("=")[0], names)
        return name, Path(item[len(name) + 1 :])

    def require(self, names: Sequence[str], label: str) -> None:
        absent = ", ".join(f'"{port.name}"' for port in self.ports if port.name not in names)
        if absent:
            held = ", ".join(f'"{name}"' for name in names[:8]) or "nothing"
            raise ModelError(f"no data for input {absent}; {label} holds {held}")

    def open(self, item: _One) -> Samples:
        if isinstance(item, Mapping):
            return self._named({name: in_memory(array) for name, array in item.items()}, None)
        if not isinstance(item, str | os.PathLike):
            return self._column(self._only_port("an array"), in_memory(item), None)
        path = Path(item)
        with reporting("read", path):
            path.stat()
        if not path.is_dir() or _is_test_data_set(path):
            return self._file(path)
        files = data_files(path)
        if not files:
            raise ModelError(f"{path} holds no .npy, .npz, .pb or image files")
        # Counting opens each file and lets it go, so that a large folder holds no handles or arrays.
        count = sum(len(self._file(file)) for file in files)
        return Samples(count, lambda: itertools.chain.from_iterable(map(self._file, files)))

    def _file(self, path: Path) -> Samples:
        if path.is_dir():
            return self._test_data_set(path)
        with reporting("read", path), path.open("rb") as file:
            magic = file.read(6)
        if magic.startswith(b"PK"):
            return self._named(open_npz(path), path)
        port = self._only_port(str(path))
        if magic == b"\x93NUMPY" or path.suffix.lower() in (".npy", ".npz"):
            return self._column(port, open_npy(path), path)
        if path.suffix.lower() == ".pb":
            return self._column(port, open_tensor_proto(path)[1], path)
        return Samples(
            1, lambda: iter([self._sample(port, read_image(path, port, self.images), path, str(path), True)])
        )

    def _only_port(self, label: str) -> Port:
        if len(self.ports) != 1:
            names = ", ".join(f'"{port.name}"' for port in self.ports) or "none"
            raise ModelError(f"{label} is one input, and the model takes {names}; give a .npz or NAME=FILE")
        return self.ports[0]

    def _test_data_set(self, folder: Path) -> Samples:
        tensors = [open_tensor_proto(path) for path in sorted(folder.glob("input_*.pb"), key=_natural)]
        if {port.name for port in self.ports} <= {name for name, _ in tensors}:
            return self._named(dict(tensors), folder)
        return self._named({f"input_{index}": stored for index, (_, stored) in enumerate(tensors)}, folder)

    def _named(self, arrays: Mapping[str, Stored], path: Path | None) -> Samples:
        """Finds each input by its name, its source tensor's name or its position."""
        columns, found = [], []
        for index, port in enumerate(self.ports):
            names = [port.name, *(pattern.format(index) for pattern in _POSITIONAL)]
            name = next((name for name in names if name in arrays), None)
            if port.source and port.source.name in arrays and (self.dump or name is None):
                columns.append(self._column(port, arrays[port.source.name], path, as_source=True))
            elif name is not None:
                columns.append(self._column(port, arrays[name], path))
            else:
                continue
            found.append(port.name)
        self.require([*arrays, *(name for name in found if name not in arrays)], str(path or "the data"))
        return _side_by_side(columns)

    def _column(self, port: Port, stored: Stored, path: Path | None, as_source: bool = False) -> Samples:
        view = port.source if as_source else None
        shape = view.shape if view else stored.shape if UNKNOWN in port.shape else port.shape
        count, label = count_samples(shape, stored.shape), str(path or "the data")
        if count is None:
            raise ModelError(f'input "{port.name}" must have shape {shape}; found {stored.shape} in {label}')

        def stream() -> Iterator[Sample]:
            for index, run in enumerate(stored.parts(count)):
                array = run.reshape(shape)
                array = port_view(port, array) if view else array
                yield self._sample(port, array, path, f"{label}[{index}]" if count > 1 else label, self.real)

        return Samples(count, stream)

    def _sample(self, port: Port, array: Array, path: Path | None, label: str, real: bool) -> Sample:
        if real and array.dtype.kind == "f" and port.quantization and port.dtype.kind in "iu":
            return Sample({port.name: quantize(port, array)}, label, {port.name: array}, path)
        try:
            return Sample({port.name: port_array(port, array)}, label, path=path)
        except ModelError as error:
            error.file = path
            raise
