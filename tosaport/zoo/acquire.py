"""Getting an entry's files onto this machine, and knowing them by their hashes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from tosaport.errors import ModelError
from tosaport.formats.files import map_file, real_path, reporting
from tosaport.zoo.manifest import Entry

DOWNLOAD_TIMEOUT_SECONDS = 60


def sha256_of(path: Path) -> str:
    with reporting("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def acquire(entry: Entry, downloads: Path) -> tuple[Path, str]:
    """The model's file and its hash. A local `path` is preferred to a download. Raises ModelError."""
    is_remote = "url" in entry.settings or "huggingface" in entry.settings
    if entry.path is not None and (entry.path.exists() or not is_remote):
        path = entry.path
    else:
        try:
            path = _from_url(entry, downloads) if "url" in entry.settings else _from_hub(entry, downloads)
        except Exception as error:  # each client library has a family of its own
            raise ModelError(f"download failed: {error}") from None
    found, expected = sha256_of(path), entry.settings.get("sha256", "").lower()
    if expected and found != expected:
        raise ModelError(f"wrong hash: {path} has sha256 {found}; the manifest says {expected}")
    return path, found


def _from_url(entry: Entry, downloads: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("ERROR")
    digest = entry.settings["sha256"].lower()
    downloader = pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT_SECONDS)
    return Path(pooch.retrieve(entry.settings["url"], digest, digest, downloads, downloader=downloader))


def _from_hub(entry: Entry, downloads: Path) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    repository, revision = entry.settings["huggingface"], entry.settings.get("revision")
    # Plain files rather than the hub cache's links, so that external data sits beside its model.
    folder = downloads / hashlib.sha256(f"{repository}@{revision}".encode()).hexdigest()[:16]

    def fetch(path: Path) -> None:
        hf_hub_download(repository, path.relative_to(folder).as_posix(), revision=revision, local_dir=folder)

    model = folder / str(entry.settings["file"])
    if not (model.exists() and sha256_of(model) == entry.settings.get("sha256", "").lower()):
        fetch(model)
    for companion in external_data_files(model):
        if not companion.exists() or "sha256" not in entry.settings:
            fetch(companion)
    return model


def external_data_files(model: Path) -> list[Path]:
    """The files beside an ONNX model that hold its weights."""
    data = map_file(model)
    # An external tensor has the entry key = "location", value = its file. The value's length is a varint.
    entries = re.finditer(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])", data)
    names = {bytes(data[entry.end() : entry.end() + _varint(entry[1])]) for entry in entries}
    paths = (model.parent / name.decode(errors="replace") for name in sorted(names) if b"\0" not in name)
    return [path for path in paths if real_path(path).is_relative_to(real_path(model.parent))]


def _varint(encoded: bytes) -> int:
    return sum((byte & 0x7F) << 7 * position for position, byte in enumerate(encoded))


def files_under(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from sorted(found for found in path.rglob("*") if found.is_file())
    else:
        yield path
