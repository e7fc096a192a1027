from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tosaport
from tests.support.onnx_small import parse
from tests.support.outside import shared_model
from tosaport import demo

STAGE_FILES = [
    ("tosa", "m.tosa"),
    ("tosa", "m.mlir"),
    ("linalg", "m.mlir"),
    ("spirv", "m"),
    ("spirv-graph", "m.vgf"),
]


@pytest.fixture(scope="module")
def squares():
    return tosaport.load(
        parse("g (int64[2] count, uint8[2] byte) => (y, z) { y = Mul(count, count) z = Neg(y) }")
    )


def feed(**changed):
    return {"count": [1, 2], "byte": [0, 255]} | changed


def test_run_takes_and_returns_the_sources_dtypes_in_order(squares):
    outputs = squares.run(feed())
    assert [(name, array.dtype, array.tolist()) for name, array in outputs.items()] == [
        ("y", np.int64, [1, 4]),
        ("z", np.int64, [-1, -4]),
    ]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (feed(count=[1, 2**31]), 'input "count" is narrowed to int32, which cannot hold 2147483648'),
        (feed(count=[1, 2**16]), "Mul.*int64 value.*found 4294967296"),
        (feed(count=[1.5, 2]), 'input "count" is int64, which cannot hold 1.5'),
        (feed(byte=[0, 256]), 'input "byte" is uint8, which cannot hold 256'),
        (feed(count=[[1, 2]]), r"must have shape \(2,\); found \(1, 2\)"),
        (feed(count=["1", "2"]), "must be int64"),
        (feed(count=[[1], [1, 2]]), 'input "count" is not an array'),
        ([[1, 2], [0, 255]], "inputs are a dict with the keys"),
        (feed(COUNT=[1, 2]), 'did you mean "count"'),
        (feed(other=[[1], [1, 2]]), 'input "other" is not an array'),
        (feed(cuont=[1, 2]), 'did you mean "count"'),
        ({"count": [1, 2]}, 'no data for input "byte"'),
    ],
)
def test_bad_data_is_named(squares, inputs, message):
    with pytest.raises(tosaport.ModelError, match=message):
        squares.run(inputs)


@pytest.mark.parametrize(
    ("element", "value"),
    [("int4", 8), ("uint4", 1.5), ("float8e4m3fn", np.inf), ("float16", 1e5), ("bool", 2), ("int8", np.nan)],
)
def test_a_narrow_input_never_wraps(element, value):
    program = tosaport.load(parse(f"g ({element}[2] x) => (y) {{ y = Cast<to = 1>(x) }}"))
    assert program.run({"x": [0, 1]})["y"].tolist() == [0, 1]
    with pytest.raises(tosaport.RunError, match=f"cannot hold {value}"):
        program.run({"x": [1, value]})


def test_real_values_for_a_quantized_input_say_what_to_do():
    with pytest.raises(tosaport.RunError, match="quantize real values"):
        tosaport.load(demo.model_bytes(), quantized_io=True).run({"image": demo.drawn_images()[0]})


@pytest.mark.parametrize("stage", ["tosa", "linalg", "spirv", "spirv-graph"])
def test_lowering_keeps_the_notes(stage):
    model = parse("g (float[batch, 2] x, float[a, b] z) => (y) { y = Add(x, z) }")
    (note,) = tosaport.load(model, shapes={"z": "1x2"}).lower(stage).notes
    assert "batch" in note


def test_lowering_to_the_same_stage_gives_fresh_state_too():
    program = tosaport.load(shared_model("lstm_f32"))
    inputs = {port.name: np.ones(port.shape, port.dtype) for port in program.inputs}
    first, second, fresh = (
        next(iter(each.run(inputs).values())).tolist() for each in (program, program, program.lower("tosa"))
    )
    assert fresh == first != second


