"""From what a frontend built to the TOSA that is saved."""

from __future__ import annotations

from tosaport.ir import Module
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.tosa.target import Target
from tosaport.tosa.validation import validate
from tosaport.tosa.verifier import verify


def finish_import(module: Module, target: Target, *, channels_last: bool = False) -> None:
    """Simplifies an imported module in place, and fits it to `target`."""
    remove_dead_ops(module.graph)
    verify(module)
    validate(module, target)


def accept_tosa(module: Module, target: Target) -> None:
    """Checks a module that was read from a TOSA file. It changes only where `target` needs that."""
    verify(module)
    validate(module, target)
