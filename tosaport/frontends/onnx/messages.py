"""ONNX's protobuf messages, without the rest of the `onnx` package.

Importing that takes longer than converting a small model, so other modules do it only where they need its
schemas or helpers. Protobuf keeps one class for each message, so these are the package's own.
"""

from __future__ import annotations

from importlib import util
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as pb
else:
    _spec = PathFinder.find_spec("onnx_ml_pb2", util.find_spec("onnx").submodule_search_locations)
    pb = util.module_from_spec(_spec)
    _spec.loader.exec_module(pb)

__all__ = ["pb"]
