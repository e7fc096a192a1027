"""Reading without copying, and writing whole or not at all."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tosaport.errors import ModelError


@contextmanager
def reporting(verb: str, path: Path) -> Iterator[None]:
    """Turns the system's error about `path` into ours."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot {verb} {path}: {error.strerror or error}") from None


def map_file(path: Path) -> memoryview:
    with reporting("read", path), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return memoryview(file.read())  # mmap refuses an empty file or a pipe
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path at which to build a file or folder, which then takes the place of `path` in one step."""
    with reporting("write", path):
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tosaport-", dir=path.parent) as scratch:
            draft = Path(scratch, "draft", path.name)
            draft.parent.mkdir()
            yield draft
            if draft.is_dir() and path.is_dir():
                _replace_folder(draft, path, Path(scratch, "previous"))
            else:
                draft.replace(path)


def _replace_folder(draft: Path, path: Path, previous: Path) -> None:
    # A rename cannot replace a folder that has files in it.
    path.rename(previous)
    try:
        draft.rename(path)
    except BaseException:
        previous.rename(path)
        raise


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with reporting("write", path), path.open("wb") as stream:
            yield stream
        return
    with staged(path) as draft, draft.open("wb") as stream:
        yield stream
        if path.exists():
            shutil.copymode(path, draft)


def write_text(path: Path, text: str) -> None:
    with writing(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
