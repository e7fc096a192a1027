"""The ONNX frontend: decodes each node and calls a recipe."""

from tosaport.frontends.onnx.importer import import_onnx

__all__ = ["import_onnx"]
