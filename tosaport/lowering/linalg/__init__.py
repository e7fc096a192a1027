"""The linalg stage: its ops, the lowering from TOSA, and the matchers between named and generic form."""

from tosaport.lowering.linalg.from_tosa import lower_to_linalg
from tosaport.lowering.linalg.passes import generalize, specialize
from tosaport.lowering.linalg.shapes import accept_linalg
from tosaport.lowering.linalg.verifier import verify_linalg

__all__ = ["accept_linalg", "generalize", "lower_to_linalg", "specialize", "verify_linalg"]
