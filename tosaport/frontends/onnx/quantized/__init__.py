"""Quantized layers as integer TOSA."""
