"""The linalg stage: its ops, the lowering from TOSA, and the matchers between named and generic form."""
