"""The last step for a quantized model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tosaport.ir import Module

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope


def finish_quantized(module: Module, scope: Scope) -> None:
    if scope.conversion.options.quantized_io:
        raise NotImplementedError("--quantized-io")
