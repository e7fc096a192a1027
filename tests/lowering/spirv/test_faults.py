"""What TOSA or MLIR leaves undefined is reported by kernels too, and never given a value."""

import numpy as np
import pytest

from tests.runtime.linalg.test_undefined import EDGES
from tests.support.kernels import assert_gives, assert_like_tosa, kernels_of
from tests.support.linalg_judges import from_text
from tests.support.tosa_graphs import module_of
from tests.support.vulkan_drivers import RUNNERS, run_kernels
from tosaport.errors import RunError
from tosaport.ir import F32, I8, I32, SourceNode, constant


def assert_fails(kernels, inputs, message):
    for runner in RUNNERS:
        with pytest.raises(RunError, match=message):
            run_kernels(runner, kernels, inputs)


@pytest.mark.parametrize("name", EDGES)
def test_kernels_report_what_tosa_reports(name):
    compute, dtype, defined, undefined = EDGES[name]

    def build(b):
        b.origin = SourceNode("culprit")
        return compute(b, b.input((len(defined),), dtype))

    kernels = assert_like_tosa(build, np.array(defined, dtype.numpy))
    assert_fails(kernels, [np.array(undefined, dtype.numpy)], 'node "culprit"')


LOOKUPS = {
    "gather": lambda b, table, indices: b.op("gather", table, indices),
    "summed": lambda b, table, indices: b.op("reduce_sum", b.op("gather", table, indices), axis=1),
    "scatter": lambda b, table, indices: b.op("scatter", table, indices, b.full((1, 20, 2), 7, I32)),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_is_reported(name):
    def build(b):
        b.origin = SourceNode("embedding", "Gather")
        return LOOKUPS[name](b, b.input((1, 30, 2), I32), b.input((1, 20), I32))

    kernels = kernels_of(module_of(build))
    for index in (30, -1, -(1 << 31)):
        inputs = [np.zeros((1, 30, 2), np.int32), np.int32([[*range(19), index]])]
        assert_fails(kernels, inputs, r'node "embedding" \(Gather\): an index is out of range')


def test_a_scatter_that_repeats_an_index_is_reported():
    def build(b):
        return b.op("scatter", b.input((1, 5, 3), I8), b.input((1, 3), I32), b.input((1, 3, 3), I8))

    table, rows = np.zeros((1, 5, 3), np.int8), np.arange(9, dtype=np.int8).reshape(1, 3, 3)
    kernels = assert_like_tosa(build, table, np.int32([[4, 0, 2]]), rows)
    assert_fails(kernels, [table, np.int32([[4, 0, 4]]), rows], "an index appears twice")


def test_a_fault_inside_a_reduction_is_reported():
    def build(b):
        return b.op("reduce_max", b.cast(b.input((2, 500), F32), I8), axis=1)

    x = np.ones((2, 500), np.float32)
    kernels = assert_like_tosa(build, x)
    assert len(kernels.dispatches()) == 1
    x[1, 250] = np.nan
    assert_fails(kernels, [x], "a float is NaN")


def test_a_rescale_saturates_where_its_input_is_too_large_for_its_shift():
    def build(b):
        scale = b.const([1 << 30], I32), b.const([20], I8)
        return b.op("rescale", b.input((3,), I32), *scale, *[b.const([0], I32)] * 2, dtype=I32)

    x, expected = np.int32([3, 1 << 21, -(1 << 22)]), np.int32([3 << 10, I32.max, I32.min])
    assert_gives(kernels_of(module_of(build)), [x], [expected])


def test_what_cannot_fail_has_no_alarm():
    def build(b):
        shifted = b.op("arithmetic_right_shift", b.input((4,), I32), constant([0, 1, 7, 31], I32))
        return b.op("intdiv", shifted, constant([3, -2, 1, 9], I32))

    assert not assert_like_tosa(build).alarms


def kernels_for_body(body, before=""):
    """`body` computes %r from %a, each of two i64 elements, which is %small if it is under 32."""
    return kernels_of(
        from_text(f"""func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> {{
        %c32 = arith.constant 32 : i64
        {before}
        %0 = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
            iterator_types = ["parallel"]}} ins(%x : tensor<2xi64>) outs(%x : tensor<2xi64>) {{
          ^bb0(%a: i64, %out: i64):
            %small = arith.cmpi slt, %a, %c32 : i64
            {body}
            linalg.yield %r : i64
        }} -> tensor<2xi64>
        return %0 : tensor<2xi64> }}""")
    )


def test_a_select_discards_a_fault_only_where_it_does_not_take_it():
    kernels = kernels_for_body("""
        %shifted = arith.shli %a, %a : i64
        %sum = arith.addi %shifted, %a : i64
        %r = arith.select %small, %sum, %c32 : i64""")
    assert_gives(kernels, [np.int64([3, 99])], [np.int64([27, 32])])
    assert_fails(kernels, [np.int64([-1, 99])], "a shift is negative")


def test_a_64_bit_index_is_not_cut_to_one_that_is_in_range():
    kernels = kernels_for_body("""
        %i = arith.index_cast %a : i64 to index
        %r = tensor.extract %x[%i] : tensor<2xi64>""")
    assert_gives(kernels, [np.int64([1, 0])], [np.int64([0, 1])])
    assert_fails(kernels, [np.int64([1, 1 << 32])], "an index is out of range")


def test_assertions_are_checked_in_a_body_and_outside():
    outside = """
        %c0 = arith.constant 0 : index
        %first = tensor.extract %x[%c0] : tensor<2xi64>
        %differs = arith.cmpi ne, %first, %c32 : i64
        cf.assert %differs, "is 32" """
    kernels = kernels_for_body('cf.assert %small, "too large" \n %r = arith.addi %a, %a : i64', outside)
    assert_gives(kernels, [np.int64([1, 2])], [np.int64([2, 4])])
    assert_fails(kernels, [np.int64([1, 32])], "too large")
    assert_fails(kernels, [np.int64([32, 1])], "is 32")
