"""The TOSA that Arm's `tosa-converter-for-tflite` writes loads, and runs as on the reference model."""

from pathlib import Path

import numpy as np
import pytest

import tosaport
from tests.support.arm_converter import converted_by_arm, for_the_reference_model
from tests.support.outside import shared_names
from tests.support.tosa_judges import ReferenceModel
from tosaport.runtime.boundary import graph_inputs, user_outputs

CONVERTER_FAILS = {"basic_pitch", "ssd_mbv1_u8", "svdf_keyword", "yamnet"}
NOT_ALL_TOSA = {
    "dtln_int8": "tfl.unidirectional_sequence_lstm",
    "face_sparse": "tfl.pseudo_sparse_const",
    "lstm_f32": "tfl.unidirectional_sequence_lstm",
    "lstm_int8": "tfl.unidirectional_sequence_lstm",
    "lstm_mnist": "tfl.unidirectional_sequence_lstm",
    "sdpa_composite": "stablehlo.composite",
    "selfie_seg": "Convolution2DTransposeBias",
}
MODELS = [name for name in shared_names("models/tflite/*.tflite") if Path(name).stem not in CONVERTER_FAILS]


def draw(port, rng):
    if port.dtype.kind == "f":
        return rng.random(port.shape, np.float32)
    high = 4 if port.dtype.itemsize > 2 else np.iinfo(port.dtype).max  # the wide ones are positions
    return rng.integers(0, high, port.shape).astype(port.dtype)


@pytest.mark.parametrize("model", MODELS, ids=lambda name: Path(name).stem)
def test_arm_converter_output(model, tmp_path):
    name, rng = Path(model).stem, np.random.default_rng(0)
    path = converted_by_arm(name, tmp_path)
    if name in NOT_ALL_TOSA:
        with pytest.raises(tosaport.UnsupportedError, match=NOT_ALL_TOSA[name]):
            program = tosaport.load(path)
            program.run({port.name: draw(port, rng) for port in program.inputs})
        return
    program = tosaport.load(path)
    reference = ReferenceModel(for_the_reference_model(path.read_text()))
    types = [value.type for value in program.module.graph.inputs]
    for _ in range(3 if program.module.variables else 1):
        inputs = {port.name: draw(port, rng) for port in program.inputs}
        expected = user_outputs(
            program.interface, reference.run(graph_inputs(program.interface, types, inputs))
        )
        for key, found in program.run(inputs).items():
            tolerance = 1e-5 * np.abs(expected[key]).max() if found.dtype.kind == "f" else 0
            np.testing.assert_allclose(found, expected[key], rtol=0, atol=tolerance)
