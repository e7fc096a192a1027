"""TOSA 1.0: the op table by family, the verifier, and targets."""

from tosaport.tosa import (  # noqa: F401  (each family enters its ops in the table)
    control,
    conversion,
    convolution,
    elementwise,
    fourier,
    movement,
    pooling,
    reduction,
    resize,
)
from tosaport.tosa.table import OPS, Attr, AttrKind, OpDef, Operand

__all__ = ["OPS", "Attr", "AttrKind", "OpDef", "Operand"]
