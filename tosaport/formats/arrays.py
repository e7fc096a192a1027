"""numpy's array files, with no pickles either way."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.files import reporting, writing
from tosaport.ir import Array


def read_npy(path: Path) -> Array:
    with reporting("read", path), path.open("rb") as file:
        try:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
        except ValueError as error:
            raise ModelError(f"{path} is not a .npy file of numbers: {error}") from None


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, takes any name. bf16, fp8 and 4-bit types, which .npy lacks, are widened."""
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.type.__module__ != "numpy":
                array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
