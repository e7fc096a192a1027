"""Checks that a TOSA module is well formed. Whether a target can run it is for validation to say."""

from __future__ import annotations

from tosaport.errors import VerifyError
from tosaport.ir import Module, Op
from tosaport.tosa import OPS


def verify(module: Module) -> None:
    for op in module.graph.walk():
        try:
            _verify_op(op)
        except VerifyError as error:
            raise VerifyError(error.rule, error.found, op.describe()) from None


def _verify_op(op: Op) -> None:
    definition = OPS[op.name]
    if definition.shape is not None:
        expected = definition.result_type([value.type for value in op.inputs], op.attrs)
        for output in op.outputs:
            if not output.type.admits_shape_of(expected):
                raise VerifyError(f"the result must have shape {expected.shape}", str(output.type))
    if definition.check is not None:
        definition.check(op)
