"""Judges quantized ONNX models: python -m benchmarks.onnx_quantized MODEL.onnx ...

For each, it counts the int8 convolutions and the transposes, runs `check` against onnxruntime, compares our
executor with the TOSA reference model, and has Vela compile the purely integer graph. A MODEL.npz beside
the model is its input; without one, the input is random.
"""

import sys
from pathlib import Path

import numpy as np

import tosaport
from tests.support.tosa_judges import assert_strict_tosa, run_reference_by_name, run_vela
from tosaport.ir import I8

CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "transpose_conv2d")


def measure(path):
    data = path.with_suffix(".npz")
    feed = dict(np.load(data)) if data.exists() else {}
    options = {"shapes": {name: array.shape for name, array in feed.items()}}
    program = tosaport.load(path, **options)
    rng = np.random.default_rng(0)
    feed = feed or {port.name: rng.uniform(0, 255, port.shape).astype(port.dtype) for port in program.inputs}
    ops = list(program.module.graph.walk())
    layers = [op for op in ops if op.name in CONVOLUTIONS and "Conv" in op.origin.op_type]
    yield f"{sum(op.inputs[0].dtype is I8 for op in layers)} of {len(layers)} convolutions in int8"
    yield f"{sum(op.name == 'transpose' for op in ops)} transposes"
    yield "check " + ("passes" if tosaport.check(path, data=feed, **options).ok else "FAILS")
    assert_strict_tosa(program)
    ours, (judged,) = program.run(feed), run_reference_by_name(program, feed)
    difference = max(np.abs(ours[name] - judged[name]).max() / np.abs(judged[name]).max() for name in ours)
    yield f"reference model differs by {difference:.2g} of the largest output"
    try:
        integer = tosaport.load(path, quantized_io=True, **options)
    except tosaport.UnsupportedError as error:
        yield f"{len(error.problems)} nodes prevent --quantized-io"
        return
    for accelerator in ("ethos-u85-256", "ethos-u55-128"):
        yield f"Vela {'compiles' if run_vela(integer, accelerator)[0] else 'FAILS'} for {accelerator}"


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(f"{Path(argument).stem}:", "; ".join(measure(Path(argument))), flush=True)
