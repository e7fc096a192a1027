import onnx
import pytest

from tests.support.onnx_small import parse


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The current folder, with a model that converts and one that does not."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOSAPORT_CACHE", str(tmp_path / ".cache"))
    onnx.save(parse("g (float[2, 3] x) => (y) { h = Exp(x) y = Neg(h) }"), "m.onnx")
    onnx.save(parse("g (float[3] x) => (a) { a = NonZero(x) }"), "unsupported.onnx")
    (tmp_path / "zoo.toml").write_text('[[model]]\npath = "m.onnx"\n')
    return tmp_path
