"""Chains run at sizes where their fast paths switch on, against the TOSA reference model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tosa_graphs import assert_same_arrays, random_inputs
from tests.support.tosa_judges import run_reference
from tosaport.errors import RunError
from tosaport.ir import I8, I16, I32, Module, SourceTensor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.runtime.tosa_chains import with_chains
from tosaport.tosa import window_sums
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import convolve
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale
from tosaport.tosa_builder.recipes.window import Window


def assert_matches_reference(graph, inputs, steps):
    module = Module.of(graph)
    assert len(with_chains(graph)[0].ops) == steps
    (found,) = TosaExecutor(module).run(inputs)
    np.testing.assert_array_equal(found, run_reference(module, inputs)[0])
    assert len(np.unique(found)) > 2


@pytest.mark.parametrize(
    ("dtype", "shape", "weight_shape", "stride", "least"),
    [
        (I8, (2, 17, 17, 8), (16, 3, 3, 8), 2, -128),
        (I8, (1, 16, 16, 8), (16, 3, 3, 1), 1, -128),
        (I8, (1, 17, 17, 24), (24, 5, 5, 1), 2, -128),
        (I8, (1, 9, 9, 256), (16, 3, 3, 256), 1, 100),  # sums pass 2^24
        (I16, (1, 12, 12, 8), (16, 3, 3, 8), 1, -128),
        (I16, (1, 12, 12, 8), (8, 3, 3, 1), 1, 100),
    ],
)
def test_a_quantized_convolution_is_one_exact_step(monkeypatch, dtype, shape, weight_shape, stride, least):
    monkeypatch.setattr(window_sums, "PATCH_ELEMENTS", 3000)
    random, b = np.random.default_rng(0), Builder()
    weight = b.const(random.integers(least, 128, weight_shape), I8)
    window = Window.valid(weight_shape[1:3], (stride, stride)).same_padded(shape[1:3])
    zero_point = -128 if dtype is I8 else 0
    total = convolve(b, b.input(shape, dtype), weight, None, window, input_zp=zero_point)
    scales = random.uniform(0.5, 1, weight_shape[0]) / (
        np.prod(weight_shape[1:]) * (160 if least > 0 else 16)
    )
    scale = FixedScale.nearest(scales, 32 if dtype is I8 else 16)
    result = rescale(b, total, scale, dtype, rounding="DOUBLE_ROUND" if dtype is I8 else "SINGLE_ROUND")
    image = random.integers(dtype.min, dtype.max + 1, shape).astype(dtype.numpy)
    assert_matches_reference(b.finish(b.clamp(result, dtype.min + 9, dtype.max - 9)), [image], steps=1)


@given(st.integers(0, 2**32))
def test_random_layers_are_exact(seed):
    """With scales from huge to so tiny that a channel never changes, and biases that move its one result."""
    random, b = np.random.default_rng(seed), Builder()

    def draw(low, high, count):
        return tuple(random.integers(low, high, count).tolist())

    x = b.input((*draw(1, 3, 1), *draw(5, 12, 2), *draw(1, 80, 1)), I8)
    window = Window.valid(kernel := draw(1, 4, 2), draw(1, 3, 2), draw(1, 3, 2)).same_padded(x.shape[1:3])
    count, depth = (x.shape[3], 1) if random.random() < 0.5 else (*draw(2, 12, 1), x.shape[3])
    weight = b.const(random.integers(-128, 128, (count, *kernel, depth)), I8)
    shifts = np.where(random.random(count) < 0.3, draw(44, 63, count), draw(36, 44, count))
    bias = b.const(random.integers(-(2**30), 2**30, count) >> np.maximum(55 - shifts, 0), I32)
    input_zp, output_zp, low = draw(-128, 128, 3)
    total = convolve(b, x, weight, bias, window, input_zp=input_zp)
    scale = FixedScale(random.integers(2**28, 2**31, count), shifts)
    rounding = str(random.choice(["SINGLE_ROUND", "DOUBLE_ROUND"]))
    result = rescale(b, total, scale, I8, output_zp=output_zp, rounding=rounding)
    module = Module.of(b.finish(b.clamp(result, low)))
    inputs = random_inputs(module, seed)
    assert_same_arrays(TosaExecutor(module).run(inputs), run_reference(module, inputs))


def test_ops_that_share_one_i8_input_are_one_lookup():
    b = Builder()
    wide = b.cast(b.input((3, 50), I8), I32)
    square = b.mul(wide, wide)
    graph = b.finish(b.sub(b.mul(square, square), b.add(square, wide)))
    assert_matches_reference(graph, [np.arange(-75, 75, dtype=np.int8).reshape(3, 50)], steps=1)


def test_a_quantized_add_is_one_lookup():
    b = Builder()
    terms = [
        rescale(b, b.input((512, 256), I8), FixedScale.nearest(s), I32, input_zp=5) for s in (900.5, 777.0)
    ]
    graph = b.finish(rescale(b, b.add(*terms), FixedScale.nearest(1 / 1500), I8, output_zp=-3))
    assert_matches_reference(
        graph, list(np.random.default_rng(0).integers(-128, 128, (2, 512, 256), np.int8)), 1
    )


def test_a_chain_stops_at_a_source_tensor():
    b = Builder()
    inner = rescale(b, b.input((4096,), I8), FixedScale.nearest(0.5), I8)
    inner.origins = (SourceTensor("inner", (4096,), "int8"),)
    seen = []
    executor = TosaExecutor(Module.of(b.finish(b.clamp(inner, 0, 9))))
    executor.run([np.zeros(4096, np.int8)], lambda tensor, _: seen.append(tensor.name))
    assert seen == ["inner"]


def test_an_undefined_input_is_an_error_only_when_it_comes():
    b = Builder()
    executor = TosaExecutor(Module.of(b.finish(b.binary("intdiv", 100, b.input((4096,), I8)))))
    assert executor.run([np.full(4096, 7, np.int8)])[0][0] == 14
    with pytest.raises(RunError, match="divisor must not be 0"):
        executor.run([np.zeros(4096, np.int8)])
