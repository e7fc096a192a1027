"""Rewrites from TOSA to TOSA."""
