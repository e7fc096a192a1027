"""Tells files apart by their content, and names the ones that are given by mistake."""

from __future__ import annotations

import re
from typing import Literal

from tosaport.errors import ModelError

Format = Literal["onnx", "tflite", "tosa", "mlir", "vgf"]

_FLATBUFFER_IDENTIFIERS: dict[bytes, Format] = {b"TFL3": "tflite", b"TOSA": "tosa"}

_EXPORT = "export the model to ONNX or TFLite"
_MISTAKES = [
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"),
    (rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)", "is a web page; download the raw file instead"),
    (rb"(?s)PK\x03\x04.*(data\.pkl|constants\.pkl)", f"is a PyTorch checkpoint; {_EXPORT}"),
    (rb"(?s)PK\x03\x04.{26}metadata\.json", f"is a Keras archive; {_EXPORT}"),
    (
        rb"(?s).{0,4}PK\x03\x04",
        "is a zip archive, such as a MediaPipe .task; unzip it and use the model inside",
    ),
    (rb"\x1f\x8b", "is compressed with gzip; unpack it and use the model inside"),
    (rb"(?s).{4}ORTM", "is in onnxruntime's .ort format; use the .onnx file that it was made from"),
    (rb"\x80[\x02-\x05]", f"is a pickle, such as a training checkpoint, and is never loaded; {_EXPORT}"),
    (rb"\x89HDF", f"is an HDF5 file, such as a Keras checkpoint; {_EXPORT}"),
    (rb'(?s).{4}\0{4}\{"', f"is a safetensors file, which has weights but no graph; {_EXPORT}"),
    (rb"GGUF", f"is a GGUF file; {_EXPORT}"),
    (rb"\x93NUMPY", "is a numpy array, not a model; pass input data with -i"),
    (rb"ML\xefR", "is MLIR bytecode; turn it into text with mlir-opt"),
    (rb"\x03\x02\x23\x07", "is a lone SPIR-V module; pass the folder with its plan, or the .vgf"),
    (rb"\xff\xfe|\xfe\xff", "is UTF-16 text; save it as UTF-8"),
]
_MLIR_START = re.compile(
    rb'(\xef\xbb\xbf)?\s*(//|[#!][\w.$-]+\s*=|"?(builtin|module|func|tosa|ml_program)\b)'
)
# A ModelProto starts with one of its fields; exporters write ir_version first.
_ONNX_START = re.compile(rb"\x08[\x01-\x7f]|[\x12\x3a\x42]")


def detect_format(data: memoryview) -> Format:
    head = bytes(data[:4096])
    if not head:
        raise ModelError("the file is empty; download or export it again")
    if head[4:8] in _FLATBUFFER_IDENTIFIERS:
        return _FLATBUFFER_IDENTIFIERS[head[4:8]]
    if head.startswith(b"VGF1"):
        return "vgf"
    for pattern, explanation in _MISTAKES:
        if re.match(pattern, head):
            raise ModelError(f"the file {explanation}")
    if _MLIR_START.match(head):
        return "mlir"
    if _ONNX_START.match(head):
        return "onnx"
    raise ModelError(f"the file is not ONNX, TFLite, TOSA, MLIR or VGF; it starts with {head[:16]!r}")
