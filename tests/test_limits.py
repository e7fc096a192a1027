"""Input past each limit of docs/limits.md is refused within 2 s of CPU and 2 GB, in a process of its own."""

import json
import re
import resource
import shutil

import numpy as np
import onnx
import pytest

from tests.support.cli import start_tosaport
from tests.support.onnx_small import parse
from tests.support.outside import ROOT
from tests.support.tflite_models import ModelBuilder, Spec
from tests.support.tosa_graphs import module_of
from tosaport.formats.tosa_flatbuffer import write_tosa
from tosaport.ir import BOOL


def onnx_file(text):
    return lambda path: onnx.save(parse(text), path)


def text_file(text):
    return lambda path: path.write_text(text)


def many_nodes(path):
    """Protobuf merges messages that are written one after another, which is the quick way to build this."""
    node = onnx.helper.make_node("Neg", ["t_before"], ["t_after_"])
    template = onnx.ModelProto(graph=onnx.GraphProto(node=[node])).SerializeToString()
    template = template.replace(b"t_before", b"t%07d").replace(b"t_after_", b"t%07d")
    start = parse("g (float[1] t0000000) => (t1000001) {}").SerializeToString()
    path.write_bytes(start + b"".join(template % (index, index + 1) for index in range(1_000_001)))


def calls(depth, fan_out):
    """Functions of which each calls the next, once or twice."""
    body = "b = local.f{0}(a)" if fan_out == 1 else "h = local.f{0}(a) b = local.f{0}(h)"
    heading = '<domain: "local", opset_import: ["" : 21, "local" : 1]> f{} (a) => (b)'
    functions = [f"{heading.format(level)} {{ {body.format(level + 1)} }}" for level in range(depth)]
    last = f"{heading.format(depth)} {{ b = Sin(a) }}"
    return onnx_file("\n".join(["g (float[1] x) => (y) { y = local.f0(x) }", *functions, last]))


def tflite_file(build):
    def save(path):
        m = ModelBuilder()
        path.write_bytes(m.build(build(m)))

    return save


def nested_ifs(m, depth, else_too):
    """`else_too` shares each level between both branches, which doubles the work at every one."""
    flag = m.input((1,), "bool")
    if depth == 0:
        return m.op("LOGICAL_NOT", [flag], Spec("bool", shape=(1,)))
    inner, other = m.subgraph(), m.subgraph()
    inner.finish(nested_ifs(inner, depth - 1, else_too))
    other.finish(nested_ifs(other, 0, else_too))
    branches = {
        "then_subgraph_index": inner.position,
        "else_subgraph_index": (inner if else_too else other).position,
    }
    return m.op("IF", [flag, flag], Spec("bool", shape=(1,)), **branches)


def huge_fill(m):
    ones = m.op("FILL", [m.ints([100_000, 100_000]), m.constant(np.float32(1))])
    return m.op("ADD", [m.input((1,)), ones])


def long_while(m):
    condition, body, count = m.subgraph(), m.subgraph(), Spec("int32")
    inputs = condition.input((), "int32"), condition.input((1,))
    condition.finish(condition.op("LESS", [inputs[0], condition.ints(2_000_000_000)], Spec("bool")))
    inputs = body.input((), "int32"), body.input((1,))
    body.finish(body.op("ADD", [inputs[0], body.ints(1)], count), body.op("SIN", [inputs[1]]))
    subgraphs = {"cond_subgraph_index": condition.position, "body_subgraph_index": body.position}
    return m.op("WHILE", [m.ints(0), m.input((1,))], [count, Spec()], **subgraphs)[1]


def deep_tosa(path):
    def nest(b, flag, depth):
        return b.cond_if(flag, lambda b: nest(b, flag, depth - 1) if depth else [flag], lambda b: [flag])

    with path.open("wb") as stream:
        write_tosa(module_of(lambda b: nest(b, b.input((1,), BOOL), 70)), stream)


