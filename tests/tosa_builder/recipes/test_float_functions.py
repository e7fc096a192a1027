"""The elementwise recipes against numpy in float64, over the whole range of f32."""

import numpy as np
import pytest

from tosaport.ir import F32, I32, Module, dtype_of
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import activations, arithmetic, fourier, powers, rounding, trigonometry

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RNG = np.random.default_rng(0)
COUNT = 20_000
SPECIALS = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], "f4")


def spread(decades):
    """Signed floats whose sizes are even on a logarithmic scale."""
    return (10 ** RNG.uniform(-decades, decades, COUNT) * RNG.choice([-1, 1], COUNT)).astype("f4")


def run(recipe, *arrays, **options):
    b = Builder()
    results = recipe(b, *(b.input(array.shape, dtype_of(array.dtype)) for array in arrays), **options)
    outputs = TosaExecutor(Module.of(b.finish(*np.atleast_1d(results)))).run(arrays)
    return outputs[0] if len(outputs) == 1 else outputs


def assert_within_a_few_ulps(found, exact):
    np.testing.assert_allclose(found, exact.astype("f4"), rtol=1e-6, atol=2e-38)


POINTS = np.concatenate([spread(37), spread(2), 1 - np.abs(spread(4)) / 1e4, SPECIALS])


@pytest.mark.parametrize(
    ("recipe", "exact"),
    [
        (trigonometry.tan, np.tan),
        (trigonometry.asin, np.arcsin),
        (trigonometry.acos, np.arccos),
        (trigonometry.atan, np.arctan),
        (trigonometry.sinh, np.sinh),
        (trigonometry.cosh, np.cosh),
        (trigonometry.asinh, np.arcsinh),
        (trigonometry.acosh, np.arccosh),
        (trigonometry.atanh, np.arctanh),
        (powers.log1p, np.log1p),
        (powers.expm1, np.expm1),
        (arithmetic.square_root, np.sqrt),
        (activations.softplus, lambda x: np.logaddexp(x, 0)),
    ],
)
def test_relative_accuracy(recipe, exact):
    assert_within_a_few_ulps(run(recipe, POINTS), exact(POINTS.astype("f8")))


def test_atan2():
    y, x = (np.concatenate([spread(15), grid.ravel()]) for grid in np.meshgrid(SPECIALS, SPECIALS))
    assert_within_a_few_ulps(run(trigonometry.atan2, y, x), np.arctan2(y, x, dtype="f8"))


def test_exact_division_and_roots_are_correctly_rounded():
    x, y = spread(15), spread(15)
    assert (run(arithmetic.divide, x, y) != x / y).any()
    np.testing.assert_array_equal(run(arithmetic.divide, x, y, exact=True), x / y)
    np.testing.assert_array_equal(run(arithmetic.square_root, x, exact=True), np.sqrt(x))


@pytest.mark.parametrize("decades", [1, 4, 18, 37])
def test_float_remainders_are_exact(decades):
    x, y = spread(decades), spread(decades)
    np.testing.assert_array_equal(run(arithmetic.remainder, x, y), np.fmod(x, y))
    np.testing.assert_array_equal(run(arithmetic.floor_remainder, x, y), np.mod(x, y))


def test_integer_division_at_the_ends_of_the_range():
    edges = np.array([I32.min, I32.min + 1, -7, -2, -1, 1, 2, 7, I32.max], "i4")
    x, y = np.meshgrid(edges, edges)
    np.testing.assert_array_equal(run(arithmetic.floor_remainder, x, y), np.mod(x, y))
    y[(x == I32.min) & (y == -1)] = 1
    np.testing.assert_array_equal(run(arithmetic.floor_divide, x, y), x // y)


def test_rounding():
    x = np.concatenate(
        [np.arange(-40, 40, dtype="f4") / 4, spread(9), np.nextafter(np.float32([0.5, -0.5]), 0)]
    )
    np.testing.assert_array_equal(run(rounding.round_half_even, x), np.rint(x))
    np.testing.assert_array_equal(
        run(rounding.round_half_away, x), np.trunc(x + np.copysign(0.5, x, dtype="f8"))
    )
    np.testing.assert_array_equal(run(rounding.convert, x, dtype=I32), x.astype("i4"))


def test_constants_fold_before_they_are_decomposed():
    b = Builder()
    assert arithmetic.divide(b, b.const(41, F32), 41).data == 1
    assert arithmetic.floor_divide(b, b.const(-(2**53) - 1), 2).data == -(2**52) - 1


@pytest.mark.parametrize("length", [1, 2, 7, 64, 400, 1021, 1500, 16384])
@pytest.mark.parametrize("use_fft", [True, False])
def test_fourier_transforms_of_any_length(length, use_fft):
    x, y = RNG.normal(size=(2, 3, length)).astype("f4")
    tolerance = {"rtol": 0, "atol": 1e-5 * length**0.5}
    real, imag = run(lambda b, *parts: fourier.dft(b, fourier.Complex(*parts), use_fft=use_fft), x, y)
    np.testing.assert_allclose(real + 1j * imag, np.fft.fft(x + 1j * y), **tolerance)
    real, imag = run(fourier.real_dft, x, use_fft=use_fft)
    np.testing.assert_allclose(real + 1j * imag, np.fft.rfft(x), **tolerance)
    back = run(fourier.inverse_real_dft, real, imag, length=length, use_fft=use_fft)
    np.testing.assert_allclose(back / length, x, rtol=0, atol=1e-5)
