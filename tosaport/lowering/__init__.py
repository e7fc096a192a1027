"""From TOSA down to linalg and SPIR-V."""
