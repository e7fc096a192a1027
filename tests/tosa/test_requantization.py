"""The fast path of RESCALE, against the definition in Python's exact integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tosaport.errors import RunError
from tosaport.ir import I8, I16
from tosaport.tosa.requantization import Requantizer

MULTIPLIERS = st.integers(1 << 30, 2**31 - 1) | st.integers(1, 2**30)


def requantizer(size, multipliers, shifts, zero_point, dtype, double_round, **more):
    signed = {"scale32": True, "input_unsigned": False, "output_unsigned": False}
    rounding_mode = "DOUBLE_ROUND" if double_round else "SINGLE_ROUND"
    operands = multipliers, shifts, np.array([0]), np.array([zero_point])
    return Requantizer(size, *operands, **signed, rounding_mode=rounding_mode, dtype=dtype, **more)


def by_definition(value, multiplier, shift, double_round):
    rounding = 1 << (shift - 1)
    if double_round and shift > 31:
        rounding += 1 << 30 if value >= 0 else -(1 << 30)
    return (value * multiplier + rounding) >> shift


def near_thresholds(multiplier, shift, double_round, reach):
    """Random values almost never land where a rounding decides, so aim at those places."""
    nudge = 1 << 30 if double_round and shift > 31 else 0
    steps = [
        (((2 * k + 1) << (shift - 1)) - (nudge if k >= 0 else -nudge)) // multiplier for k in range(-170, 170)
    ]
    return [max(-reach, min(reach, step + side)) for step in steps for side in (-1, 0, 1, 2)]


@given(
    st.lists(
        st.tuples(MULTIPLIERS, st.integers(26, 50), st.integers(-(2**22), 2**22)), min_size=1, max_size=5
    ),
    st.booleans(),
    st.integers(-128, 127),
    st.booleans(),
    st.sampled_from([I8, I16]),
)
def test_every_rounding_threshold_is_exact(channels, double_round, zero_point, relu, dtype):
    multipliers, shifts, biases = (np.array(column) for column in zip(*channels, strict=True))
    low = zero_point if relu else dtype.min
    totals = [near_thresholds(m, s, double_round, 2**23) for m, s, _ in channels]
    expected = [
        [min(max(by_definition(total, m, s, double_round) + zero_point, low), dtype.max) for total in column]
        for (m, s, _), column in zip(channels, totals, strict=True)
    ]
    inputs = (np.array(totals).T - biases).astype(np.float32)
    for rows in (slice(None), slice(680, 688)):  # few values are scaled as integers
        scale = requantizer(
            inputs[rows].size,
            multipliers,
            shifts,
            zero_point,
            dtype,
            double_round,
            bias=biases,
            bounds=(low, dtype.max),
        )
        np.testing.assert_array_equal(scale(inputs[rows]), np.array(expected).T[rows])


@pytest.mark.parametrize("size", [4, 4096])
def test_a_value_too_large_for_its_shift_is_reported(size):
    scale = requantizer(size, np.array([1 << 30]), np.array([10]), 0, I8, double_round=False)
    assert scale(np.full(size, -512)).tolist() == [-128] * size
    with pytest.raises(RunError, match="found 512 with shift 10"):
        scale(np.full(size, 512))
