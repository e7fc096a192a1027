"""Each op that a body may hold, as a function of arrays that broadcast."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tosaport.errors import RunError
from tosaport.ir import Array, Op
from tosaport.lowering.linalg.scalars import scalar_function
from tosaport.runtime.linalg.extraction import Extraction


def function_of(op: Op) -> Callable[..., Any]:
    """It gives a tuple unless the op has one result, and does not look for lanes that are undefined."""
    if op.name == "cf.assert":
        return partial(_require, op.attrs["msg"])
    if op.name == "tensor.extract":
        return Extraction(op)
    return scalar_function(op.name, op.inputs[-1].dtype, op.outputs[0].dtype, op.attrs.get("predicate", ""))


def _require(message: str, holds: Array) -> tuple[()]:
    if not holds.all():
        raise RunError(f'the assertion "{message}" fails')
    return ()
