import json
import re
import sys

import numpy as np
import onnx
import pytest

from tests.support.cli import tosaport
from tests.support.onnx_small import onnxruntime_outputs, parse
from tests.support.outside import run_tool
from tests.support.tflite_models import ModelBuilder
from tosaport import demo, load
from tosaport.formats.spelling import parse_numbers

ODD_NAME = 'caf\N{LATIN SMALL LETTER E WITH ACUTE}/in:0="a,b"'


@pytest.fixture
def digits(tmp_path):
    path = tmp_path / "my digits.BIN"
    path.write_bytes(demo.model_bytes())
    return path


@pytest.fixture
def scaling(tmp_path):
    """y = x * gain, where x has two unknown sizes and an awkward name."""
    model = parse("g (float[batch, width] x, float gain) => (y) { y = Mul(x, gain) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = ODD_NAME
    onnx.save(model, tmp_path / "scaling.onnx")
    return tmp_path / "scaling.onnx"


def test_the_demo_writes_and_checks_every_stage_with_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    lines = tosaport("demo", "-o", tmp_path).stdout.splitlines()
    assert "is 2 is 0 is 7" in " ".join(" ".join(lines).split())
    stages = ["tosa", "tosa", "linalg", "spirv", "spirv-graph"]
    assert [line.split()[0] for line in lines if "layers match onnxruntime" in line] == stages
    assert sorted(load(path).stage for path in tmp_path.glob("digits.*")) == sorted(stages)
    assert len(demo.model_bytes()) < 100_000


@pytest.mark.parametrize(
    ("arguments", "stage"),
    [
        (["m.tosa"], "tosa"),
        (["m.MLIR"], "tosa"),
        (["m.mlir", "--to", "linalg"], "linalg"),
        (["m"], "spirv"),
        (["m.v2", "--to", "spirv"], "spirv"),
        (["m.vgf"], "spirv-graph"),
    ],
)
def test_the_extension_picks_the_stage(digits, tmp_path, arguments, stage):
    result = tosaport("convert", digits, "-o", tmp_path / arguments[0], *arguments[1:])
    assert load(tmp_path / arguments[0]).stage == stage
    assert "image   1x1x8x8  float32" in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["m.txt"],
        ["m.tosa", "--to", "linalg"],
        ["m.tosa", "--quant-types"],
        ["m.tosa", "--interface", "m.c"],
        ["m.tosa", "--target", "TOSA-1.0+IMT"],
    ],
)
def test_bad_usage_writes_nothing(digits, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    tosaport("convert", digits, "-o", *arguments, status=2)
    assert list(tmp_path.iterdir()) == [digits]


def test_quantized_io_gives_an_integer_interface_file(digits, tmp_path):
    tosaport(
        "convert", digits, "-o", tmp_path / "m.tosa", "--quantized-io", "--interface", tmp_path / "m.json"
    )
    (port,) = json.loads((tmp_path / "m.json").read_text())["inputs"]
    assert (port["dtype"], port["zero_point"], port["scale"]) == ("int8", -128, pytest.approx(1 / 255))


def test_every_unsupported_node_is_listed_at_once(tmp_path):
    onnx.save(parse("g (float[3] x) => (a, b) { a = NonZero(x) b = custom.Secret(x) }"), tmp_path / "m.onnx")
    errors = tosaport("convert", tmp_path / "m.onnx", "-o", tmp_path / "m.tosa", status=3).stderr
    assert errors.count(f"error: {tmp_path / 'm.onnx'}: node") == 2
    assert "NonZero" in errors and "Secret" in errors


@pytest.mark.parametrize("shape", ["2,3", "2x3", "[2, 3]", "(2,3,)", "2 X 3"])
def test_a_shape_is_read_as_people_type_it(scaling, shape):
    summary = json.loads(tosaport("inspect", scaling, "--json", "--shape", f"{ODD_NAME}={shape}").stdout)
    assert (summary["inputs"][0]["name"], summary["inputs"][0]["shape"]) == (ODD_NAME, [2, 3])


@pytest.mark.parametrize("sizes", ["batch=2,width=3", "batch=2, width=3", "width=3 batch=2"])
def test_one_option_may_list_several_sizes(scaling, sizes):
    assert json.loads(tosaport("inspect", scaling, "--json", "--dim", sizes).stdout)["inputs"][0][
        "shape"
    ] == [2, 3]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1,2", [1, 2]),
        ("(+1, 2.,)", [1, 2]),
        ("[[-.5], [1e3]]", [[-0.5], [1000]]),
        ("-Infinity, inf", [-np.inf, np.inf]),
        ("True,false", [True, False]),
        ("[7]", [7]),
        ("007", 7),
    ],
)
def test_a_constant_is_read_as_people_type_it(typed, values):
    assert parse_numbers(typed) == values


@pytest.mark.parametrize(
    "typed", ["gain=", "gain=one", "gain=[1,[2]]", "gain=" + "[" * 9000, "=1", "1"], ids=len
)
def test_a_constant_that_is_no_number(scaling, typed):
    assert "expected NAME=VALUE" in tosaport("inspect", scaling, "--const", typed, status=2).stderr


def test_names_in_a_list_may_have_spaces_between_them_and_commas_within(scaling):
    names = "y, " + ODD_NAME.replace(",", r"\,")
    summary = json.loads(
        tosaport("inspect", scaling, "--json", "--dim", "width=3", "--outputs", names).stdout
    )
    assert [port["name"] for port in summary["outputs"]] == ["y", ODD_NAME]