def test_outputs_are_the_callers_to_change():
    program = tosaport.load(
        parse("g (float[2] x) => (y, z) { y = Identity(x) z = Constant<value_floats=[1.0]>() }")
    )
    x = np.zeros(2, np.float32)
    for array in program.run({"x": x}).values():
        array += 5
    assert (x.tolist(), program.run({"x": x})["z"].tolist()) == ([0, 0], [1])


def saved_bytes(path):
    return {file.name: file.read_bytes() for file in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.mark.parametrize(("stage", "name"), STAGE_FILES)
def test_every_stage_saves_the_same_bytes_twice_and_loads_back(tmp_path, stage, name):
    first, second = tmp_path / "mod\N{LATIN SMALL LETTER E WITH GRAVE}le one" / name, tmp_path / "two" / name
    for path in (first, second):
        tosaport.load(demo.model_bytes()).lower(stage).save(path)
    assert saved_bytes(first) == saved_bytes(second)
    loaded = tosaport.load(first)
    assert (loaded.stage, loaded.interface) == (stage, tosaport.load(demo.model_bytes()).interface)
    assert [loaded.run({"image": image})["scores"].argmax() for image in demo.drawn_images()] == [2, 0, 7]


@pytest.mark.parametrize("given", [bytes, onnx.load_from_string])
def test_check_takes_a_model_in_memory(given):
    assert tosaport.check(given(demo.model_bytes()), samples=1).ok


def test_separate_programs_work_in_separate_threads():
    def classify(stage):
        program = tosaport.load(demo.model_bytes()).lower(stage)
        return [program.run({"image": image})["scores"].argmax() for image in demo.drawn_images()]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(classify, ["tosa", "linalg", "spirv", "spirv-graph"] * 2)) == [[2, 0, 7]] * 8


def test_a_mapped_file_that_is_overwritten_is_an_error_and_not_other_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("tosaport.formats.files.MAPPED_FROM_BYTES", 1)
    path = tmp_path / "model.onnx"
    path.write_bytes(demo.model_bytes())
    program = tosaport.load(path).lower("linalg")
    path.write_bytes(b"exported again, in place")
    with pytest.raises(tosaport.ModelError, match="overwritten after it was loaded"):
        program.run({"image": demo.drawn_images()[0]})


def test_a_small_program_outlives_its_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(demo.model_bytes())
    program = tosaport.load(path)
    path.write_bytes(b"exported again, in place")
    assert program.run({"image": demo.drawn_images()[0]})["scores"].argmax() == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.lower("linlag"), 'did you mean "linalg"'),
        (lambda p: p.lower("linalg").lower("tosa"), "cannot become tosa"),
        (lambda p: p.save("model.txt"), "saved as .tosa or .mlir"),
        (lambda p: p.run({"image": demo.drawn_images()[0]}, device="vulkan"), "only the spirv stage"),
        (lambda p: tosaport.load(demo.model_bytes(), shape={}), 'did you mean "shapes"'),
        (lambda p: p.lower("spirv").save("model.tosa"), "saved as a folder"),
        (lambda p: p.save("a\0.tosa"), "null character"),
        (lambda p: tosaport.load("a" * 300), "File name too long"),
        (lambda p: tosaport.load(demo.model_bytes(), shapes=(1, 8)), "shapes is a dict by name"),
        (lambda p: tosaport.load(demo.model_bytes(), shapes={"image": (None, 8)}), "a sequence of sizes"),
        (lambda p: tosaport.load(demo.model_bytes(), shapes={"image": (1.5, 8)}), "a sequence of sizes"),
        (lambda p: tosaport.load(demo.model_bytes(), dims={"batch": 10**30}), '"batch" must be a size'),
        (lambda p: tosaport.load(42), "a path, bytes or an onnx.ModelProto"),
    ],
)
def test_a_mistaken_call_says_what_is_wrong(call, message):
    with pytest.raises(tosaport.ModelError, match=message):
        call(tosaport.load(demo.model_bytes()))
