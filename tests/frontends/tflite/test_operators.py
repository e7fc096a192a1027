"""Every operator, on random shapes, options and quantization, against the kernels that it must match."""

import contextlib

import numpy as np
import pytest
from hypothesis import settings

from tests.frontends.tflite import (  # noqa: F401
    detection_cases,
    elementwise_cases,
    layer_cases,
    movement_cases,
    recurrent_cases,
    stablehlo_cases,
)
from tests.frontends.tflite.cases import (
    CASES,
    assert_matches_litert,
    assert_same,
    drawn,
    run_ours,
    stated_steps,
)
from tests.frontends.tflite.micro import micro_case, run_micro
from tests.support.tflite_models import run_litert
from tests.support.tosa_judges import assert_strict_tosa, run_reference_by_name
from tosaport import load
from tosaport.frontends.tflite.ops import LIKELY_FAMILIES, load_all
from tosaport.frontends.tflite.registry import CUSTOM_OPERATORS, OPERATORS

SEEDS = settings.default.max_examples // 4
ALL = [(operator, variant, type) for (operator, variant), (_, types) in CASES.items() for type in types]

TESTED_ELSEWHERE = {
    "IF", "WHILE", "STABLEHLO_COMPOSITE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE",
    "DENSIFY", "Convolution2DTransposeBias", "STABLEHLO_CASE",
}  # fmt: skip

# The cases in which TFLite Micro has arithmetic of its own.
MICRO_8_AND_16 = (
    "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "AVERAGE_POOL_2D",
    "RESIZE_NEAREST_NEIGHBOR", "SOFTMAX", "LOGISTIC", "TANH", "RELU", "RELU6", "LEAKY_RELU", "PRELU", "ABS",
    "RSQRT", "ADD", "SUB", "MUL", "MEAN", "SUM", "QUANTIZE", "CONCATENATION", "PAD", "SQUARED_DIFFERENCE",
)  # fmt: skip
MICRO_8 = (
    "SVDF", "ELU", "HARD_SWISH", "LOG_SOFTMAX", "L2_NORMALIZATION", "RESIZE_BILINEAR", "LESS", "ADD_N",
    "CUMSUM", "SPACE_TO_BATCH_ND",
)  # fmt: skip
MICRO_FLOAT = ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "TFLite_Detection_PostProcess")
MICRO = [
    *((operator, "", "int16") for operator in MICRO_8_AND_16),
    *((operator, "", "int8") for operator in MICRO_8_AND_16 + MICRO_8),
    *((operator, "", "float32") for operator in MICRO_FLOAT),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "integer", "int8"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "16x8", "int16"),
    ("ADD", "powers of two", "int16"),
    ("ADD", "", "int32"),
    ("DIV", "quantized", "int8"),
]


def label(case):
    return "-".join(filter(None, case))


def is_hybrid_and_recurrent(case):
    return case[1] == "hybrid" and case[0] in (*recurrent_cases.RNNS, *recurrent_cases.LSTMS)


@pytest.mark.parametrize("case", [case for case in ALL if not is_hybrid_and_recurrent(case)], ids=label)
def test_matches_litert(case):
    for seed in range(SEEDS):
        data, calls = drawn(*case, seed)
        assert_matches_litert(data, *calls)


@pytest.mark.parametrize("case", list(filter(is_hybrid_and_recurrent, ALL)), ids=label)
def test_hybrid_recurrent_layer_matches_litert_on_inputs_within_rounding(case):
    """Such a layer quantizes results of tanh, whose last bit is not defined, so one that lies on a boundary
    may fall either way. LiteRT must then fall our way for inputs that differ only in their last bits."""
    for seed in range(SEEDS):
        data, calls = drawn(*case, seed)
        found = run_ours(load(data), calls)
        for ulps in sorted(range(-16, 17), key=abs):
            nearby = [[x * np.float32(1 + ulps * 2**-23) for x in call] for call in calls]
            with contextlib.suppress(AssertionError):
                assert_same(found, run_litert(data, *nearby))
                break
        else:
            assert_same(found, run_litert(data, *calls))


def test_matches_tflite_micro():
    seeds = range(min(SEEDS, 40))
    programs, jobs = zip(*(micro_case(*case, seed) for case in MICRO for seed in seeds), strict=True)
    names = [f"{label(case)}, seed {seed}" for case in MICRO for seed in seeds]
    for name, program, (_, _, calls), expected in zip(names, programs, jobs, run_micro(jobs), strict=True):
        print(name)
        assert_same(run_ours(program, calls), expected, stated_steps(program))


def test_tosa_tools_agree():
    """Every case is strict TOSA, and the reference model gets our executor's results from it."""
    programs = []
    for case in ALL:
        data, calls = drawn(*case, seed=1)
        programs.append(load(data))
        feeds = [dict(zip([port.name for port in programs[-1].inputs], call, strict=True)) for call in calls]
        print(label(case))
        found = [list(outputs.values()) for outputs in run_reference_by_name(programs[-1], *feeds)]
        assert_same(found, run_ours(programs[-1], calls))
    assert_strict_tosa(*programs)


def test_every_operator_has_a_case():
    load_all()
    assert {*OPERATORS, *CUSTOM_OPERATORS} - {operator for operator, _ in CASES} == TESTED_ELSEWHERE
    assert len(OPERATORS) >= 120


def test_likely_families_have_their_operators():
    load_all()
    for operator, family in LIKELY_FAMILIES.items():
        assert OPERATORS[operator].function.__module__.endswith(f".{family}")