def test_an_unknown_batch_is_pinned_and_another_unknown_size_shows_its_flag(scaling):
    assert "batch" in tosaport("inspect", scaling, "--dim", "width=3").stderr
    assert "batch" in tosaport("run", scaling, "--dim", "width=3", "-o", scaling.with_name("y")).stderr
    assert "--dim width=" in tosaport("inspect", scaling, status=2).stderr
    assert 'did you mean "width"' in tosaport("inspect", scaling, "--dim", "widht=3", status=2).stderr
    assert "expected NAME=SIZE" in tosaport("inspect", scaling, "--dim", "width=-1", status=2).stderr


@pytest.mark.parametrize("gain", ["0.5", ".5", "5e-1", "a=b.npy"])
def test_run_with_a_frozen_input(scaling, tmp_path, monkeypatch, gain):
    monkeypatch.chdir(tmp_path)
    np.save("a=b.npy", np.float32(0.5))
    np.save("x.npy", np.array([[2, 4]], np.float32))
    tosaport("run", scaling, "--dim", "width=2", "--const", f"gain={gain}", "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz")["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize("stage", ["tosa", "linalg", "spirv", "spirv-graph"])
def test_run_stacks_several_samples_and_dumps_every_tensor(digits, tmp_path, stage):
    np.save(tmp_path / "x.npy", demo.drawn_images())
    tosaport("run", digits, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz", "--stage", stage, "--dump")
    saved = np.load(tmp_path / "y.npz")
    expected = [onnxruntime_outputs(digits, {"image": image})["scores"] for image in demo.drawn_images()]
    np.testing.assert_array_equal(saved["scores"], expected)
    assert sum(saved[name].dtype == np.int8 for name in saved) >= 8


@pytest.mark.parametrize("saved", ["m.tosa", "m.mlir", "linalg.mlir --to linalg", "kernels", "m.vgf"])
def test_an_awkward_name_goes_through_every_saved_form(scaling, tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    np.save("x=1.npy", np.array([[2, 4]], np.float32))
    options = ["--shape", f"{ODD_NAME}=1x2", "--const", "gain=3"]
    output, *stage = saved.split()
    tosaport("convert", scaling, "-o", output, *stage, *options)
    tosaport("run", output, "-i", f"{ODD_NAME}=x=1.npy", "--dump", "-o", "y.npz")
    assert np.load("y.npz")["y"].tolist() == [[6, 12]]
    tosaport("check", scaling, "--program", output, *options)


def test_run_generates_inputs_from_the_seed(digits, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        tosaport("run", digits, "-o", tmp_path / name, "--seed", seed)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_inspect_shows_ops_quantization_and_the_least_target(digits):
    text = tosaport("inspect", digits, "--quantized-io").stdout
    assert "1  depthwise_conv2d" in text and "i8 x i8 in i32" in text
    assert "least target: TOSA-1.0+INT" in text and "+FP" not in text


def test_inspect_shows_what_kernels_need_of_a_device(digits, tmp_path):
    tosaport("convert", digits, "-o", tmp_path / "k", "--vulkan-features", "shaderIntegerDotProduct")
    assert re.search("Vulkan features: .*shaderIntegerDotProduct", tosaport("inspect", tmp_path / "k").stdout)


DOUBLE_TRANSPOSE = """func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = tosa.transpose %0 {perms = array<i32: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %2 = tosa.exp %1 : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}"""


def test_opt_runs_passes_in_order():
    folded = tosaport("opt", "-", "--pass", "canonicalize", input=DOUBLE_TRANSPOSE).stdout
    assert "tosa.exp" in folded and "transpose" not in folded
    lowered = tosaport("opt", "-", "--pass", "verify,to-linalg,generalize", input=DOUBLE_TRANSPOSE).stdout
    assert "math.exp" in lowered and '"tosa.' not in lowered


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--pass", "canonicalise"], 2, 'did you mean "canonicalize"'),
        (["--pass", "specialize"], 2, "works on linalg"),
        (["--pass", "validate", "--target", "TOSA-1.0+INT"], 3, "FP"),
    ],
)
def test_opt_says_why_it_stops(arguments, status, message):
    assert message in tosaport("opt", "-", *arguments, input=DOUBLE_TRANSPOSE, status=status).stderr


def test_converting_tflite_imports_no_runtime(tmp_path):
    m = ModelBuilder()
    (source := tmp_path / "m.tflite").write_bytes(m.build(m.op("ABS", [m.input((2,))])))
    script = "import sys, tosaport.cli as c; c.main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    printed = run_tool(sys.executable, "-c", script, "convert", source, "-o", tmp_path / "m.tosa")
    heavy = {"ai_edge_litert", "flatbuffers", "ml_dtypes", "networkx", "numpy", "onnx", "onnxruntime", "rich"}
    assert heavy.intersection(printed.split()) == {"numpy"}


def test_help_lists_every_command_without_importing_numpy():
    script = "import sys, tosaport.cli as c; c.main(['-h'], standalone_mode=False); "
    script += "print('numpy' in sys.modules)"
    *help_text, has_numpy = run_tool(sys.executable, "-c", script).splitlines()
    listed = [line.split()[0] for line in help_text[help_text.index("Commands:") + 1 :]]
    assert (listed, has_numpy) == (
        ["demo", "convert", "run", "check", "inspect", "opt", "reduce", "zoo"],
        "False",
    )
