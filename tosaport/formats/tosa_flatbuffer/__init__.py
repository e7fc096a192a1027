"""The `.tosa` flatbuffer, which Vela and the reference model read."""

from tosaport.formats.tosa_flatbuffer.reader import read_tosa
from tosaport.formats.tosa_flatbuffer.writer import write_tosa

__all__ = ["read_tosa", "write_tosa"]
