from tests.frontends.onnx import fuzz


def test_mutated_models_convert_or_get_one_of_our_errors():
    assert {fuzz.outcome(seed) for seed in range(3000)} == {"converted", "refused", "rejected"}
