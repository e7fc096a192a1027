"""From what a frontend built, or another tool wrote, to the TOSA that is saved."""

from __future__ import annotations

from collections.abc import Mapping

from tosaport.ir import I16, Module, Shape
from tosaport.tosa.target import Target
from tosaport.tosa.validation import is_valid, validate
from tosaport.tosa.verifier import verify
from tosaport.transforms.canonicalize import canonicalize


def finish_import(module: Module, target: Target, *, channels_last: bool = False) -> None:
    """Simplifies an imported module in place, and fits it to `target`."""
    if channels_last or "transpose" in module.graph.op_names():
        from tosaport.transforms import layout

        if channels_last:
            layout.make_channels_last(module)
        layout.remove_transposes(module)
    canonicalize(module)
    verify(module)
    if not is_valid(module, target):
        _fit(module, target, reshape_boundary=True)
    concats = (op for op in module.graph.walk() if op.name == "concat")
    if not target.device and any(op.output.dtype is I16 for op in concats):
        from tosaport.transforms.fitting import avoid_i16_concat

        avoid_i16_concat(module)


def accept_tosa(module: Module, target: Target, shapes: Mapping[str, Shape] | None = None) -> None:
    """Checks a module that was read from a TOSA file. One that `target` can run is left as it is."""
    verify(module)
    if shapes or not is_valid(module, target):
        from tosaport.transforms.shapes import pin_shapes
        from tosaport.transforms.signless import make_signless

        pin_shapes(module, shapes or {})
        make_signless(module)
        verify(module)
        if not is_valid(module, target):
            _fit(module, target, reshape_boundary=False)


def _fit(module: Module, target: Target, reshape_boundary: bool) -> None:
    from tosaport.transforms.fitting import fit

    fit(module, target, reshape_boundary=reshape_boundary)
    verify(module)
    validate(module, target)
