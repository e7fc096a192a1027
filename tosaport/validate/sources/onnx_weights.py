"""Leaves an ONNX model's large weights in their files, and gets them to whoever runs or saves a cut."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from google.protobuf.message import DecodeError

from tosaport.errors import ModelError
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.weights import WeightReader
from tosaport.frontends.onnx.wire import VARINTS, split_model
from tosaport.loading import ModelFile

_LARGE_FROM = 1024


def without_weights(data: memoryview) -> pb.ModelProto:
    """Each large tensor is external data with an empty location, which stands for the model's own file."""
    header, pieces = split_model(data)
    try:
        model: pb.ModelProto = pb.ModelProto.FromString(header)
        model.graph.MergeFromString(b"".join(pieces))
    except DecodeError as error:
        raise ModelError(f"the file is not a whole ONNX model: {error}") from None
    return model


def is_large(tensor: pb.TensorProto) -> bool:
    """Shape inference may need the values of one that is not."""
    return math.prod(tensor.dims) >= _LARGE_FROM


class Weights(WeightReader):
    def __init__(self, file: ModelFile) -> None:
        super().__init__(file.data, file.path)
        self._model = file.path

    def embed(self, tensors: Iterable[pb.TensorProto]) -> None:
        for tensor in filter(_is_external, tensors):
            tensor.raw_data = bytes(self.external_bytes(tensor))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")

    def locate(self, tensors: Iterable[pb.TensorProto]) -> str:
        """Points the large tensors at their real files, within the folder that it returns, and embeds the
        others. onnxruntime then maps them, and meets none of the links that a download cache has."""
        locations: dict[str, list[pb.StringStringEntryProto]] = defaultdict(list)
        real_file = cache(self._real_file)
        for tensor in filter(_is_external, tensors):
            entries = {entry.key: entry for entry in tensor.external_data}
            if is_large(tensor) and VARINTS not in entries:
                self.external_bytes(tensor)  # refuses a file that is missing or outside the model's folder
                if file := real_file(entries["location"].value if "location" in entries else None):
                    locations[file].append(entries["location"])
                    continue
            self.embed([tensor])
        folder = os.path.commonpath([Path(file).parent for file in locations] or [Path()])
        for file, named in locations.items():
            for entry in named:
                entry.value = os.path.relpath(file, folder)
        return folder

    def _real_file(self, location: str | None) -> str:
        """Empty where onnxruntime could not open it: in memory, in a pipe, or by a name that is not text."""
        if self._model is None or location is None:
            return ""
        file = (self._model.parent / location if location else self._model).resolve()
        return str(file) if file.is_file() and str(file).isprintable() else ""


def _is_external(tensor: pb.TensorProto) -> bool:
    return tensor.data_location == pb.TensorProto.EXTERNAL
