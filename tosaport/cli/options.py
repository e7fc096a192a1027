"""Options that several commands share."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tosaport.formats.spelling import parse_numbers, parse_shape, parse_size
from tosaport.stages import DEVICES

if TYPE_CHECKING:
    from tosaport.loading import LoadKeywords


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if value == "":  # as from a shell variable that is not set, which would otherwise mean "."
            self.fail("the path is empty", param, ctx)
        return STDOUT if value == "/dev/stdout" else Path(value)


STDOUT = Path("-")
PATH = _Path()


def model_path(_ctx: click.Context, _param: click.Parameter, path: Path) -> Path:
    return Path("/dev/stdin") if str(path) == "-" else path


model_argument = click.argument("model", type=PATH, callback=model_path)
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES, case_sensitive=False),
    default="numpy",
    help="Where SPIR-V kernels run.",
)
target_option = click.option(
    "--target", metavar="TARGET", help="Such as TOSA-1.0+INT+doubleround, or a device such as ethos-u55."
)


def split_list(_ctx: click.Context, _param: click.Parameter, texts: Sequence[str]) -> list[str]:
    r"""Names, from an option that may be repeated or hold a list. `\,` is a comma within a name."""
    names = [name.replace(r"\,", ",") for text in texts for name in re.split(r"(?<!\\), *", text) if name]
    if texts and not names:  # as from a shell variable that is not set, which would otherwise mean all
        raise click.BadParameter("the list is empty")
    return names


def _feature_list(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    return split_list(ctx, param, list(filter(None, texts))) if texts else None


vulkan_features_option = click.option(
    "--vulkan-features",
    metavar="NAME,...",
    multiple=True,
    callback=_feature_list,
    help="What the device has, as vulkaninfo names it, such as shaderIntegerDotProduct.",
)


def _assignments(parse: Callable[[str], Any]) -> Callable[..., dict[str, Any]]:
    def callback(_ctx: click.Context, param: click.Option, texts: Sequence[str]) -> dict[str, Any]:
        parsed: dict[str, Any] = {}
        for text in chain.from_iterable(map(_listed_assignments, texts)):
            try:
                name, value = _split_assignment(text)
                if name in parsed:
                    raise click.BadParameter(f'"{name}" is given twice')
                parsed[name] = parse(value)
            except (ValueError, RecursionError):
                raise click.BadParameter(f'expected {param.metavar}; found "{text}"') from None
        return parsed

    return callback


def _listed_assignments(text: str) -> list[str]:
    """Splits "batch=1,length=128", or "a=1x3 b=2x4". An odder name needs an option to itself."""
    parts = re.split(r"(?<=[\d\])])[,; ]+(?=[A-Za-z_/][\w./:-]*=)", text)
    return parts if all(re.fullmatch(r"[\w./:-]+=[^=]+", part) for part in parts) else [text]


def _split_assignment(text: str) -> tuple[str, str]:
    """A tensor's name may hold `=`, and so may the path of a file."""
    splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("(?<=.)=", text)]
    if not splits:
        raise ValueError(text)
    files = (pair for pair in splits if pair[1].lower().endswith(".npy") and Path(pair[1]).exists())
    return next(files, splits[-1])


def _parse_constant(text: str) -> Any:
    import numpy as np

    from tosaport.formats.arrays import read_npy

    if text.lower().endswith(".npy"):
        return read_npy(Path(text))
    array = np.array(parse_numbers(text))
    if array.dtype.kind not in "biuf":
        raise ValueError(text)
    return array


def _named(flag: str, keyword: str, metavar: str, parse: Callable[[str], Any], help: str) -> Any:
    return click.option(
        flag, keyword, metavar=metavar, multiple=True, callback=_assignments(parse), help=help
    )


def _cut(flag: str, help: str) -> Any:
    return click.option(flag, metavar="NAME,...", multiple=True, callback=split_list, help=help)


_LOAD_OPTIONS = {
    "shapes": _named("--shape", "shapes", "NAME=1,3,224,224", parse_shape, "Set an input's shape."),
    "dims": _named("--dim", "dims", "NAME=SIZE", parse_size, "Set a named dimension, such as batch."),
    "constants": _named("--const", "constants", "NAME=VALUE|FILE.npy", _parse_constant, "Freeze an input."),
    "inputs": _cut("--inputs", "Start the model at these tensors."),
    "outputs": _cut("--outputs", "End the model at these tensors."),
    "signature": click.option("--signature", metavar="NAME", help="Which TFLite signature to convert."),
    "target": target_option,
    "match": click.option(
        "--match",
        type=click.Choice(["litert", "tflite-micro"], case_sensitive=False),
        help="Whose integer kernels to reproduce (default: litert).",
    ),
    "quantized_io": click.option(
        "--quantized-io", is_flag=True, help="Drop float conversions at the boundary."
    ),
    "layout": click.option(
        "--layout",
        type=click.Choice(["source", "nhwc"], case_sensitive=False),
        help="nhwc drops the transposes at the boundary.",
    ),
}


def load_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds every load option, and passes those that were given as one argument, `load`."""

    @functools.wraps(command)
    def with_load(**arguments: Any) -> None:
        given: Any = {keyword: value for keyword in _LOAD_OPTIONS if (value := arguments.pop(keyword))}
        load: LoadKeywords = given
        command(load=load, **arguments)

    for option in reversed(_LOAD_OPTIONS.values()):
        with_load = option(with_load)
    return with_load
