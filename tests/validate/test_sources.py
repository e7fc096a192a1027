"""The reference follows every load option, and is always named."""

from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosaport
from tests.support.onnx_small import parse
from tests.support.outside import shared_model
from tests.support.tflite_models import ModelBuilder, Spec
from tests.support.work import assert_linear, calls_made
from tosaport import ModelError
from tosaport.loading import load_options, open_model
from tosaport.validate.sources import Cut, open_source
from tosaport.validate.sources.model import RuntimeRefusal
from tosaport.validate.sources.tflite_model import TfliteModel


def checked_tensors(model, **keywords):
    report = tosaport.check(model, samples=2, **keywords)
    assert report.ok, report
    return [layer.tensor for layer in report.stages[0].layers]


def test_onnx_cuts(float_model):
    assert checked_tensors(float_model, inputs=["c"], outputs=["r"]) == ["r"]


def test_tflite_cuts():
    names = checked_tensors(shared_model("tiny_resnet_int8"))
    assert (
        checked_tensors(shared_model("tiny_resnet_int8"), inputs=[names[3]], outputs=[names[7]]) == names[4:8]
    )


@pytest.mark.parametrize(
    "options", [{"layout": "nhwc"}, {"quantized_io": True}, {"layout": "nhwc", "quantized_io": True}]
)
def test_ports_that_are_views_of_source_tensors(qdq_model, options):
    assert "qb" in checked_tensors(qdq_model, stage="all", **options)
    saved = tosaport.load(qdq_model, **options).lower("linalg")
    assert "qb" in checked_tensors(qdq_model, program=saved)


def test_a_quantized_port_for_a_tensor_that_the_model_has_only_as_floats():
    model = parse(
        "g (int8[32] x) => (float[32] y) { d = DequantizeLinear (x, s, z)  y = Relu (d) }",
        constants={"s": np.array(0.5, np.float32), "z": np.array(3, np.int8)},
    )
    assert "y" in checked_tensors(model, quantized_io=True)


def test_frozen_shaped_and_empty_inputs():
    model = parse(
        """g (float[n,4] x, float[past,4] cache, float[4] k) => (float[m,4] y) {
            c = Concat <axis = 0> (cache, x)  y = Mul (c, k)
        }"""
    )
    options = {"dims": {"n": 3, "past": 0}, "constants": {"k": 2}}
    assert "y" in checked_tensors(model, **options)
    with pytest.raises(ModelError, match="add the same --const k="):
        tosaport.check(model, program=tosaport.load(model, **options), dims=options["dims"])


def test_external_data_and_unsorted_nodes(float_model, tmp_path):
    nodes = list(float_model.graph.node)[::-1]
    float_model.graph.ClearField("node")
    float_model.graph.node.extend(nodes)
    onnx.save(float_model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert checked_tensors(tmp_path / "m.onnx")[-1] == "y"


@pytest.mark.parametrize("code", [onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT8E4M3FN])
def test_types_that_numpy_lacks(code):
    model = parse(f"g (float[32] x) => (float[32] y) {{ n = Cast <to = {code}> (x)  y = Cast <to = 1> (n) }}")
    assert checked_tensors(model) == ["n", "y"]


def test_onnx_falls_back_to_the_named_evaluator():
    report = tosaport.check(parse("g (int16[32] x) => (int16[32] y) { y = Relu (x) }"))
    assert report.ok
    assert "reference evaluator" in report.reference


@pytest.mark.parametrize("signature", ["signature_1", "signature_2"])
def test_signatures(signature):
    assert len(checked_tensors(shared_model("toy_kv_cache"), signature=signature)) > 20


@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        ("person_detect_int8", {}, "reference kernels"),
        ("selfie_seg", {}, "XNNPACK"),
        ("tiny_ad_int8", {"match": "tflite-micro"}, "TFLite Micro"),
        ("okay_nabu", {"match": "tflite-micro"}, "TFLite Micro"),
    ],
)
def test_the_verdict_names_its_reference(name, options, reference):
    report = tosaport.check(shared_model(name), samples=2, **options)
    assert report.ok, report
    assert reference in report.to_json()["reference"]
    assert reference in str(report).splitlines()[-1]


