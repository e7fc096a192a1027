"""Getting an entry's files onto this machine, and knowing them by their hashes."""

from __future__ import annotations

import hashlib
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tosaport.errors import ModelError
from tosaport.formats.detect import MODEL_SUFFIXES, detect_format
from tosaport.formats.files import map_file, reporting, staged
from tosaport.zoo.manifest import Entry
from tosaport.zoo.urls import without_secrets

DOWNLOAD_TIMEOUT_SECONDS = 60


def sha256_of(path: Path) -> str:
    with reporting("read", path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"cannot read {path}: it is not a file")
        return _sha256_of(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1 << 17)  # many models may share one folder of data
def _sha256_of(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashes_under(path: Path) -> dict[Path, str]:
    """Of a file, or of every file in a folder."""
    with reporting("read", path):
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return {file: sha256_of(file) for file in files}


def model_hashes(model: Path) -> dict[Path, str]:
    """Of a model and of whichever of its external data is there."""
    with reporting("read", model):
        return {file: sha256_of(file) for file in (model, *filter(Path.is_file, _companions(model)))}


def _companions(model: Path) -> list[Path]:
    # Few models name a file at all, and the others need not pay for the frontend's import or a parse.
    if not re.search(rb"\x0a\x08location", map_file(model)):
        return []
    from tosaport.frontends.onnx.companions import external_data_files

    return external_data_files(model)


def acquire(entry: Entry, downloads: Path) -> Path:
    """The model's file, with the hash that the entry asks for. A local `path` is preferred to a download."""
    with reporting("read", entry.path or downloads):
        is_local = entry.path is not None and entry.path.exists()
    if "url" in entry.settings and not is_local:
        return _from_url(entry.settings["url"], entry.settings["sha256"], downloads)
    path = _from_hub(entry, downloads) if "huggingface" in entry.settings and not is_local else entry.path
    assert path is not None
    _require_hash(path, entry.settings.get("sha256"), str(path))
    return path


def _require_hash(path: Path, expected: str | None, origin: str) -> None:
    found = sha256_of(path)
    if expected in (None, found):
        return
    message = f"wrong hash: {origin} has sha256 {found}; the manifest says {expected}"
    try:
        detect_format(map_file(path))
    except ModelError as mistake:  # such as a Git LFS pointer, or a page that asks to log in
        message += f"\n{mistake}"
    raise ModelError(message)


def _is_there(path: Path, sha256: str | None) -> bool:
    with reporting("read", path):
        return path.exists() and sha256_of(path) == sha256


@contextmanager
def _downloading() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each client library has a family of its own
        raise ModelError(f"download failed: {without_secrets(str(error))}") from None


def _from_url(url: str, sha256: str, downloads: Path) -> Path:
    with _downloading():
        suffix = PurePosixPath(urlsplit(url).path).suffix.lower()  # the user's next tool may go by it
    path = downloads / (sha256 + suffix if suffix in MODEL_SUFFIXES else sha256)
    if not _is_there(path, sha256):
        import pooch

        download = pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT_SECONDS, chunk_size=1 << 20)
        with staged(path) as draft:
            with _downloading():
                download(url, draft, pooch=None)
            _require_hash(draft, sha256, without_secrets(url))
    return path


def _from_hub(entry: Entry, downloads: Path) -> Path:
    repository, revision, sha256 = map(entry.settings.get, ("huggingface", "revision", "sha256"))
    # Plain files rather than the hub cache's links, so that external data sits beside its model. Each
    # version of the model has its own folder, so that it never meets another's weights.
    folder = downloads / hashlib.sha256(f"{repository}@{revision}@{sha256}".encode()).hexdigest()[:16]

    def fetch(path: Path) -> None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
        name = path.relative_to(folder).as_posix()
        with _downloading():
            hf_hub_download(str(repository), name, revision=revision, local_dir=folder)

    model = folder / str(entry.settings["file"])
    if not _is_there(model, sha256):
        fetch(model)
    for companion in _companions(model):
        if sha256 is None or not companion.exists():
            fetch(companion)
    return model
