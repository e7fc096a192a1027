"""From what a frontend built, or another tool wrote, to the TOSA that is saved."""

from __future__ import annotations

from collections.abc import Mapping

from tosaport.errors import UnsupportedError
from tosaport.ir import I16, Module, Shape
from tosaport.tosa.target import Target
from tosaport.tosa.validation import validate
from tosaport.tosa.verifier import verify
from tosaport.transforms.canonicalize import canonicalize
from tosaport.transforms.layout import make_channels_last, remove_transposes
from tosaport.transforms.shapes import pin_shapes
from tosaport.transforms.signless import make_signless


def finish_import(module: Module, target: Target, *, channels_last: bool = False) -> None:
    """Simplifies an imported module in place, and fits it to `target`."""
    if channels_last:
        make_channels_last(module)
    remove_transposes(module)
    canonicalize(module)
    _verify_and_fit(module, target, reshape_boundary=True)
    if not target.device and any(
        op.name == "concat" and op.output.dtype is I16 for op in module.graph.walk()
    ):
        from tosaport.transforms.fitting import avoid_i16_concat

        avoid_i16_concat(module)


def accept_tosa(module: Module, target: Target, shapes: Mapping[str, Shape] | None = None) -> None:
    """Checks a module that was read from a TOSA file. Its ops change only where `target` needs that."""
    verify(module)
    pin_shapes(module, shapes or {})
    make_signless(module)
    _verify_and_fit(module, target, reshape_boundary=False)


def _verify_and_fit(module: Module, target: Target, reshape_boundary: bool) -> None:
    verify(module)
    try:
        validate(module, target)
    except UnsupportedError:
        from tosaport.transforms.fitting import fit

        fit(module, target, reshape_boundary=reshape_boundary)
    else:
        return
    verify(module)
    validate(module, target)
