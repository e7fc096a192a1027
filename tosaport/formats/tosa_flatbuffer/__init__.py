"""The `.tosa` flatbuffer, which Vela and the reference model read."""

from __future__ import annotations

from tosaport.formats.tosa_flatbuffer.writer import write_tosa
from tosaport.ir import Module

__all__ = ["read_tosa", "write_tosa"]


def read_tosa(data: memoryview) -> Module:
    """Constants are views of `data`."""
    from tosaport.formats.tosa_flatbuffer.reader import read_module  # converting a model reads no TOSA

    return read_module(data)
