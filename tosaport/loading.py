"""`load`: from any supported file to a `Program`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from tosaport.errors import ModelError, TosaportError, refusing_whole_model, unknown_name
from tosaport.formats.detect import detect_format, reject_mistaken_folder
from tosaport.formats.files import map_file, noting_mapped_files, reporting
from tosaport.formats.spelling import parse_shape
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Module
from tosaport.ir.collector import collector_paused
from tosaport.program import LinalgProgram, Program, SpirvGraphProgram, SpirvProgram, TosaProgram
from tosaport.tosa.target import Target
from tosaport.transforms.pipeline import accept_tosa, finish_import

if TYPE_CHECKING:
    import onnx

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"
_Read = TypeVar("_Read")


class LoadKeywords(TypedDict, total=False):
    shapes: Mapping[str, Sequence[int]] | None
    dims: Mapping[str, int] | None
    constants: Mapping[str, ArrayLike] | None
    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    signature: str | None
    target: str | Target | None
    match: str | None
    quantized_io: bool
    layout: str | None


class ModelFile(NamedTuple):
    """A model's bytes and format. `path` is None for a model given in memory, and `data` is empty for a
    kernel folder or a `proto`."""

    format: str
    data: memoryview
    path: Path | None = None
    proto: onnx.ModelProto | None = None

    @property
    def is_source(self) -> bool:
        return self.format in ("onnx", "tflite")


@contextmanager
def naming_file(path: Path | None) -> Iterator[None]:
    """Errors raised inside say which file they are about."""
    try:
        yield
    except TosaportError as error:
        error.file = error.file or path
        raise


def open_model(model: ModelLike) -> ModelFile:
    if isinstance(model, bytes | bytearray | memoryview):
        data = memoryview(bytes(model))
        return ModelFile(detect_format(data), data)
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        with reporting("read", path):
            if path.is_dir():
                with naming_file(path):
                    reject_mistaken_folder(path)
                return ModelFile("kernels", memoryview(b""), path)
        data = map_file(path)
        with naming_file(path):
            return ModelFile(detect_format(data), data, path)
    if type(model).__name__ != "ModelProto":
        raise ModelError(f"a model is a path, bytes or an onnx.ModelProto; found {type(model).__name__}")
    return ModelFile("onnx", memoryview(b""), proto=model)


def load_options(**keywords: Unpack[LoadKeywords]) -> LoadOptions:
    for keyword in keywords:
        if keyword not in LoadKeywords.__annotations__:
            raise unknown_name("load option", keyword, LoadKeywords.__annotations__)
    target = keywords.get("target") or Target()
    match, layout = keywords.get("match") or "litert", keywords.get("layout") or "source"
    if match not in ("litert", "tflite-micro"):
        raise unknown_name("runtime to match", match, ("litert", "tflite-micro"))
    if layout not in ("source", "nhwc"):
        raise unknown_name("layout", layout, ("source", "nhwc"))
    return LoadOptions(
        shapes=_by_name("shapes", keywords.get("shapes"), _shape, "a sequence of sizes"),
        dims=_by_name("dims", keywords.get("dims"), _size, "a size"),
        constants=_by_name("constants", keywords.get("constants"), np.array, "a number or an array"),
        inputs=_names(keywords.get("inputs")),
        outputs=_names(keywords.get("outputs")),
        signature=keywords.get("signature"),
        target=target if isinstance(target, Target) else Target.parse(str(target)),
        match="litert" if match == "litert" else "tflite-micro",
        quantized_io=keywords.get("quantized_io", False),
        layout="source" if layout == "source" else "nhwc",
    )


def _by_name(keyword: str, given: object, read: Callable[[Any], _Read], wanted: str) -> dict[str, _Read]:
    if not isinstance(given, Mapping | None):
        raise ModelError(f"{keyword} is a dict by name; found {type(given).__name__}")
    values = {}
    for name, value in (given or {}).items():
        try:
            values[str(name)] = read(value)
        except (TypeError, ValueError, OverflowError):
            raise ModelError(f'{keyword}: "{name}" must be {wanted}; found {value!r}') from None
    return values


def _size(size: Any) -> int:
    if int(size) != size or not 0 <= size < 1 << 63:
        raise ValueError(size)
    return int(size)


def _shape(sizes: Any) -> tuple[int, ...]:
    return tuple(map(_size, parse_shape(sizes) if isinstance(sizes, str) else sizes))


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def load(model: ModelLike, **keywords: Unpack[LoadKeywords]) -> Program:
    """Converts an ONNX or TFLite model to TOSA, or opens a saved program at its own stage.

    Raises UnsupportedError, with every node that cannot be converted exactly, or ModelError.
    """
    with noting_mapped_files() as mapped:
        program = load_file(open_model(model), load_options(**keywords))
    program.mapped_files = tuple(mapped)
    return program


def load_file(file: ModelFile, options: LoadOptions) -> Program:
    with naming_file(file.path), refusing_whole_model(), collector_paused():
        if file.is_source:
            module = _import_source(file, options)
            finish_import(module, options.target, channels_last=options.layout == "nhwc")
            return TosaProgram(module)
        _refuse_source_options(file, options)
        return _open_saved(file, options)


def _import_source(file: ModelFile, options: LoadOptions) -> Module:
    if file.format == "tflite":
        from tosaport.frontends.tflite import import_tflite

        return import_tflite(file.data, options)
    from tosaport.frontends.onnx import import_onnx

    return import_onnx(file.data if file.proto is None else file.proto, file.path, options)


def _refuse_source_options(file: ModelFile, options: LoadOptions) -> None:
    usable = {"kernels": (), "mlir": ("shapes", "signature")}.get(file.format, ("shapes",))
    plain = vars(LoadOptions(target=options.target))
    given = [
        key for key, value in vars(options).items() if key not in usable and value and value != plain[key]
    ]
    if given:
        raise ModelError(f"a saved program takes no {', '.join(given)}; give that when converting its source")


def _open_saved(file: ModelFile, options: LoadOptions) -> Program:
    if file.format == "kernels":
        from tosaport.formats.kernel_folder import read_kernel_folder

        assert file.path is not None
        return SpirvProgram(read_kernel_folder(file.path))
    if file.format == "vgf":
        from tosaport.formats.vgf import read_vgf

        return SpirvGraphProgram(read_vgf(file.data), options.shapes)
    module = read_module(file, options.signature)
    if module.stage == "linalg":
        from tosaport.lowering.linalg import accept_linalg

        accept_linalg(module, options.shapes)
        return LinalgProgram(module)
    accept_tosa(module, options.target, options.shapes)
    return TosaProgram(module)


def read_module(file: ModelFile, function: str | None = None) -> Module:
    """The content of a .tosa or MLIR file, not yet verified."""
    if file.format == "tosa":
        from tosaport.formats.tosa_flatbuffer import read_tosa

        return read_tosa(file.data)
    from tosaport.formats.mlir import read_mlir

    return read_mlir(file.data, function)