def test_tflite_micro_runs_a_batch_that_the_file_does_not_declare():
    assert checked_tensors(shared_model("tiny_ad_int8"), dims={"batch": 3}, match="tflite-micro")


def test_a_conversion_for_one_runtime_fails_against_the_other():
    path = shared_model("tiny_ad_int8")
    assert not tosaport.check(path, program=tosaport.load(path), match="tflite-micro", samples=8).ok


def test_a_kernel_that_aborts_does_not_take_the_process_with_it():
    source = open_source(open_model(shared_model("mbv2_int8")), load_options())
    softmax = next(node for node in source.nodes if node.op == "SOFTMAX")
    flat = {softmax.inputs[0]: np.zeros((1, 1001), np.int8)}
    runtime = source.reference(Cut(flat, softmax.outputs))
    with pytest.raises(RuntimeRefusal, match="crashed"):
        runtime.run(flat)
    peaked = {softmax.inputs[0]: np.where(np.arange(1001) == 7, 127, -128).astype(np.int8)[None]}
    assert runtime.run(peaked)[softmax.outputs[0]].argmax() == 7


def test_kernel_sets_are_compared_with_the_reference():
    report = tosaport.check(shared_model("tiny_resnet_int8"), runtimes=True)
    xnnpack = next(kernels for kernels in report.runtimes if "XNNPACK" in kernels.name)
    assert report.ok
    assert xnnpack.first_differing in {layer.tensor for layer in report.stages[0].layers}
    assert xnnpack.outputs["Identity_int8"].elements == 30


def test_a_runtime_that_refuses_only_when_it_runs_gives_way_to_the_next():
    model = parse(
        "g (uint8[1,1,3,3] x) => (int32[1,2,2,2] y) { y = ConvInteger (x, w, zx, zw) }",
        constants={
            "w": np.full((2, 1, 2, 2), 3, np.uint8),
            "zx": np.array(1, np.uint8),
            "zw": np.uint8([0, 1]),
        },
    )
    report = tosaport.check(model)
    assert (report.ok, "reference evaluator" in report.reference) == (True, True)


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize("kernel", [2, 3])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "Conv"])
def test_dilated_same_padding_is_as_onnx_defines_it(op, kernel, side):
    window = f'kernel_shape = [{kernel},2], dilations = [3,2], strides = [1,2], auto_pad = "SAME_{side}"'
    body = f"y = {op} <{window}> ({'x, w' if op == 'Conv' else 'x'})"
    weights = {"w": np.arange(8 * kernel, dtype=np.float32).reshape(2, 2, kernel, 2)}
    report = tosaport.check(
        parse(f"g (float[1,2,9,8] x) => (float[1,2,9,4] y) {{ {body} }}", constants=weights)
    )
    assert report.ok, report


def test_an_unsorted_top_k_may_be_sorted():
    text = "g (float[4,99] x) => (float[4,20] y, int64[4,20] at) { y, at = TopK <sorted = 0> (x, k) }"
    assert tosaport.check(parse(text, constants={"k": np.int64([20])})).ok


def test_weights_in_blocks_keep_their_scales_in_a_cut():
    m, rng = ModelBuilder(), np.random.default_rng(0)
    scales = rng.uniform(0.1, 1, (4, 2)).astype(np.float16)
    weights = m.blockwise(rng.integers(-8, 8, (4, 64), dtype=np.int8), "int4", scales)
    dense = m.op("FULLY_CONNECTED", [m.input((1, 64), name="x"), weights, None], Spec(shape=(1, 4), name="d"))
    assert checked_tensors(m.build(m.op("ABS", [dense], Spec(shape=(1, 4)))), outputs=["d"]) == ["d"]


def test_an_attention_row_that_is_masked_with_the_lowest_float():
    mask = np.zeros((3, 3), np.float32)
    mask[1] = mask[2, 0] = np.finfo(np.float32).min
    text = "g (float[1,2,3,4] q, float[1,2,3,4] v) => (float[1,2,3,4] y) { y = Attention (q, q, v, mask) }"
    report = tosaport.check(parse(text, opset=23, constants={"mask": mask}))
    assert (report.ok, report.reference.split()[0]) == (True, "onnxruntime"), report


