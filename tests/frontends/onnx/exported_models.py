"""The large float models, on our executor and on the TOSA reference model. It takes minutes.

python -m tests.frontends.onnx.exported_models FOLDER    after models/export_hugging_face.py has filled it
"""

import sys
from pathlib import Path

import numpy as np

import tosaport
from tests.frontends.onnx.test_float_models import assert_right_on_both
from tests.support.onnx_small import onnxruntime_outputs


def main(folder):
    for name in ("minilm", "resnet50", "dinov2", "whisper_encoder", "distilgpt2"):
        path, feed = Path(folder, f"{name}.onnx"), dict(np.load(Path(folder, f"{name}.npz")))
        program = tosaport.load(path, shapes={name: array.shape for name, array in feed.items()})
        expected = onnxruntime_outputs(path, feed)
        largest = max(np.abs(array).max() for array in expected.values())
        assert_right_on_both(program, feed, expected, rtol=1e-4, atol=1e-4 * largest)
        print(f"{name}: right on both", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
