"""Graphs from TOSA's own test generator. TOSAPORT_CORPUS=full runs all of them."""

import numpy as np
import pytest

import tosaport
from tests.support.tosa_accuracy import judge_results
from tests.support.tosa_generated import OPERATORS, cases
from tosaport.formats.tosa_flatbuffer.schema import OP_NAMES
from tosaport.tosa import OPS
from tosaport.tosa.target import EXTENSIONS, Target

EVERYTHING = Target(extensions=frozenset(EXTENSIONS))


def run(case):
    program = tosaport.load(case.path, target=EVERYTHING)
    names = [port.name for port in program.inputs]
    return list(program.run(dict(zip(names, case.inputs(), strict=True))).values())


def test_the_table_has_all_75_operators():
    assert len(OP_NAMES[1:]) == 75
    assert set(OP_NAMES[1:]) == {*OPS, "const", "const_shape", "variable"}


@pytest.mark.parametrize("operator", OPERATORS)
def test_results_match_the_reference_model(operator):
    chosen = cases(operator)
    assert chosen
    assert {case.name: error for case in chosen if (error := judge_results(case, run(case)))} == {}


@pytest.mark.parametrize("operator", sorted(set(OPERATORS) - {"const", "const_shape", "identity"}))
def test_every_error_if_graph_is_refused(operator):
    chosen = cases(operator, errors=True)
    assert chosen
    for case in chosen:
        with pytest.raises((tosaport.ModelError, tosaport.UnsupportedError)):
            tosaport.load(case.path, target=EVERYTHING)
            print(f"{case.name} was accepted")


@pytest.mark.parametrize(("operator", "dtype"), [("add", "i32"), ("exp", "f32"), ("matmul", "f32")])
def test_the_judge_notices_a_small_error(operator, dtype):
    case = next(
        case
        for case in cases(operator, size="quick")
        if f"_{dtype}" in case.name and "_si" not in case.name and "_fs" not in case.name
    )
    (result,) = run(case)
    assert judge_results(case, [np.asarray(result + 1 if dtype == "i32" else result * np.float32(1.001))])


def test_operands_that_vary_need_the_dynamic_extension():
    dynamic = [case for case in cases(size="quick") if case.needs_dynamic]
    assert dynamic
    for case in dynamic:
        with pytest.raises(tosaport.UnsupportedError, match="needs the dynamic extension"):
            tosaport.load(case.path)
