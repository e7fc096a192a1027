"""Canonicalization: folds that change no result and no result's type, on any shapes."""

from __future__ import annotations

from tosaport.ir import Module
from tosaport.transforms.canonicalize import chains, clamps, identities, padding  # noqa: F401  (rules)
from tosaport.transforms.canonicalize.driver import RULES, Canonicalizer
from tosaport.transforms.rules import run_until_settled

__all__ = ["RULES", "Canonicalizer", "canonicalize"]


def canonicalize(module: Module) -> None:
    """Simplifies a well-formed module in place."""
    run_until_settled(lambda: Canonicalizer(module))
