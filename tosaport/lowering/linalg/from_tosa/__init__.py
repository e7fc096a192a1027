"""The lowering from TOSA: one rule per op, by family."""

from tosaport.lowering.linalg.from_tosa import (  # noqa: F401  (importing a family registers its rules)
    control,
    conversion,
    convolution,
    elementwise,
    fourier,
    movement,
    reduction,
)
from tosaport.lowering.linalg.from_tosa.driver import lower_to_linalg

__all__ = ["lower_to_linalg"]