def deep_plan(path):
    shutil.copytree(ROOT / "tests/stored/v1/kernels", path)
    plan = json.loads((path / "plan.json").read_text())
    for _ in range(70):
        plan["steps"] = [{"kind": "if", "condition": 0, "then": plan["steps"], "else": []}]
    (path / "plan.json").write_text(json.dumps(plan))


def mlir_abs(type):
    return text_file(f"""func.func @main() -> {type} {{
        %0 = "tosa.const"() <{{values = dense<1.0> : {type}}}> : () -> {type}
        %1 = tosa.abs %0 : ({type}) -> {type}
        return %1 : {type} }}""")


SIZE, NESTING = "at most|the limit is|2147483647", "nest"
CASES = {
    "onnx input": (onnx_file("g (float[100000, 100000] x) => (y) { y = Exp(x) }"), SIZE),
    "onnx rank": (onnx_file(f"g (float{[1] * 33} x) => (y) {{ y = Exp(x) }}"), "rank 33"),
    "onnx expand": (
        onnx_file("g (float[1] x) => (y) <int64[2] s = {100000, 100000}> { y = Expand(x, s) }"),
        SIZE,
    ),
    "onnx tile": (onnx_file("g (float[1] x) => (y) <int64[1] s = {4000000000}> { y = Tile(x, s) }"), SIZE),
    "onnx range": (
        onnx_file("""g (int64[1] x) => (y) <int64 one = {1}, int64 end = {2000000000}> {
            r = Range(one, end, one) y = Add(x, r) }"""),
        SIZE,
    ),
    "onnx filled constant": (
        onnx_file("""g (float[1] x) => (y) <int64[1] size = {2000000000}> {
            c = ConstantOfShape(size) y = Add(x, c) }"""),
        SIZE,
    ),
    "onnx fourier": (onnx_file("g (float[1, 65537, 1] x) => (y) { y = DFT(x) }"), "4,?096"),
    "onnx nodes": (many_nodes, "1,000,000 nodes"),
    "onnx nodes once inlined": (calls(25, fan_out=2), "1,000,000 nodes"),
    "onnx nesting": (calls(40, fan_out=1), NESTING),
    "onnx unrolling": (
        onnx_file("""g (float[1] x) => (y) <int64 n = {2000000000}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
                d = Identity(c) w = Sin(v) }> }"""),
        "controlflow|65,536",
    ),
    "onnx recurrence": (
        onnx_file("g (float[1000000, 1, 1] x, float[1, 1, 1] w) => (y) { y = RNN<hidden_size=1>(x, w, w) }"),
        "controlflow|limit",
    ),
    "tflite input": (tflite_file(lambda m: m.op("EXP", [m.input((100_000, 100_000))])), SIZE),
    "tflite fill": (tflite_file(huge_fill), SIZE),
    "tflite nesting": (tflite_file(lambda m: nested_ifs(m, 40, else_too=False)), "32 deep"),
    "tflite shared branches": (tflite_file(lambda m: nested_ifs(m, 28, else_too=True)), "operators"),
    "tflite unrolling": (tflite_file(long_while), "4,?096 trips"),
    "mlir nesting": (text_file("module {" * 100_000), NESTING),
    "mlir rank": (mlir_abs(f"tensor<{'1x' * 33}f32>"), "32 axes"),
    "mlir splat": (mlir_abs("tensor<100000x100000xf32>"), SIZE),
    "tosa nesting": (deep_tosa, NESTING),
    "plan nesting": (deep_plan, NESTING),
}


def limit_process():
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit(tmp_path, name):
    save, cause = CASES[name]
    save(tmp_path / "model")
    # With no control flow, a loop has to be unrolled.
    target = ["--target", "TOSA-1.0+INT+FP"] if name.endswith(("unrolling", "recurrence")) else []
    process = start_tosaport("convert", "model", "-o", "out", *target, cwd=tmp_path, preexec_fn=limit_process)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode in (2, 3) and re.search(cause, errors), (process.returncode, errors)
