"""ONNX operators by family. Every module here enters its operators in the registry."""
