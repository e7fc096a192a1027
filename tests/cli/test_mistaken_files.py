import gzip
import io
import pickle
import struct
import zipfile

import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.cli import tosaport
from tests.support.outside import shared, shared_model
from tosaport import demo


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
    "is not ONNX, TFLite": b"Entry not found",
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
