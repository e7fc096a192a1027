"""Which models a zoo holds: from a TOML manifest, or from a plain folder."""

from __future__ import annotations

import fnmatch
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tosaport.errors import ModelError, unknown_name
from tosaport.formats.files import real_path, reporting
from tosaport.stages import DEVICES, STAGES

MANIFEST_VERSION = 1
MODEL_SUFFIXES = (".onnx", ".tflite")


@dataclass(frozen=True)
class Entry:
    """One model. `settings` holds its other keys, checked but as the manifest spells them."""

    name: str
    path: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def matches(self, pattern: str) -> bool:
        labels = (self.name, *self.settings.get("tags", ()))
        return any(pattern == label or fnmatch.fnmatchcase(label, pattern) for label in labels)


class _Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], object]


def _list_of(description: str, item: _Kind) -> _Kind:
    return _Kind(description, lambda value: isinstance(value, list) and all(map(item.accepts, value)))


def _table_of(description: str, item: _Kind) -> _Kind:
    return _Kind(
        description, lambda value: isinstance(value, dict) and all(map(item.accepts, value.values()))
    )


def _text_like(description: str, pattern: str) -> _Kind:
    return _Kind(description, lambda value: isinstance(value, str) and re.fullmatch(pattern, value))


def _one_of(*choices: str) -> _Kind:
    return _text_like(" or ".join(f'"{choice}"' for choice in choices), "|".join(choices))


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if isinstance(value, list) else isinstance(value, int | float)


_TEXT = _text_like("a string", r"[^\0]+")
_PATH = _text_like("a path", r"[^\0]+")
_FLAG = _Kind("true or false", lambda value: isinstance(value, bool))
_NUMBER = _Kind("a number", lambda value: type(value) in (int, float))
_POSITIVE = _Kind("a number above 0", lambda value: _NUMBER.accepts(value) and value > 0)
_COUNT = _Kind("a whole number above 0", lambda value: type(value) is int and value > 0)
_SIZE = _Kind("a whole number", lambda value: type(value) is int and value >= 0)
_TEXTS = _list_of("a list of strings", _TEXT)
_NUMBERS = _list_of("a list of numbers", _NUMBER)
_STAGE = _one_of(*STAGES, "all")

_IDENTITY_KEYS = {
    "name": _TEXT,
    "path": _PATH,
    "url": _text_like("an http or https URL", r"https?://\S+"),
    "huggingface": _text_like('a repository such as "Xenova/all-MiniLM-L6-v2"', r"[\w.-]+(/[\w.-]+)?"),
    "file": _PATH,
    "revision": _TEXT,
    "sha256": _text_like("64 hexadecimal digits", "[0-9a-fA-F]{64}"),
}
LOAD_KEYS = {
    "shapes": _table_of("a table such as { x = [1, 3, 224, 224] }", _list_of("", _SIZE)),
    "dims": _table_of("a table such as { batch = 1 }", _SIZE),
    "constants": _table_of("a table such as { sr = 16000 }", _Kind("", _is_numbers)),
    "inputs": _TEXTS,
    "outputs": _TEXTS,
    "signature": _TEXT,
    "target": _TEXT,
    "match": _one_of("litert", "tflite-micro"),
    "quantized_io": _FLAG,
    "layout": _one_of("source", "nhwc"),
}
IMAGE_KEYS = {"mean": _NUMBERS, "std": _NUMBERS, "bgr": _FLAG, "resize": _TEXT}
FILE_KEYS = ("data", "labels", "against")
_SHARED_KEYS = {
    **LOAD_KEYS,
    **IMAGE_KEYS,
    **dict.fromkeys(FILE_KEYS, _PATH),
    "license": _TEXT,
    "source": _TEXT,
    "tags": _TEXTS,
    "stages": _Kind(
        f"a list of {_STAGE.description}", lambda value: value and _list_of("", _STAGE).accepts(value)
    ),
    "device": _one_of(*DEVICES),
    "samples": _COUNT,
    "seed": _SIZE,
    "min_sqnr": _NUMBER,
    "min_agreement": _NUMBER,
    "timeout": _POSITIVE,
    "memory_mb": _POSITIVE,
}


def read_zoo(source: Path, models_dir: Path | None = None) -> list[Entry]:
    """The entries of a manifest or folder. A manifest's paths start from `models_dir`, or from beside it."""
    if models_dir is not None and not models_dir.is_dir():
        raise ModelError(f"--models-dir {models_dir} is not a folder")
    if source.is_dir():
        return _folder_entries(source)
    with reporting("read", source):
        content = source.read_bytes()
    try:
        return _manifest_entries(tomllib.loads(content.decode("utf-8-sig")), models_dir or source.parent)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ModelError(f"{source}: not a TOML manifest in UTF-8: {error}") from None
    except ModelError as error:
        error.file = source
        raise


