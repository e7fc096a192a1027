"""The keys of a manifest's entries, and how each one's value is read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tosaport.errors import ModelError, unknown_name
from tosaport.formats.spelling import parse_shape
from tosaport.stages import DEVICES, STAGES
from tosaport.zoo.urls import without_secrets


class _Kind(NamedTuple):
    """`read` gives a value in its plain form. It raises ValueError, or a ModelError that says more."""

    description: str
    read: Callable[[Any], Any]


def _where(description: str, accepts: Callable[[Any], object]) -> _Kind:
    def read(value: Any) -> Any:
        if not accepts(value):
            raise ValueError(value)
        return value

    return _Kind(description, read)


def _text_like(description: str, pattern: str) -> _Kind:
    return _where(description, lambda value: isinstance(value, str) and re.fullmatch(pattern, value))


def _one_of(*choices: str) -> _Kind:
    exact = _text_like(" or ".join(f'"{choice}"' for choice in choices), "|".join(choices))
    return _Kind(exact.description, lambda value: exact.read(_TEXT.read(value).lower()))


def _list_of(description: str, item: _Kind) -> _Kind:
    """A lone value stands for a list of one."""
    return _Kind(description, lambda value: [item.read(each) for each in _listed(value)])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _table_of(example: str, read: Callable[[Any], Any]) -> _Kind:
    return _Kind(f"a table such as {example}", lambda table: {n: read(value) for n, value in _by_name(table)})


def _by_name(table: Any) -> Iterator[tuple[str, Any]]:
    """TOML reads a bare name with a dot, such as PyTorch's input.1, as one table within another."""
    if not isinstance(table, dict):
        raise ValueError(table)
    for name, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{rest}", inner) for rest, inner in _by_name(value))
        else:
            yield name, value


def _is_integer(value: Any) -> bool:
    """As TOML defines one. Python's reader takes any number of digits."""
    return type(value) is int and abs(value) < 1 << 63


def _shape(value: Any) -> list[int]:
    return list(parse_shape(value) if isinstance(value, str) else map(_SIZE.read, _listed(value)))


def _constant(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_constant, value))
    return value if isinstance(value, bool) else _NUMBER.read(value)


def _sha256(value: Any) -> str:
    return str(_text_like("", "[0-9a-f]{64}").read(_TEXT.read(value).lower().removeprefix("sha256:")))


def _stages(value: Any) -> list[str]:
    if value == []:
        raise ValueError(value)
    return list(map(_STAGE.read, _listed(value)))


def _target(value: Any) -> Any:
    from tosaport.tosa.target import Target

    Target.parse(_TEXT.read(value))
    return value


def _image_option(key: str, kind: _Kind) -> _Kind:
    def read(value: Any) -> Any:
        from tosaport.validate.images import ImageOptions

        try:
            return getattr(ImageOptions(**{key: kind.read(value)}), key)
        except ModelError:  # which names an option of the command line
            raise ValueError(value) from None

    return _Kind(kind.description, read)


_TEXT = _text_like("a string", r"[^\0]+")
_PATH = _text_like("a path", r"[^\0]+")
_FLAG = _where("true or false", lambda value: isinstance(value, bool))
_NUMBER = _where("a number", lambda value: type(value) is float or _is_integer(value))
_POSITIVE = _where("a number above 0", lambda value: _NUMBER.read(value) > 0)
_SIZE = _where("a whole number", lambda value: _is_integer(value) and value >= 0)
_TEXTS = _list_of("a list of strings", _TEXT)
_STAGE = _one_of(*STAGES, "all")
_RESIZE = _Kind('"stretch", "crop", "pad", "none" or a size', lambda value: str(value).lower())

IDENTITY_KEYS = {
    "name": _TEXT,
    "path": _PATH,
    "url": _text_like("an http or https URL", r"https?://\S+"),
    "huggingface": _text_like('a repository such as "Xenova/all-MiniLM-L6-v2"', r"[\w.-]+(/[\w.-]+)?"),
    "file": _text_like(
        'a path in the repository, such as "onnx/model.onnx"', r"(?!/|(.*/)?\.\.(/|$))[^\0\\\n]+"
    ),
    "revision": _TEXT,
    "sha256": _Kind("64 hexadecimal digits", _sha256),
}
LOAD_KEYS = {
    "shapes": _table_of("{ x = [1, 3, 224, 224] }", _shape),
    "dims": _table_of("{ batch = 1 }", _SIZE.read),
    "constants": _table_of("{ sr = 16000 }", _constant),
    "inputs": _TEXTS,
    "outputs": _TEXTS,
    "signature": _TEXT,
    "target": _Kind("a string", _target),
    "match": _one_of("litert", "tflite-micro"),
    "quantized_io": _FLAG,
    "layout": _one_of("source", "nhwc"),
}
IMAGE_KEYS = {
    "mean": _image_option("mean", _list_of("a list of finite numbers", _NUMBER)),
    "std": _image_option("std", _list_of("a list of finite numbers other than 0", _NUMBER)),
    "bgr": _FLAG,
    "resize": _image_option("resize", _RESIZE),
}
CHECK_KEYS = {
    "device": _one_of(*DEVICES),
    "samples": _where("a whole number above 0", lambda value: _SIZE.read(value) > 0),
    "seed": _SIZE,
    "min_sqnr": _NUMBER,
    "min_agreement": _where("a share from 0 to 1", lambda value: 0 <= _NUMBER.read(value) <= 1),
}
FILE_KEYS = dict.fromkeys(("data", "labels", "against"), _PATH)
SHARED_KEYS = {
    **LOAD_KEYS,
    **IMAGE_KEYS,
    **CHECK_KEYS,
    **FILE_KEYS,
    "license": _TEXT,
    "source": _TEXT,
    "tags": _TEXTS,
    "stages": _Kind(f"a list of {_STAGE.description}", _stages),
    "timeout": _POSITIVE,
    "memory_mb": _POSITIVE,
}
"""Those that `[defaults]` may hold too."""


def read_settings(table: Any, kinds: Mapping[str, _Kind], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ModelError(f"{where} must be a table; found {without_secrets(repr(table))}")
    settings = {}
    for spelled, value in table.items():
        key = "license" if spelled == "licence" else spelled
        if key not in kinds:
            raise ModelError(f"{where}: {unknown_name('key', key, kinds)}")
        try:
            settings[key] = kinds[key].read(value)
        except ValueError:
            found = without_secrets(repr(value)) if key == "url" else repr(value)
            raise ModelError(f'{where}: "{key}" must be {kinds[key].description}; found {found}') from None
        except ModelError as error:
            raise ModelError(f'{where}: "{key}": {error}') from None
    return settings
