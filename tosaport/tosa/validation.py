"""Checks that a well-formed module is legal on a target."""

from __future__ import annotations

from tosaport.ir import Module
from tosaport.tosa.target import Target


def validate(module: Module, target: Target) -> None:
    """Raises UnsupportedError with every op that `target` cannot run."""
