"""The user's model as `check` sees it: a graph of named tensors, and the runtimes that can run it."""

from __future__ import annotations

from tosaport.frontends.options import LoadOptions
from tosaport.loading import ModelFile
from tosaport.validate.sources.model import Cut, Node, Runtime, SourceModel, Tensors, Weighted

__all__ = ["Cut", "Node", "Runtime", "SourceModel", "Tensors", "Weighted", "open_source"]


def open_source(file: ModelFile, options: LoadOptions) -> SourceModel:
    """Reads an ONNX or TFLite model's graph, without converting it."""
    if file.format == "tflite":
        from tosaport.validate.sources.tflite_model import TfliteModel

        return TfliteModel(file, options)
    from tosaport.validate.sources.onnx_model import OnnxModel

    return OnnxModel(file, options)
