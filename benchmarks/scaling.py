"""CPU time and peak memory of converting to .tosa, as the node count and the weights grow.

python -m benchmarks.scaling
"""

import os
import tempfile
from pathlib import Path

from onnx import TensorProto, helper

from benchmarks.measure import TOSAPORT, process_cost
from tests.support.tflite_models import ModelBuilder, Spec

WIDTH = 8192


def save(folder, nodes, width, weights=()):
    ends = [helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [1, width]) for i in (0, len(nodes))]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    (folder / "model").write_bytes(helper.make_model(graph).SerializeToString())


def onnx_nodes(folder, count):
    kinds = [("Add", ["t0"]), ("Tanh", []), ("Mul", ["t0"]), ("Relu", [])]
    steps = ((index, *kinds[index % len(kinds)]) for index in range(count))
    save(folder, [helper.make_node(op, [f"t{i}", *others], [f"t{i + 1}"]) for i, op, others in steps], 8)


def tflite_nodes(folder, count):
    m = ModelBuilder()
    x = y = m.input((1, 8))
    kinds = [("ADD", [x]), ("TANH", []), ("MUL", [x]), ("RELU", [])]
    for index in range(count):
        op, others = kinds[index % len(kinds)]
        y = m.op(op, [y, *others], Spec(shape=(1, 8)))
    (folder / "model").write_bytes(m.build(y))


def large_weights(folder, megabytes):
    size, weights = 4 * WIDTH * WIDTH, []
    with (folder / "weights").open("wb") as file:
        for index in range((megabytes << 20) // size):
            file.seek(index * size)
            file.write(os.urandom(64))  # so that no two are alike
            tensor = TensorProto(name=f"w{index}", dims=[WIDTH, WIDTH], data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": index * size, "length": size}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.append(tensor)
        file.truncate(len(weights) * size)
    nodes = [helper.make_node("MatMul", [f"t{i}", w.name], [f"t{i + 1}"]) for i, w in enumerate(weights)]
    save(folder, nodes, WIDTH, weights)


def children_cpu_time():
    return os.times().children_user + os.times().children_system


def measure(build, amount):
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder), amount)
        start = children_cpu_time()
        cost = process_cost([TOSAPORT, "convert", "model", "-o", "model.tosa"], rounds=1, cwd=folder)
    print(f"{build.__name__} {amount:>7,}: {children_cpu_time() - start:5.1f} s, {cost.peak_mb:,.0f} MB")


if __name__ == "__main__":
    for megabytes in (768, 3072):
        measure(large_weights, megabytes)
    for build in (onnx_nodes, tflite_nodes):
        for count in (10_000, 100_000):
            measure(build, count)
