"""Weights in every encoding, in the file and beside it."""

import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tosaport
from tests.support.onnx_small import assert_like_onnxruntime, parse
from tests.support.outside import run_tool
from tosaport import ModelError
from tosaport.formats.files import map_file
from tosaport.frontends.onnx.decoding import Model

WEIGHT = np.arange(5000, dtype="f4")
FEED = {"x": np.ones(5000, "f4")}
SUM = "g (float[5000] x) => (float[5000] y) { y = Add(x, w) }"


@pytest.mark.parametrize("encoding", ["raw", "floats", "constant"])
def test_weights_are_views_of_the_mapped_file(tmp_path, encoding):
    model = parse(SUM)
    tensor = helper.make_tensor("w", TensorProto.FLOAT, [5000], WEIGHT, raw=encoding != "floats")
    if encoding == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    onnx.save(model, tmp_path / "m.onnx")
    file = map_file(tmp_path / "m.onnx")
    assert np.shares_memory(Model(file, tmp_path).graph.constants["w"].value.data, np.frombuffer(file, "u1"))
    assert_like_onnxruntime(tmp_path / "m.onnx", FEED)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    values, places = (
        numpy_helper.from_array(np.array([5, 7], "f4"), "w"),
        numpy_helper.from_array(np.array(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert_like_onnxruntime(model, {"x": np.ones((2, 3), "f4")})


def save_with_external_weight(folder, location="w.bin", offset=0, length=WEIGHT.nbytes):
    model = parse(SUM)
    tensor = TensorProto(
        name="w", dims=[5000], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    model.graph.initializer.append(tensor)
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_past_2_gb(tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(5 << 30)  # a hole, which takes no disk
        file.write(WEIGHT.tobytes())
    path = save_with_external_weight(tmp_path, offset=5 << 30)
    tracemalloc.start()
    program = tosaport.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 << 20
    np.testing.assert_array_equal(program.run(FEED)["y"], WEIGHT + 1)


def test_external_data_of_no_stated_length_may_be_followed_by_more(tmp_path):
    np.tile(WEIGHT, 2).tofile(tmp_path / "w.bin")
    assert_like_onnxruntime(save_with_external_weight(tmp_path, offset=4, length=0), FEED)


def test_external_data_in_a_download_cache(tmp_path):
    blob = save_with_external_weight(tmp_path / "blobs")
    WEIGHT.tofile(tmp_path / "blobs" / "4f2a")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "m.onnx").symlink_to(blob)
    (tmp_path / "snapshot" / "w.bin").symlink_to(tmp_path / "blobs" / "4f2a")
    np.testing.assert_array_equal(tosaport.load(tmp_path / "snapshot" / "m.onnx").run(FEED)["y"], WEIGHT + 1)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "gone.bin, which is missing"),
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "links to outside"),
        ({"offset": 8}, "which has 20000"),
        ({"offset": -4}, "bytes -4 to"),
        ({"length": 400}, "takes 20000 bytes; found 400"),
        ({"length": "many"}, 'tensor "w"'),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    path = save_with_external_weight(tmp_path / "model", **entries)
    WEIGHT.tofile(tmp_path / "model" / "w.bin")
    WEIGHT.tofile(tmp_path / "other.bin")
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "other.bin")
    (tmp_path / "model" / "unrelated.onnx").symlink_to(tmp_path / "other.bin")
    with pytest.raises(ModelError, match=message):
        tosaport.load(path)


def test_external_data_needs_the_models_path(tmp_path):
    with pytest.raises(ModelError, match="load the model by its path"):
        tosaport.load(save_with_external_weight(tmp_path).read_bytes())


@pytest.mark.parametrize("kept", [30, 10_000, -3])
def test_a_truncated_file(kept):
    with pytest.raises(ModelError, match="truncated"):
        tosaport.load(parse(SUM, constants={"w": WEIGHT}).SerializeToString()[:kept])


def test_a_plain_model_converts_without_importing_the_onnx_package(tmp_path):
    onnx.save(parse(SUM, constants={"w": WEIGHT}), tmp_path / "m.onnx")
    script = (
        "import sys, tosaport; tosaport.load(sys.argv[1]); print('onnx' in sys.modules); import onnx.helper"
    )
    assert run_tool(sys.executable, "-c", script, tmp_path / "m.onnx") == "False\n"


def test_a_weight_that_was_once_external_is_read_from_the_model(tmp_path):
    model = parse(SUM, constants={"w": WEIGHT})
    model.graph.initializer[0].external_data.add(key="location", value="w.bin")
    (tmp_path / "w.bin").write_bytes(bytes(2 * WEIGHT.nbytes))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert_like_onnxruntime(tmp_path / "m.onnx", FEED)


def test_folding_keeps_no_copies_of_a_weight_but_the_last():
    steps = " ".join(f"w{index + 1} = Add(w{index}, w0)" for index in range(20))
    weight = np.arange(1 << 18, dtype="f4")
    model = parse(f"g (float[1] x) => (y, w3) {{ {steps} y = Mul(x, w20) }}", constants={"w0": weight})
    tosaport.load(parse(SUM, constants={"w": WEIGHT}))  # so that no import is counted
    tracemalloc.start()
    tosaport.load(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * weight.nbytes
    assert_like_onnxruntime(model, {"x": np.ones(1, "f4")})


@pytest.mark.parametrize(
    "name", ["BOOL", "INT4", "INT8", "UINT16", "INT32", "INT64", "FLOAT16", "BFLOAT16", "DOUBLE"]
)
def test_weights_that_are_stored_as_lists_of_numbers(name):
    code = getattr(TensorProto, name)
    count = 300_000 if name == "INT32" else 9000  # negative ones take ten bytes, so that is several parts
    numbers = np.random.default_rng(0).integers(-8, 8, count).astype(helper.tensor_dtype_to_np_dtype(code))
    model = parse("g () => (y) { y = Cast<to=1>(w) }")
    model.graph.initializer.append(helper.make_tensor("w", code, [count], numbers))
    assert_like_onnxruntime(model.SerializeToString(), {})
