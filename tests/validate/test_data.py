import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from PIL import Image

from tosaport import ModelError
from tosaport.ir import Port, Quantization
from tosaport.validate.data import ImageOptions, read_samples

F32 = np.dtype("float32")
X, K = Port("x", (1, 2, 3), F32), Port("a=b/c:0", (), np.dtype("int64"))
VALUES = np.arange(24, dtype=np.float32).reshape(4, 1, 2, 3)


def read(data, ports=(X,), name="x", **keywords):
    samples = read_samples(data, ports, **keywords)
    arrays = [sample.arrays[name] for sample in samples]
    assert len(arrays) == len(samples)
    return np.stack(arrays)


@pytest.mark.parametrize("stored", [VALUES, VALUES[:, 0], np.asfortranarray(VALUES), VALUES.astype(">f8")])
def test_a_leading_axis_holds_samples(stored, tmp_path):
    np.save(tmp_path / "x.npy", stored)
    np.savez_compressed(tmp_path / "x.npz", x=stored)
    for data in (tmp_path / "x.npy", tmp_path / "x.npz", stored, {"x": stored}):
        np.testing.assert_array_equal(read(data), VALUES, strict=True)


def test_a_longer_first_axis_holds_several_batches():
    np.testing.assert_array_equal(read(VALUES[:, 0], [Port("x", (2, 2, 3), F32)]), VALUES.reshape(2, 2, 2, 3))


def test_inputs_by_position_and_by_assignment(tmp_path):
    np.savez(tmp_path / "both.npz", in0=VALUES, in1=7, out0=[1])
    np.save(tmp_path / "x.npy", VALUES)
    np.save(tmp_path / "k=1.npy", 7)
    for data in (tmp_path / "both.npz", [f"{K.name}={tmp_path / 'k=1.npy'}", f"x={tmp_path / 'x.npy'}"]):
        np.testing.assert_array_equal(read(data, (X, K)), VALUES)
        assert read(data, (X, K), K.name).tolist() == [7] * 4


def test_folders_are_read_in_natural_order(tmp_path):
    for number, array in zip((1, 2, 10, 11), VALUES, strict=True):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        (folder / "input_0.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
        (folder / "output_0.pb").write_bytes(b"")
    (tmp_path / "model.onnx").write_bytes(b"")
    np.testing.assert_array_equal(read(tmp_path), VALUES)
    np.testing.assert_array_equal(read(tmp_path / "test_data_set_10"), VALUES[2:3])


def test_a_large_file_is_streamed(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.zeros((200, 50_000), np.float32))
    tracemalloc.start()
    count = sum(1 for _ in read_samples(tmp_path / "x.npz", [Port("x", (1, 50_000), F32)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200
    assert peak < 2_000_000


@pytest.fixture
def picture(tmp_path):
    """Eight wide and four high: red on the outer quarters, and (10, 20, 30) between."""
    pixels = np.full((4, 8, 3), (10, 20, 30), np.uint8)
    pixels[:, [0, 1, 6, 7]] = (255, 0, 0)
    Image.fromarray(pixels).save(tmp_path / "P.PNG")
    return tmp_path / "P.PNG"


def test_images_are_normalized_in_the_models_channel_order(picture):
    images = ImageOptions(mean=(10, 10, 0), std=(2,), bgr=True)
    array = read(picture, [Port("x", (1, 3, 4, 8), F32)], images=images)
    assert array[0, 0, :, 0, 3].tolist() == [10, 5, 5]


def test_a_flat_input_takes_an_image_as_a_square(picture):
    square = read(picture, [Port("x", (1, 4, 4, 1), F32)])
    np.testing.assert_array_equal(read(picture, [Port("x", (1, 16), F32)]).ravel(), square.ravel())
    with pytest.raises(ModelError, match="cannot hold one"):
        read(picture, [Port("x", (1, 10), F32)])


def test_images_for_quantized_inputs(picture):
    port = Port("x", (1, 4, 8, 3), np.dtype("int8"), Quantization.of(0.5, 3))
    assert read(picture.parent, [port])[0, 0, 0, 3].tolist() == [-118, -108, -98]
    assert read(picture, [port], images=ImageOptions(mean=(20,)))[0, 0, 0, 3].tolist() == [-17, 3, 23]


@pytest.mark.parametrize(
    ("resize", "corner"), [("stretch", 255), ("crop", 10), ("4", 10), ("8x4", 10), ("pad", 0)]
)
def test_resizing(picture, resize, corner):
    array = read(picture, [Port("x", (1, 4, 4, 3), F32)], images=ImageOptions(resize=resize))
    assert array[0, 0, 0, 0, 0] == pytest.approx(corner, abs=40 if resize == "stretch" else 0)


def test_bad_data_is_named(tmp_path, picture):
    np.save(tmp_path / "pickle.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "short.npy", VALUES)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-8])
    (tmp_path / "text.txt").write_text("1 2 3")
    (tmp_path / "empty").mkdir()
    cases = {
        "never loaded": tmp_path / "pickle.npy",
        "cut short": tmp_path / "short.npy",
        "cannot read the image": tmp_path / "text.txt",
        "holds no .npy": tmp_path / "empty",
        "No such file": tmp_path / "absent.npy",
        r"must have shape \(1, 2, 3\); found \(5,\)": np.zeros(5),
        'no data for input "x"; the data holds "y"': {"y": VALUES},
        'no input named "z"': "z=file.npy",
    }
    for message, data in cases.items():
        with pytest.raises(ModelError, match=message):
            read(data)
    with pytest.raises(ModelError, match="is 8x4 with --resize none"):
        read(picture, images=ImageOptions(resize="none"))
    with pytest.raises(ModelError, match="different numbers of samples"):
        read({"x": VALUES, K.name: [1, 2]}, (X, K))


@pytest.fixture(scope="module")
def good_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    np.save(folder / "x.npy", VALUES)
    np.savez_compressed(folder / "x.npz", x=VALUES)
    (folder / "x.pb").write_bytes(numpy_helper.from_array(VALUES).SerializeToString())
    for suffix in ("png", "bmp", "jpg"):
        Image.new("RGB", (5, 5), "red").save(folder / f"x.{suffix}")
    return sorted(folder.iterdir())


@given(data=st.data())
def test_damaged_files_are_read_or_refused(good_files, data):
    good = data.draw(st.sampled_from(good_files))
    content = bytearray(good.read_bytes())
    for position, byte in data.draw(
        st.lists(st.tuples(st.integers(0, len(content) - 1), st.integers(0, 255)))
    ):
        content[position] = byte
    damaged = good.with_stem("damaged")
    damaged.write_bytes(content[: data.draw(st.sampled_from([None, len(content) // 2]))])
    try:
        assert all(sample.arrays["x"].shape == X.shape for sample in read_samples(damaged, [X]))
    except ModelError as error:
        assert "damaged" in str(error)
