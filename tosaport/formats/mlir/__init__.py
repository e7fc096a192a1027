"""MLIR text, for the TOSA and linalg stages. The writer and the reader each load only when called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import BinaryIO

from tosaport.ir import Module
from tosaport.ir.collector import collector_paused

__all__ = ["read_functions", "read_mlir", "write_functions", "write_mlir"]


def write_mlir(module: Module, stream: BinaryIO, *, quant_types: bool = False) -> None:
    """Writes one function, `main`, in the generic form. `quant_types` applies to TOSA only."""
    write_functions({"main": module}, stream, quant_types=quant_types)


def write_functions(functions: Mapping[str, Module], stream: BinaryIO, *, quant_types: bool = False) -> None:
    """Writes one or more functions of the same stage. Variables of the same name are shared."""
    if any(module.stage == "linalg" for module in functions.values()):
        from tosaport.formats.mlir.linalg_writer import LinalgPrinter

        return LinalgPrinter(stream).print_module(functions)
    from tosaport.formats.mlir.tosa_writer import TosaPrinter

    return TosaPrinter(stream, quant_types).print_module(functions)


def read_mlir(data: memoryview, function: str | None = None) -> Module:
    """Reads `function`, or else `main` or the first public one. The result is yet to be verified."""
    from tosaport.formats.mlir.reader import MlirFile

    with collector_paused():
        return MlirFile(data).module(function)


def read_functions(data: memoryview) -> dict[str, Module]:
    """Reads every function, by name. They are yet to be verified."""
    from tosaport.formats.mlir.reader import MlirFile

    with collector_paused():
        file = MlirFile(data)
        return file.modules(list(file.functions))
