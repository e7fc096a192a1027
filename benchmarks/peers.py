"""The other tools, each in an environment of its own, and how to give them the same work."""

import json
import sys

import numpy as np
import onnx

from tests.support.arm_converter import for_the_reference_model
from tests.support.outside import JUDGES, ROOT, judge, run_tool
from tests.support.tosa_judges import attach_target, tosa_tools

_TORCH_MLIR_PIPELINE = (
    "builtin.module(torch-onnx-to-torch-backend-pipeline,torch-backend-to-tosa-backend-pipeline)"
)
_TIME_REFERENCE_MODEL = """
import json, sys, time, numpy as np
from tosa_tools.tosa_reference_model import run
graph, arrays = open(sys.argv[1], "rb").read(), list(np.load(sys.argv[2]).values())
times = []
while len(times) < int(sys.argv[4]) and sum(times) < 4:
    start = time.perf_counter()
    outputs, _ = run(graph, arrays, tosa_level="EIGHTK")
    times.append(time.perf_counter() - start)
np.savez(sys.argv[3], *outputs)
print(json.dumps(min(times)))
"""
_TIME_ARM_CONVERTER = """
import sys, timeit
from tosa_converter_for_tflite import TosaConverterOutputFormat, tflite_flatbuffer_to_tosa_mlir
convert = lambda: tflite_flatbuffer_to_tosa_mlir(*sys.argv[1:], TosaConverterOutputFormat.Text)
print(min(timeit.repeat(convert, number=1, repeat=5)))
"""
_RUN_SOURCE = {
    ".onnx": """
import sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
ort.InferenceSession(sys.argv[1], options).run(None, dict(np.load(sys.argv[2])))
""",
    ".tflite": """
import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
model = Interpreter(sys.argv[1], experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
model.allocate_tensors()
for port, array in zip(model.get_input_details(), np.load(sys.argv[2]).values()):
    model.set_tensor(port["index"], array)
model.invoke()
""",
}


def install():
    if not (JUDGES / "ml-sdk").exists():
        run_tool(ROOT / ".ci/install-judges")
    environment = JUDGES / "torch-mlir"
    if not environment.exists():
        run_tool("uv", "venv", "--no-project", "--python", "3.11", environment)
    # The slow release of ml-dtypes is kept from the peer, as it is from us.
    packages = ("torch-mlir==20261001", "onnx", "ml-dtypes!=0.7.0")
    run_tool("uv", "pip", "install", "--no-config", "--compile-bytecode", "-p", environment, *packages)


def conversion_commands(model, output):
    """From a model with static shapes to TOSA, by the best peer for its format."""
    if model.suffix == ".tflite":
        converter = judge("arm-converter", "bin/tosa-converter-for-tflite")
        return [[converter, model, "--text", "-o", output.with_suffix(".mlir")]]
    imported, lowered, valid = (output.with_suffix(f".{step}.mlir") for step in ("torch", "tosa", "valid"))
    opsets = onnx.load(model, load_external_data=False).opset_import
    upgrade = ["--opset-version", "17"] * any(not opset.domain and opset.version < 17 for opset in opsets)
    lower = [judge("torch-mlir", "bin/torch-mlir-opt"), f"--pass-pipeline={_TORCH_MLIR_PIPELINE}"]
    scratch = ["--temp-dir", output.parent]  # it would leave a folder beside the model
    return [
        [judge("torch-mlir", "bin/torch-mlir-import-onnx"), model, *upgrade, *scratch, "-o", imported],
        [*lower, imported, "--mlir-print-op-generic", "-o", lowered],
        [tosa_tools("bin/tosa-opt"), attach_target(), "--tosa-validate", lowered, "-o", valid],
        [tosa_tools("bin/tosa-translate"), "--serialize", valid, "-o", output],
    ]


def finish_conversion(model, output):
    """Arm's converter stops at MLIR. The steps from there to a .tosa file are not counted against it."""
    if model.suffix == ".tflite":
        output.write_bytes(for_the_reference_model(output.with_suffix(".mlir").read_text()))


def time_arm_converter_call(model, output):
    return float(run_tool(judge("arm-converter"), "-c", _TIME_ARM_CONVERTER, model, output).splitlines()[-1])


def reference_model_command(graph, arrays, rounds=1):
    """Prints the best time of one call, which includes reading the graph: it has no other way to run."""
    np.savez(graph.with_suffix(".in.npz"), *arrays)
    files = (graph, graph.with_suffix(".in.npz"), graph.with_suffix(".out.npz"))
    return [judge("tosa"), "-c", _TIME_REFERENCE_MODEL, *files, rounds]


def run_reference_model(graph, arrays, rounds=1):
    """Seconds, and the outputs."""
    seconds = json.loads(run_tool(*reference_model_command(graph, arrays, rounds)).splitlines()[-1])
    return seconds, list(np.load(graph.with_suffix(".out.npz")).values())


def source_runtime_command(model, inputs_file):
    return [sys.executable, "-c", _RUN_SOURCE[model.suffix], model, inputs_file]


def source_runtime(model, inputs):
    """A function that runs one inference: on onnxruntime, fully optimized, or LiteRT's reference kernels."""
    if model.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model, options)
        return lambda: session.run(None, inputs)
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()

    def run():
        for port, array in zip(interpreter.get_input_details(), inputs.values(), strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

    return run
