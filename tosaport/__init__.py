"""Convert ONNX and TFLite models to TOSA 1.0, linalg and SPIR-V, and prove each stage right."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tosaport.errors import ModelError, RunError, TosaportError, UnsupportedError

if TYPE_CHECKING:
    from tosaport import onnx_backend as onnx_backend
    from tosaport.loading import load
    from tosaport.program import Program
    from tosaport.validate import check

__version__ = "0.1.0"
__all__ = ["ModelError", "Program", "RunError", "TosaportError", "UnsupportedError", "check", "load"]

# Loaded on first use, so that the command line starts without numpy.
_HOMES = {"load": "loading", "Program": "program", "check": "validate"}


def __dir__() -> list[str]:
    return [*__all__, "__version__", "onnx_backend"]


def _load_name(name: str) -> Any:
    if name == "onnx_backend":
        return import_module("tosaport.onnx_backend")
    if name not in _HOMES:
        raise AttributeError(f"module 'tosaport' has no attribute {name!r}")
    return getattr(import_module(f"tosaport.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # or a type checker would accept any name, however mistyped
    __getattr__ = _load_name
