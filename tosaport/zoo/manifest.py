"""Which models a zoo holds: from a TOML manifest, or from a plain folder."""

from __future__ import annotations

import fnmatch
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tosaport.errors import ModelError, unknown_name
from tosaport.formats.detect import MODEL_SUFFIXES
from tosaport.formats.files import map_file, real_path, reporting
from tosaport.zoo.keys import FILE_KEYS, IDENTITY_KEYS, SHARED_KEYS, read_settings
from tosaport.zoo.urls import without_secrets

MANIFEST_VERSION = 1

_TOP_LEVEL_KEYS = ("version", "defaults", "model")
_NEEDS = {
    "huggingface": "file",
    "file": "huggingface",
    "revision": "huggingface",
    "url": "sha256",
    "labels": "data",
    "min_sqnr": "against",
    "min_agreement": "against",
}


@dataclass(frozen=True)
class Entry:
    """One model. `settings` holds its other keys."""

    name: str
    path: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.name, *self.settings.get("tags", ()))

    def matches(self, pattern: str) -> bool:
        return any(pattern == label or fnmatch.fnmatchcase(label, pattern) for label in self.labels)


def read_zoo(source: Path, models_dir: Path | None = None) -> list[Entry]:
    """The entries of a manifest or folder. A manifest's paths start from `models_dir`, or from beside it."""
    if models_dir is not None and not models_dir.is_dir():
        raise ModelError(f"--models-dir {models_dir} is not a folder")
    if source.is_dir():
        if models_dir is not None:
            raise ModelError(f"--models-dir relocates a manifest's paths, and {source} is a folder")
        return _folder_entries(real_path(source))
    if source.suffix.lower() in MODEL_SUFFIXES:
        raise ModelError(f"{source}: a zoo is a folder or a manifest; for one model, use `tosaport check`")
    content = map_file(source)
    try:
        manifest = tomllib.loads(str(content, "utf-8-sig"))
        return _manifest_entries(manifest, _Root(models_dir or source.parent))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{source}: not a TOML manifest in UTF-8: {error}") from None
    except ModelError as error:
        error.file = source
        raise


def select(entries: Sequence[Entry], patterns: Sequence[str]) -> list[Entry]:
    """Those with a name or tag that matches any of `patterns`; all of them, with no patterns."""
    for pattern in patterns:
        if not any(entry.matches(pattern) for entry in entries):
            labels = (label for entry in entries for label in entry.labels)
            raise unknown_name("model or tag", pattern, dict.fromkeys(labels))
    if not entries:
        raise ModelError("the zoo has no models: add [[model]] entries, or .onnx and .tflite files")
    return [entry for entry in entries if not patterns or any(map(entry.matches, patterns))]


def _folder_entries(folder: Path) -> list[Entry]:
    entries = []
    for path in _models_under(folder, set()):
        # One baseline serves every machine, whatever its locale.
        name = os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")
        entries.append(Entry(name, path))
    return sorted(entries, key=lambda entry: entry.name)


def _models_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, but enters each folder once. Hidden files include the "._" twins that macOS makes."""
    seen.add(real_path(folder))
    with reporting("read", folder):
        visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
        for path in sorted(visible, key=lambda path: (path.is_symlink(), path)):
            if not path.is_dir():
                if path.suffix.lower() in MODEL_SUFFIXES:
                    yield path
            elif real_path(path) not in seen:
                yield from _models_under(path, seen)


class _Root:
    """The folder that a manifest's paths start from, and may not leave."""

    def __init__(self, folder: Path) -> None:
        self._folder = real_path(folder)
        self._checked: set[Path] = set()  # many models may share one folder of data

    def path(self, text: str, where: str) -> Path:
        path = Path(os.path.normpath(self._folder / text.replace("\\", "/")))
        if path not in self._checked:
            self._require_inside(path, text, where)
            with reporting("read", path):
                for link in filter(Path.is_symlink, path.rglob("*")):
                    self._require_inside(link, str(link), where)
            self._checked.add(path)
        return path

    def _require_inside(self, path: Path, text: str, where: str) -> None:
        if not real_path(path).is_relative_to(self._folder):
            advice = "Use --models-dir to start from another folder"
            raise ModelError(f'{where} leaves {self._folder}; found "{text}". {advice}')


def _manifest_entries(manifest: dict[str, Any], root: _Root) -> list[Entry]:
    version = manifest.get("version", MANIFEST_VERSION)
    if str(version) != str(MANIFEST_VERSION):
        raise ModelError(
            f"version {version!r} is not one that this release reads; it reads {MANIFEST_VERSION}"
        )
    for key in manifest:
        if key not in _TOP_LEVEL_KEYS:
            raise unknown_name("top-level key", key, _TOP_LEVEL_KEYS)
    tables = manifest.get("model", [])
    if not isinstance(tables, list):
        raise ModelError("each model needs its own [[model]] heading, with double brackets")
    defaults = read_settings(manifest.get("defaults", {}), SHARED_KEYS, "[defaults]")
    entries: dict[str, Entry] = {}
    for number, table in enumerate(tables, start=1):
        entry = _entry(number, table, defaults, root)
        if entries.setdefault(entry.name, entry) is not entry:
            raise ModelError(f'model {number}: the name "{entry.name}" is taken; give it another "name"')
    return [_with_files(entry, entries, root) for entry in entries.values()]


def _entry(number: int, table: Any, defaults: Mapping[str, Any], root: _Root) -> Entry:
    name = _name(table)
    where = f'model {number} ("{name}")' if name else f"model {number}"
    own = read_settings(table, IDENTITY_KEYS | SHARED_KEYS, where)
    settings = {**defaults, **own}
    if not {"path", "url", "huggingface"} & settings.keys():
        raise ModelError(f'{where}: needs "path", "url" or "huggingface"')
    if {"url", "huggingface"} <= settings.keys():
        raise ModelError(f'{where}: has both "url" and "huggingface"; keep one')
    for key, needed in _NEEDS.items():
        if key in settings and needed not in settings:
            if key in own:
                raise ModelError(f'{where}: "{key}" needs "{needed}" too')
            del settings[key]  # a default is for the models that it can apply to
    path = root.path(settings["path"], f'{where}: "path"') if "path" in settings else None
    return Entry(name, path, settings)


def _name(table: Any) -> str:
    if not isinstance(table, dict):
        return ""
    given = (str(table[key]) for key in ("name", "path", "huggingface") if key in table)
    return next(given, without_secrets(str(table.get("url", ""))))


def _with_files(entry: Entry, entries: Mapping[str, Entry], root: _Root) -> Entry:
    """With `data` and `labels` as paths, and `against` as the entry that it names or a new one."""
    settings = dict(entry.settings)
    for key in FILE_KEYS:
        if key == "against" and settings.get(key) in entries:
            settings[key] = entries[settings[key]]
        elif key in settings:
            path = root.path(settings[key], f'model "{entry.name}": "{key}"')
            settings[key] = Entry(settings[key], path) if key == "against" else path
    return replace(entry, settings=settings)
