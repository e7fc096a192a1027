"""MLIR text, for the TOSA and linalg stages. The writer and the reader each load only when called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import BinaryIO

from tosaport.ir import Module

__all__ = ["write_functions", "write_mlir"]


def write_mlir(module: Module, stream: BinaryIO, *, quant_types: bool = False) -> None:
    """Writes one function, `main`, in the generic form."""
    write_functions({"main": module}, stream, quant_types=quant_types)


def write_functions(functions: Mapping[str, Module], stream: BinaryIO, *, quant_types: bool = False) -> None:
    """Writes one or more functions of the same stage. Variables of the same name are shared."""
    from tosaport.formats.mlir.tosa_writer import TosaPrinter

    TosaPrinter(stream, quant_types).print_module(functions)
