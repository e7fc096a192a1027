"""Reading without copying, and writing whole or not at all."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tosaport.errors import ModelError

MAPPED_FROM_BYTES = 1 << 23
"""A smaller file is read instead, which costs little and frees the program from it."""

_SCRATCH_PREFIX = ".tosaport-"
_OPEN_STREAM = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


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
        if path.is_dir() and (os.path.ismount(path) or path.samefile(os.curdir)):
            reason = "it is the current folder or a mount"
            raise ModelError(f"cannot replace {path} whole, as {reason}; name a folder inside it")
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(path.parent)
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=path.parent) as scratch,
            Path(scratch, "lock").open("wb") as lock,
        ):
            _take(lock)
            draft = Path(scratch, "draft", path.name)
            draft.parent.mkdir()
            yield draft
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            if draft.is_dir() and path.is_dir():
                _replace_folder(draft, path, Path(scratch, "previous"))
            else:
                draft.replace(path)


@cache  # once for each folder, since listing it for each of many files would be quadratic
def _remove_abandoned_drafts(folder: Path) -> None:
    """Those of killed runs. A live run locks its scratch folder before it puts "draft" there."""
    for drafts in list(folder.glob(f"{_SCRATCH_PREFIX}*/draft")):
        with suppress(OSError), drafts.with_name("lock").open("r+b") as lock:
            if _take(lock):
                shutil.rmtree(drafts.parent)


def _take(lock: BinaryIO) -> bool:
    """Whether this got the lock, which lasts until the file is closed or its process dies."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _replace_folder(draft: Path, path: Path, previous: Path) -> None:
    """A rename cannot replace a folder that has files in it, so that one moves aside first."""
    try:
        path.rename(previous)
        draft.rename(path)
    except BaseException:
        if previous.exists() and not path.exists():
            previous.rename(path)
        raise


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    require_writable(path)
    # A device must not be replaced, nor must the file that a shell has put behind /dev/stdout.
    if _OPEN_STREAM.fullmatch(str(path)) or (path.exists() and not path.is_file()):
        # Writers seek and tell, which a device or pipe cannot, so it gets a copy of the finished file.
        with reporting("write", path), tempfile.TemporaryFile() as whole:
            yield whole
            whole.seek(0)
            with path.open("ab") as device:
                shutil.copyfileobj(whole, device)
        return
    with staged(path) as draft, draft.open("wb") as stream:
        yield stream


def write_text(path: Path, text: str) -> None:
    with writing(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
