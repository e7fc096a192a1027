"""numpy's array files, with no pickles either way."""

from __future__ import annotations

import math
import tempfile
import tokenize
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.files import reporting, writing
from tosaport.ir import Array, Shape

# numpy parses a header as Python, so it passes on that parser's errors too.
_DAMAGE = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def reading_arrays(path: Path) -> Iterator[None]:
    """Turns whatever a damaged .npy or .npz file raises into our error."""
    with reporting("read", path):
        try:
            yield
        except _DAMAGE as error:
            raise ModelError(f"{path} does not hold arrays of numbers: {error}") from None


def read_npy(path: Path) -> Array:
    # Mapping it first shows that the file is as long as its header says, before any memory is taken.
    with reading_arrays(path):
        mapped = np.lib.format.open_memmap(path, mode="r")
    return np.array(mapped, mapped.dtype.newbyteorder("="))


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, takes any name. bf16, fp8 and 4-bit types, which .npy lacks, are widened."""
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with _entry(archive, name) as entry:
                np.lib.format.write_array(entry, _storable(array), allow_pickle=False)


def write_stacked_npz(
    path: Path, samples: Iterable[Mapping[str, Array]], required: Iterable[str] = ()
) -> dict[str, Shape]:
    """Stacks the samples' arrays on a new first axis, with one sample in memory at a time.

    Returns the shapes written. An array that some sample lacks, or gives another shape, is left out
    unless it is `required`.
    """
    offsets: dict[tuple[str, Shape, np.dtype[Any]], list[int]] = defaultdict(list)
    count = 0
    # An archive's entries are written one after another, so the samples wait in a file.
    with reporting("write", Path(tempfile.gettempdir())), tempfile.TemporaryFile() as waiting:
        for arrays in samples:
            count += 1
            for name, array in zip(arrays, map(_storable, arrays.values()), strict=True):
                offsets[name, array.shape, array.dtype].append(waiting.tell())
                waiting.write(array.tobytes())
        complete = {kind: starts for kind, starts in offsets.items() if len(starts) == count}
        shapes = {name: (count, *shape) for name, shape, _ in complete}
        for name in required:
            if name not in shapes:
                raise ModelError(f'"{name}" changes shape between samples; run them one at a time')
        with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            for (name, shape, dtype), starts in complete.items():
                with _entry(archive, name) as entry:
                    header = {"descr": dtype.str, "fortran_order": False, "shape": shapes[name]}
                    np.lib.format.write_array_header_1_0(entry, header)
                    for start in starts:
                        waiting.seek(start)
                        entry.write(waiting.read(math.prod(shape) * dtype.itemsize))
    return shapes


def _storable(array: Array) -> Array:
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def _entry(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # zipfile would end the name at a null character.
    return archive.open(zipfile.ZipInfo(name.replace("\0", r"\x00") + ".npy"), "w", force_zip64=True)
