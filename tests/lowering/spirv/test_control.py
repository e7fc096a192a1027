"""Branches, loops and state, and the linalg that only other tools write."""

import numpy as np
import pytest

from tests.support.kernels import assert_gives, assert_like_tosa, kernels_of
from tests.support.linalg_judges import from_text
from tests.support.tosa_graphs import module_of
from tests.support.vulkan_drivers import RUNNERS, run_kernels
from tosaport.errors import RunError
from tosaport.ir import BOOL, F32, I8, I32, TensorType, Variable, constant
from tosaport.lowering.spirv.plan import Branch, Loop, walk


@pytest.mark.parametrize("taken", [False, True])
def test_a_value_used_in_one_branch_is_there_after_the_other(taken):
    def build(b):
        condition, x = b.input((1,), BOOL), b.reshape(b.op("reverse", b.input((2, 3), I32), axis=1), (6,))
        (chosen,) = b.cond_if(condition, lambda b: [b.mul(x, 2)], lambda b: [constant(range(6), I32)])
        return b.add(chosen, x)

    kernels = assert_like_tosa(build, np.array([taken]), np.arange(6, dtype=np.int32).reshape(2, 3))
    assert sum(isinstance(step, Branch) for step in kernels.steps) == 1


@pytest.mark.parametrize("trips", [0, 1, 6])
def test_a_loop_that_passes_values_to_each_other(trips):
    def step(b, values):
        count, first, second, third = values
        return [b.sub(count, 1), b.add(second, third), first, second]

    def build(b):
        initial = [b.input((1,), I32), *(b.input((3,), I32) for _ in range(3))]
        return b.while_loop(initial, lambda b, values: b.greater(values[0], 0), step)

    assert_like_tosa(build, np.int32([trips]), *np.arange(9, dtype=np.int32).reshape(3, 3))


def test_nested_loops_keep_what_they_read_from_outside():
    def build(b):
        scale = b.op("reduce_sum", b.input((4, 4), I32), axis=0)

        def repeat(b, x, step):
            values = b.while_loop(
                [constant([3], I32), x],
                lambda b, values: b.greater(values[0], 0),
                lambda b, values: [b.sub(values[0], 1), step(b, values[1])],
            )
            return values[1]

        def inner(b, x):
            return b.op(
                "reduce_sum",
                b.tile(b.op("reduce_max", b.tile(b.add(x, scale), (2, 1)), axis=0), (1, 1)),
                axis=0,
            )

        return repeat(b, b.input((1, 4), I32), lambda b, x: repeat(b, x, inner))

    kernels = assert_like_tosa(build)
    assert sum(isinstance(step, Loop) for step in walk(kernels.steps)) == 2


@pytest.mark.parametrize("runner", RUNNERS)
def test_state_lasts_until_a_reset(runner):
    type = TensorType((3,), F32)

    def build(b):
        before = b.variable_read("total", type)
        b.variable_write("total", b.add(before, b.input((3,), F32)))
        return before

    module = module_of(build)
    module.variables["total"] = Variable(type, np.float32([1, 2, 3]))
    ones = [np.ones(3, np.float32)]
    first, second, _, third = run_kernels(runner, kernels_of(module), ones, ones, None, ones)
    np.testing.assert_array_equal([first, second, third], [[[1, 2, 3]], [[2, 3, 4]], [[1, 2, 3]]])


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_variable_has_no_value_until_it_is_written(runner):
    type = TensorType((3,), F32)

    def build(b):
        condition, x = b.input((1,), BOOL), b.input((3,), F32)
        b.cond_if(condition, lambda b: [b.variable_write("kept", x), x][1:], lambda _: [x])
        return b.variable_read("kept", type)

    module = module_of(build)
    module.variables["kept"] = Variable(type)
    kernels = kernels_of(module)
    write, read = [np.array([True]), np.float32([1, 2, 3])], [np.array([False]), np.zeros(3, np.float32)]
    np.testing.assert_array_equal(run_kernels(runner, kernels, write, read), [[[1, 2, 3]]] * 2)
    for calls in ([read], [write, None, read]):
        with pytest.raises(RunError, match='variable "kept" is read before it has a value'):
            run_kernels(runner, kernels, *calls)


@pytest.mark.parametrize("channels", [1, 3, 8])
def test_scatter_is_one_dispatch(channels):
    def build(b):
        return b.op(
            "scatter",
            b.input((1, 9, channels), I8),
            constant([[8, 0, 3, 4]], I32),
            b.input((1, 4, channels), I8),
        )

    kernels = assert_like_tosa(build)
    assert not any(isinstance(step, Loop) for step in kernels.steps)


def test_a_counted_loop_over_strided_slices():
    module = from_text("""
    func.func @main(%x: tensor<3x4xi8>, %y: tensor<3x9xi8>) -> tensor<3x9xi8> {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %r = scf.for %i = %c0 to %c3 step %c2 iter_args(%t = %y) -> (tensor<3x9xi8>) {
        %j = arith.subi %c2, %i : index
        %row = tensor.extract_slice %x[%i, 1] [1, 2] [1, 2] : tensor<3x4xi8> to tensor<2xi8>
        %u = tensor.insert_slice %row into %t[%j, 2] [1, 2] [1, 5] : tensor<2xi8> into tensor<3x9xi8>
        scf.yield %u : tensor<3x9xi8>
      }
      return %r : tensor<3x9xi8>
    }""")
    x, y = np.arange(12, dtype=np.int8).reshape(3, 4), np.full((3, 9), -1, np.int8)
    expected = y.copy()
    expected[::-2, 2::5] = x[::2, 1::2]
    assert_gives(kernels_of(module), [x, y], [expected])


def test_maps_with_divisions():
    module = from_text("""
    func.func @main(%x: tensor<3x5xi32>) -> tensor<15xi32> {
      %e = tensor.empty() : tensor<15xi32>
      %flat = linalg.generic {
        indexing_maps = [affine_map<(i) -> (i mod 3, (14 - i) floordiv 3)>, affine_map<(i) -> (i)>],
        iterator_types = ["parallel"]
      } ins(%x : tensor<3x5xi32>) outs(%e : tensor<15xi32>) {
        ^bb0(%in: i32, %out: i32):
          linalg.yield %in : i32
      } -> tensor<15xi32>
      return %flat : tensor<15xi32>
    }""")
    x, i = np.arange(100, 115, dtype=np.int32).reshape(3, 5), np.arange(15)
    assert_gives(kernels_of(module), [x], [x[i % 3, (14 - i) // 3]])
