"""Makes 64-bit arithmetic that is done in 32 bits fail at run time, where TOSA would wrap or saturate.

ADD and SUB fail by themselves. The executor also checks a MUL or CAST that it knows to be an int64 tensor
of the model, which only those of the main graph are.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tosaport.frontends.onnx.elements import INT64, Element
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import failing_unless

_SURELY_FITS = math.ldexp(0.9999, 31)


def is_checked_by_executor(scope: Scope, element: Element) -> bool:
    return element is INT64 and scope.depth == 0


def without_wrapping(b: Builder, result: Value, element: Element, estimate: Callable[[], Value]) -> Value:
    """`result`, which holds numbers of type `element`. `estimate` computes the same in floats."""
    if element.bits < 64 or result.dtype is not I32 or result.data is not None:
        return result
    is_too_large = b.greater(b.op("abs", estimate()), _SURELY_FITS)
    return failing_unless(b, b.op("logical_not", is_too_large), result)
