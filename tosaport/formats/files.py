"""Reading without copying, and writing whole or not at all."""

from __future__ import annotations

import mmap
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tosaport.errors import ModelError

MAPPED_FROM_BYTES = 1 << 23
"""A smaller file is read instead, which costs little and frees the program from it."""


@contextmanager
def reporting(verb: str, path: Path) -> Iterator[None]:
    """Turns the system's error about `path` into ours."""
    if "\0" in str(path):
        raise ModelError(f"cannot {verb} {str(path)!r}: a path holds no null character")
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot {verb} {path}: {error.strerror or error}") from None


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, leaves a loop of links for whoever opens it to report."""
    return Path(os.path.realpath(path))


def require_writable(path: Path) -> None:
    """Of a file. Renaming over one would otherwise ignore that it is read-only."""
    with reporting("write", path):
        if path.is_dir():
            raise ModelError(f"cannot write {path}: it is a folder; name a file")
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if nearest != path and not nearest.is_dir():
            raise ModelError(f"cannot write {path}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise ModelError(f"cannot write {path}: {nearest} is read-only; choose another path")


class MappedFile(NamedTuple):
    """A file whose bytes a program reads in place, as it was when it was mapped."""

    path: Path
    status: os.stat_result

    def require_unchanged(self) -> None:
        """Deleting or replacing the file leaves the mapping as it was. Writing into it does not."""
        try:
            now, then = self.path.stat(), self.status
        except OSError:
            return
        if os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise ModelError(f"{self.path} was overwritten after it was loaded; load it again")


_mapped: ContextVar[list[MappedFile] | None] = ContextVar("mapped", default=None)


@contextmanager
def noting_mapped_files() -> Iterator[list[MappedFile]]:
    mapped: list[MappedFile] = []
    token = _mapped.set(mapped)
    try:
        yield mapped
    finally:
        _mapped.reset(token)


def map_file(path: Path) -> memoryview:
    with reporting("read", path), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < MAPPED_FROM_BYTES:
            return memoryview(file.read(MAPPED_FROM_BYTES if stat.S_ISCHR(status.st_mode) else -1))
        if (mapped := _mapped.get()) is not None:
            mapped.append(MappedFile(path.absolute(), status))
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path at which to build a file or folder, which then takes the place of `path` in one step."""
    with reporting("write", path):
        path = real_path(path)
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
    require_writable(path)
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        # Writers seek and tell, which a device or pipe cannot, so it gets a copy of the finished file.
        with reporting("write", path), tempfile.TemporaryFile() as whole:
            yield whole
            whole.seek(0)
            with path.open("wb") as device:
                shutil.copyfileobj(whole, device)
        return
    with staged(path) as draft, draft.open("wb") as stream:
        yield stream
        if path.exists():
            shutil.copymode(path, draft)


def write_text(path: Path, text: str) -> None:
    with writing(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
