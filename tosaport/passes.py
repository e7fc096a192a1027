"""The passes that `opt` runs by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tosaport.errors import ModelError, unknown_name
from tosaport.ir import Module
from tosaport.lowering.linalg import generalize, lower_to_linalg, specialize, verify_linalg
from tosaport.tosa.target import Target
from tosaport.tosa.validation import validate
from tosaport.tosa.verifier import verify
from tosaport.transforms.canonicalize import canonicalize


class _Pass(NamedTuple):
    """`run` changes the module in place, or returns a new one."""

    stages: tuple[str, ...]
    run: Callable[[Module, Target], object]


def _specialize(module: Module) -> None:
    module.notes += [f"{op.describe()} stays generic: {reason}" for op, reason in specialize(module)]


PASSES = {
    "canonicalize": _Pass(("tosa",), lambda module, _: canonicalize(module)),
    "verify": _Pass(("tosa", "linalg"), lambda module, _: None),  # run_passes verifies around every pass
    "validate": _Pass(("tosa",), validate),
    "to-linalg": _Pass(("tosa",), lambda module, _: lower_to_linalg(module)),
    "generalize": _Pass(("linalg",), lambda module, _: generalize(module)),
    "specialize": _Pass(("linalg",), lambda module, _: _specialize(module)),
}


def run_passes(module: Module, names: Sequence[str], target: Target) -> Module:
    for name in names:
        if name not in PASSES:
            raise unknown_name("pass", name, PASSES)
    _verify(module)
    for name in names:
        stages, run = PASSES[name]
        if module.stage not in stages:
            raise ModelError(f"the pass {name} works on {' or '.join(stages)}; found {module.stage}")
        result = run(module, target)
        module = result if isinstance(result, Module) else module
        _verify(module)
    return module


def _verify(module: Module) -> None:
    if module.stage == "tosa":
        verify(module)
    else:
        verify_linalg(module)