def select(entries: Sequence[Entry], patterns: Sequence[str]) -> list[Entry]:
    """Those with a name or tag that matches any of `patterns`; all of them, with no patterns."""
    for pattern in patterns:
        if not any(entry.matches(pattern) for entry in entries):
            labels = [label for entry in entries for label in (entry.name, *entry.settings.get("tags", ()))]
            raise unknown_name("model or tag", pattern, dict.fromkeys(labels))
    if not entries:
        raise ModelError("the zoo has no models: add [[model]] entries, or .onnx and .tflite files")
    return [entry for entry in entries if not patterns or any(map(entry.matches, patterns))]


def _folder_entries(folder: Path) -> list[Entry]:
    found = (
        path for path in folder.rglob("*") if path.suffix.lower() in MODEL_SUFFIXES and not path.is_dir()
    )
    names = {path.relative_to(folder).as_posix(): path.absolute() for path in found}
    # Hidden files include the "._" twins that macOS leaves in archives.
    return [Entry(name, names[name]) for name in sorted(names) if not re.search(r"(^|/)\.", name)]


def _manifest_entries(manifest: dict[str, Any], root: Path) -> list[Entry]:
    for key in manifest:
        if key not in ("version", "defaults", "model"):
            raise unknown_name("top-level key", key, ("version", "defaults", "model"))
    if manifest.get("version", MANIFEST_VERSION) != MANIFEST_VERSION:
        raise ModelError(f"version {manifest['version']!r} is not one that this release reads; it reads 1")
    tables = manifest.get("model", [])
    if not isinstance(tables, list):
        raise ModelError("each model needs its own [[model]] heading, with double brackets")
    defaults = _checked(manifest.get("defaults", {}), _SHARED_KEYS, "[defaults]")
    entries: dict[str, Entry] = {}
    for number, table in enumerate(tables, start=1):
        entry = _entry(number, table, defaults, root)
        if entries.setdefault(entry.name, entry) is not entry:
            raise ModelError(f'model {number}: the name "{entry.name}" is taken; give it another "name"')
    return [_with_files(entry, entries, root) for entry in entries.values()]


def _checked(table: Any, kinds: Mapping[str, _Kind], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ModelError(f"{where} must be a table; found {table!r}")
    settings = {"license" if key == "licence" else key: value for key, value in table.items()}
    for key, value in settings.items():
        if key not in kinds:
            raise ModelError(f"{where}: {unknown_name('key', key, kinds)}")
        if not kinds[key].accepts(value):
            raise ModelError(f'{where}: "{key}" must be {kinds[key].description}; found {value!r}')
    return settings


def _entry(number: int, table: Any, defaults: Mapping[str, Any], root: Path) -> Entry:
    identity = table if isinstance(table, dict) else {}
    name = next((identity[key] for key in ("name", "path", "huggingface", "url") if key in identity), None)
    where = f'model {number} ("{name}")' if name else f"model {number}"
    settings = {**defaults, **_checked(table, _IDENTITY_KEYS | _SHARED_KEYS, where)}
    if not {"path", "url", "huggingface"} & settings.keys():
        raise ModelError(f'{where}: needs "path", "url" or "huggingface"')
    if {"url", "huggingface"} <= settings.keys():
        raise ModelError(f'{where}: has both "url" and "huggingface"; keep one')
    for key, needed in (("huggingface", "file"), ("url", "sha256"), ("labels", "data")):
        if key in settings and needed not in settings:
            raise ModelError(f'{where}: "{key}" needs "{needed}" too')
    if "file" in settings:
        _inside(root, settings["file"], f'{where}: "file"')
    path = _inside(root, settings["path"], f'{where}: "path"') if "path" in settings else None
    return Entry(str(name), path, settings)


def _with_files(entry: Entry, entries: Mapping[str, Entry], root: Path) -> Entry:
    """With `data` and `labels` as paths, and `against` as the entry that it names or a new one."""
    settings = dict(entry.settings)
    for key in FILE_KEYS:
        if key == "against" and settings.get(key) in entries:
            settings[key] = entries[settings[key]]
        elif key in settings:
            path = _inside(root, settings[key], f'model "{entry.name}": "{key}"')
            settings[key] = Entry(settings[key], path) if key == "against" else path
    return Entry(entry.name, entry.path, settings)


def _inside(root: Path, text: str, where: str) -> Path:
    root = real_path(root)
    path = root / PurePosixPath(text.replace("\\", "/"))
    for place in _with_links_below(path):
        if not real_path(place).is_relative_to(root):
            found = text if place == path else place
            raise ModelError(
                f'{where} leaves {root}; found "{found}". Use --models-dir to start from another folder'
            )
    return path


def _with_links_below(path: Path) -> Iterator[Path]:
    yield path
    with reporting("read", path):
        if path.is_dir():
            yield from (found for found in path.rglob("*") if found.is_symlink())
