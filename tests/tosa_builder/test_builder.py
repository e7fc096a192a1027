import numpy as np
import pytest

from tests.support.tosa_judges import assert_strict_tosa, run_reference
from tosaport.errors import Refusal
from tosaport.ir import BF16, BOOL, F8E4M3, F16, F32, F64, I8, I16, I32, I64, Module
from tosaport.tosa_builder import Builder


def test_constants_fold_exactly_in_64_bits():
    b = Builder()
    huge = b.mul(b.const([2**40], I64), 3)
    assert b.sub(huge, b.const([1], I32)).data.tolist() == [3 * 2**40 - 1]
    assert b.add(b.const(1.0, F64), 2.0**-40).data == 1 + 2.0**-40
    assert b.graph.ops == []


@pytest.mark.parametrize(("dtype", "wide"), [(I32, np.array([2**31])), (F32, np.array([-1e300]))])
def test_a_constant_that_does_not_fit_is_refused_when_it_meets_a_run_time_value(dtype, wide):
    b = Builder()
    with pytest.raises(Refusal, match="meets a run-time value"):
        b.add(b.input((1,), dtype), b.const(wide))


def test_an_empty_result_is_a_constant_that_concat_drops():
    b = Builder()
    x = b.input((2, 3), F32)
    assert b.concat([b.slice_axis(x, 1, 3, 0), x], 1) is x
    assert b.graph.ops == []


def test_a_fold_does_not_blow_a_small_constant_up():
    b = Builder()
    assert b.pad(b.const([1.0], F32), [(0, 1 << 28)]).data is None


def test_narrow_integers_wrap_through_i32():
    b = Builder()
    module = Module.of(b.finish(b.add(b.input((2,), I8), 100)))
    assert_strict_tosa(module)
    assert run_reference(module, [np.array([27, 28], np.int8)])[0].tolist() == [127, -128]


def test_every_cast_is_legal_tosa():
    dtypes = (BOOL, I8, I16, I32, F16, BF16, F32, F8E4M3)
    b = Builder()
    inputs = [b.input((2,), dtype) for dtype in dtypes]
    results = [b.cast(x, dtype) for x in inputs for dtype in dtypes if dtype is not x.dtype]
    assert_strict_tosa(Module.of(b.finish(*results)))


def test_a_loop_carries_the_outer_values_that_it_uses():
    b = Builder()
    step, limit = b.input((), I32), b.input((), I32)
    (total,) = b.while_loop(
        [b.const(0, I32)], lambda b, v: b.greater(limit, v[0]), lambda b, v: [b.add(v[0], step)]
    )
    module = Module.of(b.finish(total))
    assert_strict_tosa(module)
    assert run_reference(module, [np.int32(4), np.int32(10)])[0] == 12


def test_fraction_is_not_truncated_to_meet_an_integer():
    b = Builder()
    with pytest.raises(Refusal, match=r"0\.5 meets an i32"):
        b.mul(b.input((2,), I32), 0.5)


def test_huge_splat_is_not_spelled_out_by_a_fold():
    b = Builder()
    result = b.op("abs", b.full((40_000, 40_000), -1, F32))
    assert result.produced_by("abs")
