"""Tells files apart by their content, and names the ones that are given by mistake."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal, TypeVar

from tosaport.errors import ModelError

Format = Literal["onnx", "tflite", "tosa", "mlir", "vgf"]
_Answer = TypeVar("_Answer")

MODEL_SUFFIXES = (".onnx", ".tflite")
"""Only for finding the models in a folder."""

_TEXT = rb"(\xef\xbb\xbf)?\s*"
_CERTAIN: list[tuple[bytes, Format]] = [
    # ir_version, then producer_name, whose first letters lie where a flatbuffer has its identifier.
    (rb"\x08[\x01-\x1f]\x12[\x04-\x7f]\w{4}", "onnx"),
    (rb".{4}TFL3", "tflite"),
    (rb".{4}TOSA", "tosa"),
    (rb"VGF1", "vgf"),
]
_EXPORT = "export the model to ONNX or TFLite"
_UNPACK = "unpack it and use the model inside"
_DATA = "not a model; pass input data with -i"
_MISTAKES = [
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"),
    (rb"<\?xml[^>]*>\s*<net ", f"is an OpenVINO model; {_EXPORT}"),
    (_TEXT + rb"<[!?a-zA-Z]", "is a web page; download the raw file instead"),
    (rb"PK\x03\x04.*(data\.pkl|constants\.pkl)", f"is a PyTorch checkpoint; {_EXPORT}"),
    (rb"PK\x03\x04.{26}metadata\.json", f"is a Keras archive; {_EXPORT}"),
    (rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*\.npy", f"holds numpy arrays, {_DATA}"),
    (rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}", f"is an image, {_DATA}"),
    (rb".{0,4}PK\x03\x04", f"is a zip archive, such as a MediaPipe .task; {_UNPACK}"),
    (rb"\x1f\x8b", f"is compressed with gzip; {_UNPACK}"),
    (rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar(\x0000|  \0)", f"is an archive; {_UNPACK}"),
    (rb".{4}ORTM", "is in onnxruntime's .ort format; use the .onnx file that it was made from"),
    (rb".{4}ET\d\d", f"is an ExecuTorch program; {_EXPORT}"),
    (rb"\x80[\x02-\x05]", f"is a pickle, such as a training checkpoint, and is never loaded; {_EXPORT}"),
    (rb"\x89HDF", f"is an HDF5 file, such as a Keras checkpoint; {_EXPORT}"),
    (rb'.{4}\0{4}\{"', f"is a safetensors file, which has weights but no graph; {_EXPORT}"),
    (rb"GGUF", f"is a GGUF file; {_EXPORT}"),
    (
        rb"\x08\x01\x12[\x80-\xff]+[\0-\x7f]\n|\n.{1,200}\x12\x0bPlaceholder",
        f"is a TensorFlow graph; {_EXPORT}",
    ),
    (rb"ML\xefR", "is MLIR bytecode; turn it into text with mlir-opt"),
    (rb"\x03\x02\x23\x07", "is a lone SPIR-V module; pass the folder with its plan, or the .vgf"),
    (rb"\xff\xfe|\xfe\xff", "is UTF-16 text; save it as UTF-8"),
    (
        rb"[^\0]*0x54,\s*0x46,\s*0x4[cC],\s*0x33",
        "is a TFLite model as a C array; use the .tflite file itself",
    ),
    (_TEXT + rb'\{\s*"format": "tosaport-kernels"', "is the plan of a kernel program; pass its folder"),
    (_TEXT + rb'\{\s*"', "is JSON, such as a model's settings or a server's reply; use the model's own file"),
]
_LIKELY: list[tuple[bytes, Format]] = [
    (_TEXT + rb'(//|[#!][\w.$-]+\s*=|"?(builtin|module|func|tosa|ml_program)\b)', "mlir"),
    # A ModelProto starts with one of its fields. Two of those are letters, so it must not be all text.
    (rb"\x08[\x01-\x7f]|\x12|[\x3a\x42].*[\0-\x08\x0e-\x1f]", "onnx"),
]


def detect_format(data: memoryview) -> Format:
    head = bytes(data[:4096])
    if not head:
        raise ModelError("the file is empty; download or export it again")
    if found := _first_match(_CERTAIN, head):
        return found
    if explanation := _first_match(_MISTAKES, head):
        raise ModelError(f"the file {explanation}")
    if found := _first_match(_LIKELY, head):
        return found
    raise ModelError(f"the file is not ONNX, TFLite, TOSA, MLIR or VGF; it starts with {head[:16]!r}")


def reject_mistaken_folder(folder: Path) -> None:
    """Only a kernel program is a folder. For one that holds a model in another way, says what to give."""
    if (folder / "plan.json").exists():
        return
    if (folder / "saved_model.pb").exists():
        raise ModelError(f"the folder is a TensorFlow SavedModel; {_EXPORT}")
    for path in (*sorted(folder.glob("*")), *sorted(folder.glob("onnx/*"))):  # as Hub repositories keep them
        if path.suffix.lower() in MODEL_SUFFIXES:
            raise ModelError(f"this is a folder; name one model, such as {path}, or use `tosaport zoo run`")


def _first_match(rows: list[tuple[bytes, _Answer]], head: bytes) -> _Answer | None:
    return next((answer for pattern, answer in rows if re.match(pattern, head, re.DOTALL)), None)
