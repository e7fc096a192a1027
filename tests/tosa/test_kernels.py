"""Edges of the numpy kernels that the generated graphs do not reach."""

import math

import numpy as np
import pytest

from tests.support.tosa_graphs import execute, module_of
from tosaport.ir import F32, F64, I32, I64
from tosaport.tosa_builder import Builder


def test_a_long_sum_across_memory_does_not_drift():
    tenths = np.full((1 << 20, 2), 0.1, np.float32)
    module = module_of(lambda b: b.op("reduce_sum", b.input(tenths.shape, F32), axis=0))
    np.testing.assert_allclose(execute(module, [tenths])[0], (1 << 20) / 10, rtol=1e-6)


@pytest.mark.parametrize(("source", "dtype"), [(F32, I32), (F64, I64)])
def test_a_cast_saturates_at_bounds_that_the_float_cannot_hold(source, dtype):
    b, edge = Builder(), float(dtype.max + 1)
    result = b.cast(b.const([-math.inf, -edge, 2.5, edge / 2, edge, math.inf], source), dtype)
    assert result.data.tolist() == [dtype.min, dtype.min, 2, (dtype.max + 1) // 2, dtype.max, dtype.max]


def test_erf_is_right_to_a_few_roundings():
    x = np.linspace(-6, 6, 20_000, dtype=np.float32)
    module = module_of(lambda b: b.op("erf", b.input(x.shape, F32)))
    np.testing.assert_allclose(execute(module, [x])[0], [math.erf(point) for point in x], rtol=5e-7)
