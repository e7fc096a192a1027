"""Conversion time and memory as models grow: python -m benchmarks.scaling

It needs 7 GB of disk for the largest model and its output.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.measure import TOSAPORT, process_cost

WIDTH = 4096
LAYER_MB = WIDTH * WIDTH * 4 >> 20


def save_chain(path, nodes, initializers, shape):
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("t0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "chain", ports[:1], ports[1:], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def save_deep_model(path, count):
    """Residual blocks of Conv, Relu, Mul and Add, each with its own weights."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for i in range(0, count, 4):
        weights.append(numpy_helper.from_array(random.standard_normal((4, 4, 3, 3), np.float32), f"w{i}"))
        nodes += [
            helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"t{i + 1}"], pads=[1] * 4),
            helper.make_node("Relu", [f"t{i + 1}"], [f"t{i + 2}"]),
            helper.make_node("Mul", [f"t{i + 2}", f"t{i + 1}"], [f"t{i + 3}"]),
            helper.make_node("Add", [f"t{i + 3}", f"t{i}"], [f"t{i + 4}"]),
        ]
    save_chain(path, nodes, weights, (1, 4, 8, 8))


def save_heavy_model(path, layers):
    """Gemm layers, with their weights in an external file."""
    random, weights = np.random.default_rng(0), []
    with path.with_name("weights").open("wb") as file:
        for i in range(layers):
            weight = TensorProto(name=f"w{i}", dims=(WIDTH, WIDTH), data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": "weights",
                "offset": file.tell(),
                "length": LAYER_MB << 20,
            }.items():
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            random.random(WIDTH * WIDTH, np.float32).tofile(file)
    nodes = [helper.make_node("Gemm", [f"t{i}", f"w{i}"], [f"t{i + 1}"], transB=i % 2) for i in range(layers)]
    save_chain(path, nodes, weights, (1, WIDTH))


def main():
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        convert = [TOSAPORT, "convert", model, "-o", model.with_suffix(".tosa")]
        for count in (1000, 10_000, 100_000):
            save_deep_model(model, count)
            seconds, peak = process_cost(convert, rounds=2)
            print(
                f"{count:7} nodes {seconds:7.2f} s {1e6 * seconds / count:7.0f} us a node {peak:6.0f} MB",
                flush=True,
            )
        for layers in (4, 16, 48):
            save_heavy_model(model, layers)
            seconds, peak = process_cost(convert, rounds=1)
            size = layers * LAYER_MB
            print(
                f"{size:7} MB    {seconds:7.2f} s {1e3 * seconds / size:7.2f} ms a MB   {peak:6.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