def test_a_division_that_would_crash_onnxruntime():
    model = parse("g (int32[2] a, int32[2] b) => (int32[2] y) { y = Mod (a, b) }")
    assert tosaport.check(model, data={"a": np.int32([-(2**31), 7]), "b": np.int32([-1, 4])}).ok


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_anywhere_in_a_file_of_a_download_cache(external, tmp_path):
    table = onnx.numpy_helper.from_array(np.linspace(-1, 1, 2048, dtype=np.float32))
    model = parse(
        "g (float[2048] x) => (float[2,1024] y) { m = Mul (x, w)  a = Add (m, c)  y = Reshape (a, shape) }",
        constants={"w": np.linspace(1, 2, 2048, dtype=np.float32), "shape": np.int64([2, 1024])},
    )
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=table))
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    stored = {"save_as_external_data": external, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "blobs/m.onnx", **stored)
    for blob in (tmp_path / "blobs").iterdir():
        (tmp_path / "snapshot" / blob.name).symlink_to(blob)
    report = tosaport.check(tmp_path / "snapshot/m.onnx")
    assert (report.ok, report.reference.split()[0]) == (True, "onnxruntime"), report


def test_a_saved_program_that_lacks_an_output_is_named():
    model = parse("g (float[8] x) => (float[8] a, float[8] b) { a = Abs (x)  b = Neg (x) }")
    part = tosaport.load(model, outputs=["a"])
    assert 'lacks the model\'s output "b"' in str(tosaport.check(model, program=part))
    assert "lacks" not in str(tosaport.check(model, program=part, outputs=["a"]))


def test_other_kernels_may_be_a_step_off_only_in_quantized_values(monkeypatch):
    def model(op):
        m = ModelBuilder()
        a, b = m.input((1, 32), name="a"), m.input((1, 32), name="b")
        return m.build(m.op(op, [a, b], Spec("bool", shape=(1, 32), name="y")))

    monkeypatch.setattr(TfliteModel, "references", TfliteModel.kernel_sets)
    assert tosaport.check(model("LESS")).ok
    assert not tosaport.check(model("LESS"), program=tosaport.load(model("GREATER"))).ok


def test_data_that_no_runtime_takes_is_bad_input():
    model = parse("g (float[3] x, int64[2] i) => (float[2] y) { y = Gather (x, i) }")
    with pytest.raises(ModelError, match="out of data bounds"):
        tosaport.check(model, data={"x": [1, 2, 3], "i": [0, 7]})


def test_tflite_with_a_frozen_input_a_batch_and_float_conversions():
    m = ModelBuilder()
    x, k = m.input((-1, 16), name="x"), m.input((1, 16), "int8", (0.05, 0), name="k")
    quantized = m.op("QUANTIZE", [x], Spec("int8", (0.1, -3), (1, 16), "q"))
    total = m.op("ADD", [quantized, k], Spec("int8", (0.2, 5), name="sum"))
    model = m.build(m.op("DEQUANTIZE", [total], Spec(name="y")))
    options = {"constants": {"k": 40}, "stage": "all"}
    assert checked_tensors(model, dims={"batch": 3}, **options) == ["q", "sum", "y"]
    assert checked_tensors(model, quantized_io=True, **options) == ["sum"]


def test_a_deep_model_takes_linear_time():
    def calls(depth):
        steps = "  ".join(f"t{index + 1} = Add (t{index}, t0)" for index in range(depth))
        model = parse(f"g (int32[4] t0) => (int32[4] t{depth}) {{ {steps} }}")
        count, report = calls_made(tosaport.check, model, stage="spirv-graph", samples=1)
        assert len(report.stages[0].layers) == depth
        return count

    assert_linear(calls, 150)


@given(data=st.data())
def test_a_damaged_source_is_checked_or_refused(data):
    name = data.draw(st.sampled_from(["hello_world_int8", "tract_qtdnn"]))
    content = bytearray(shared_model(name).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.sampled_from([1, 2, 128]))
    with suppress(tosaport.TosaportError):
        assert tosaport.check(bytes(content), samples=1).to_json()["reference"]
