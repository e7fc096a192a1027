"""ONNX's node cases. After a planned change, run `python -m tests.frontends.onnx.node_suite --update`."""

import pytest

import tosaport
from tests.frontends.onnx import node_suite
from tests.support.onnx_cases import node_cases


@pytest.fixture(scope="module")
def outcomes():
    return {case.name: node_suite.outcome_of(case) for case in node_cases()}


def changes(outcomes):
    expected = dict.fromkeys(outcomes, "right") | node_suite.expectations()
    assert expected.keys() == outcomes.keys()
    return {
        name: (expected[name], o.verdict, o.detail)
        for name, o in outcomes.items()
        if o.verdict != expected[name]
    }


def test_no_case_gets_better_or_worse(outcomes):
    assert changes(outcomes) == {}
    assert {outcome.verdict for outcome in outcomes.values()} <= node_suite.ACCEPTABLE
    assert sum(outcome.verdict == "right" for outcome in outcomes.values()) >= 1500


def test_tosa_opt_finds_every_conversion_strictly_valid(outcomes):
    assert changes(node_suite.judged_by_tosa_opt(outcomes)) == {}


def test_the_reference_model_agrees(outcomes):
    judged = {
        case.name: node_suite.judged_by_reference_model(case, outcomes[case.name]) for case in node_cases()
    }
    assert changes(judged) == {}


def test_every_case_folds_to_the_same_result_when_all_its_inputs_are_frozen(outcomes):
    cases = [case for case in node_cases() if outcomes[case.name].program]
    folded = [(case, tosaport.load(case.model, constants=case.constants | case.inputs)) for case in cases]
    assert {case.name: fault for case, program in folded if (fault := case.mismatch(program.run({})))} == {}
