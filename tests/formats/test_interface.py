import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.onnx_small import parse
from tests.support.outside import run_tool, system_tool
from tosaport import load
from tosaport.formats.interface import describe_interface, interface_text
from tosaport.ir import I8, I32, Interface, Port, Quantization, TensorType

AWKWARD_NAME = 'a*/"b\\??/\n\N{LATIN SMALL LETTER E WITH ACUTE}1'
INT8 = np.dtype("int8")
PROGRAM = SimpleNamespace(
    interface=Interface(
        (Port(AWKWARD_NAME, (1, 49, 10), INT8, Quantization.of(np.float32(0.1), -83)),),
        (Port("label", (), np.dtype("int64")), Port("c", (2,), INT8, Quantization.of([1, 2], 0, 0))),
    ),
    input_types=[TensorType((1, 49, 10), I8)],
    output_types=[TensorType((), I32), TensorType((2,), I8)],
)


def test_a_c_compiler_reads_back_the_headers_values(tmp_path):
    (tmp_path / "2 kws.h").write_text(interface_text(PROGRAM, Path("2 kws.h")))
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "2 kws.h"
        int main(void) {
            int shape[] = MODEL_2_KWS_INPUT0_SHAPE;
            float scales[] = MODEL_2_KWS_OUTPUT1_SCALES;
            printf("%s|%d|%d|%d|%s|%g", MODEL_2_KWS_INPUT0_NAME, shape[1], MODEL_2_KWS_INPUT0_SCALE == 0.1f,
                   1-MODEL_2_KWS_INPUT0_ZERO_POINT, MODEL_2_KWS_OUTPUT0_TYPE, scales[1]);
        }""")
    run_tool(system_tool("gcc"), "-std=c99", "-Wall", "-Werror", "main.c", cwd=tmp_path)
    assert run_tool(tmp_path / "a.out") == f"{AWKWARD_NAME}|49|1|84|int32|2"


def test_json_has_each_ports_scale_and_zero_point():
    content = json.loads(interface_text(PROGRAM, Path("kws.JSON")))
    assert content["version"] == 1
    assert content["inputs"] == [
        {"name": AWKWARD_NAME, "shape": [1, 49, 10], "dtype": "int8", "source_dtype": "int8"}
        | {"scale": float(np.float32(0.1)), "zero_point": -83}
    ]
    assert [(port["dtype"], port["scale"]) for port in content["outputs"]] == [
        ("int32", None),
        ("int8", [1, 2]),
    ]


def test_the_description_has_a_line_per_port_and_says_what_is_narrowed():
    first, second, _ = describe_interface(PROGRAM).splitlines()
    assert first.endswith("int8, scale 0.1, zero point -83")
    assert second.endswith("int64, narrowed to int32 in the graph")


@pytest.mark.parametrize("stage", ["tosa", "linalg", "spirv", "spirv-graph"])
def test_the_dtype_is_what_the_graphs_buffer_holds(stage):
    model = parse("""g (int4[2] a, uint8[2] b, double[2] c, uint32[2] d) => (y, z, w, v) {
        y = Cast<to = 1>(a) z = Identity(b) w = Neg(c) v = Identity(d) }""")
    content = json.loads(interface_text(load(model).lower(stage), Path("m.json")))
    assert [port["dtype"] for port in content["inputs"]] == ["int8", "uint8", "float32", "uint32"]
    assert [port["dtype"] for port in content["outputs"]] == ["float32", "uint8", "float32", "uint32"]
