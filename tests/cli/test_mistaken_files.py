import gzip
import io
import lzma
import pickle
import re
import struct
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.cli import tosaport
from tests.support.onnx_small import parse
from tests.support.outside import ROOT, shared, shared_model
from tests.support.tflite_models import ModelBuilder
from tosaport import demo, load


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, b"weights")
    return stream.getvalue()


MISTAKES = {
    "is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n",
    "is a web page": b"\n\n<!DOCTYPE html><html>",
    "zip archive": zipped("detector.tflite"),
    "MediaPipe .task": b"\0\0" + zipped("detector.tflite"),
    "PyTorch checkpoint": zipped("archive/data.pkl"),
    "Keras archive": zipped("metadata.json"),
    "is a pickle": pickle.dumps({"epoch": 3}),
    "gzip": gzip.compress(b"model", mtime=0),
    ".ort format": b"\x14\0\0\0ORTM" + bytes(32),
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "safetensors": struct.pack("<Q", 40) + b'{"weight":{}}',
    "UTF-16": "module {}".encode("utf-16"),
    "is not ONNX, TFLite": b"Bad Gateway",
    "download the raw file": b"<head><title>302 Found</title></head>",
    "OpenVINO": b'<?xml version="1.0"?>\n<net name="main" version="11">',
    "is JSON": b'{"error": "Invalid credentials"}',
    "pass its folder": (ROOT / "tests/stored/v1/kernels/plan.json").read_bytes(),
    "as a C array": b"// Generated\nchar g[] = {\n  0x1c, 0x00, 0x00, 0x00, 0x54, 0x46, 0x4c, 0x33,",
    "is an archive": tarfile.TarInfo("model.onnx").tobuf(),
    "unpack it": lzma.compress(b"model"),
    "numpy arrays": zipped("input.npy"),
    "is an image": b"\x89PNG\r\n\x1a\n",
    "TensorFlow graph": b"\n\x14\n\x05input\x12\x0bPlaceholder",
    "ExecuTorch": b"\x1c\0\0\0ET12",
    "truncated": demo.model_bytes()[:9000],
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistaken_file_is_named_and_the_output_is_kept(tmp_path, cause):
    model, output = tmp_path / "model.onnx", tmp_path / "out.tosa"
    model.write_bytes(MISTAKES[cause])
    output.write_text("earlier")
    (message,) = tosaport("convert", model, "-o", output, status=2).stderr.splitlines()
    assert message.startswith(f"error: {model}: ") and cause in message.removeprefix(f"error: {model}")
    assert output.read_text() == "earlier"


def lost_weights():
    model = parse("g (float[4] x) => (y) { y = Mul(x, w) }", constants={"w": np.ones(4, np.float32)})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "model.data")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def tflite_cycle():
    m = ModelBuilder()
    total = m.op("ADD", [m.input((3,)), 2])
    return m.build(m.op("NEG", [total]))


def onnx_bytes(text, opset=21):
    return parse(text, opset).SerializeToString()


@pytest.mark.parametrize("command", ["convert -o out.tosa", "run -o out.npz", "inspect", "check"])
@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (lost_weights(), 2, "model.data, which is missing; keep that file beside the model"),
        (onnx_bytes("g (float[3] x) => (y) { y = Neg(x) }", opset=99), 3, "(?s)opset 99.*to do: "),
        (onnx_bytes("g (float[3] x) => (y) { a = Add(x, y) y = Neg(a) }"), 2, "cycle"),
        (tflite_cycle(), 2, "no earlier operator computes it"),
        (onnx_bytes("g (float[3] x) => (y) <float s = {0}> { y = QuantizeLinear(x, s) }"), 2, "positive"),
    ],
    ids=["external data", "newer opset", "onnx cycle", "tflite cycle", "zero scale"],
)
def test_a_faulty_model_gets_one_message_from_every_command(workplace, command, content, status, cause):
    (workplace / "model").write_bytes(content)
    errors = tosaport(*command.split(), "model", status=status).stderr
    assert errors.count("error: ") == 1 and re.search(cause, errors), errors


def test_a_truncated_tflite_file(tmp_path):
    (tmp_path / "m").write_bytes(shared_model("tiny_kws_int8").read_bytes()[:30000])
    assert "truncated" in tosaport("inspect", tmp_path / "m", status=2).stderr


@pytest.mark.parametrize("scale", ["0", "-1", "nan"])
def test_an_impossible_tflite_scale(tmp_path, scale):
    data = bytearray(shared_model("hello_world_int8").read_bytes())
    schema.Model.GetRootAs(data).Subgraphs(0).Tensors(0).Quantization().ScaleAsNumpy()[0] = float(scale)
    (tmp_path / "m").write_bytes(data)
    (message,) = tosaport("inspect", tmp_path / "m", status=2).stderr.splitlines()
    assert "FULLY_CONNECTED" in message and f"the scale {scale}" in message


def test_a_missing_file_and_a_folder_that_holds_no_program(tmp_path):
    assert "No such file" in tosaport("inspect", tmp_path / "absent.onnx", status=2).stderr
    assert "plan.json" in tosaport("inspect", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("member", "advice"), [("saved_model.pb", "TensorFlow SavedModel"), ("onnx/model.onnx", "such as {}")]
)
def test_a_folder_that_holds_a_model_in_another_way(tmp_path, member, advice):
    (tmp_path / member).parent.mkdir(exist_ok=True)
    (tmp_path / member).touch()
    assert advice.format(tmp_path / member) in tosaport("inspect", tmp_path, status=2).stderr


@pytest.mark.parametrize("producer", ["TOSA tests", "ORTModule", "TFL3 export", ""])
def test_an_onnx_producers_name_is_no_file_identifier(producer):
    model = onnx.load_from_string(demo.model_bytes())
    model.producer_name = producer
    assert load(model.SerializeToString()).inputs[0].name == "image"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("audio_preprocessor_int8.tflite", "SignalRfft"),
        ("edgetpu.tflite", "Edge TPU"),
        ("qonnx_espcn.onnx", "Quant"),
    ],
)
def test_a_model_with_custom_ops_is_refused_by_name(tmp_path, name, cause):
    result = tosaport("convert", shared(f"models/bad/{name}"), "-o", tmp_path / "out.tosa", status=3)
    assert cause in result.stderr
    assert list(tmp_path.iterdir()) == []
