"""The TFLite frontend."""

from tosaport.frontends.tflite.importer import import_tflite

__all__ = ["import_tflite"]
