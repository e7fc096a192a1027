"""Operators that take or give quantized tensors."""
