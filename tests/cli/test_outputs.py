"""Where the commands write, and what they leave when they cannot."""

import json
import os
import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.cli import tosaport
from tests.support.onnx_small import parse
from tosaport.errors import ModelError
from tosaport.formats.arrays import write_stacked_npz

pytestmark = pytest.mark.usefixtures("workplace")
LONG = "a" * 300


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run m.onnx -o m.onnx", "is also an input"),
        ("run m.onnx -i x.npy -o ./x.npy", "is also an input"),
        ("run m.onnx -i x=x.npy -o x.npy", "is also an input"),
        ("convert m.onnx -o link.tosa", "is also an input"),
        ("check m.onnx --json m.onnx", "is also an input"),
        ("reduce unsupported.onnx -o unsupported.onnx", "is also an input"),
        ("zoo run zoo.toml --json zoo.toml", "is also an input"),
        ("zoo run zoo.toml --json zoo.baseline.json", "is also an input"),
        ("check m.onnx --json report --html report", "two outputs"),
        ("check m.onnx --json .", "is a folder"),
        ("convert m.onnx -o m.onnx/m.tosa", "is not a folder"),
        ("convert m.onnx -o .", "no part of a saved program"),
        ("convert m.onnx -o kernels --interface kernels/m.h", "put it outside"),
        ("convert m.onnx -o m.tosa --vulkan-features shaderInt64", "only to SPIR-V kernels"),
        ("convert m.onnx -o -", "name a file"),
        ("run m.onnx -o y.npy", "name a .npz file"),
        ("zoo run zoo.toml --update --only ''", "the list is empty"),
        ("demo -o ''", "the path is empty"),
        ("opt m.onnx -o m.onnx/m.mlir", "is not a folder"),
        ("zoo run zoo.toml --json m.onnx", "is also an input"),
        ("zoo run zoo.toml --update --baseline -", "name a file"),
        ("zoo run m.onnx", "use `tosaport check`"),
        ("zoo run . --models-dir .", "relocates a manifest's paths"),
        ("run m.onnx --const x=cut.npy -o y.npz", "cut.npy does not hold arrays"),
        ("run m.onnx --const x=pickled.npy -o y.npz", "pickled.npy does not hold arrays"),
        ("run m.onnx -i pickled.npy -o y.npz", "pickled.npy does not hold arrays"),
        ("convert m.onnx -o loop/m.tosa", "cannot write"),
        (f"convert m.onnx -o {LONG}.tosa", "too long"),
        (f"run m.onnx --const x={LONG}.npy -o y.npz", "too long"),
        (f"zoo run {LONG}", "too long"),
        ("conver m.onnx", 'did you mean "convert"'),
    ],
    ids=lambda text: text[:50],
)
def test_a_mistaken_command_changes_no_file(command, cause):
    np.save("x.npy", np.ones((2, 3), np.float32))
    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(
        Path("x.npy").read_bytes().replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }")
    )
    Path("link.tosa").symlink_to("m.onnx")
    Path("loop").symlink_to("loop")
    before = files()
    result = tosaport(*shlex.split(command), status=2)
    assert cause in result.stderr
    assert (result.stdout, files()) == ("", before)


def test_the_current_folder_is_not_pulled_from_under_the_shell(monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    assert "name a folder inside it" in tosaport("convert", "../m.onnx", "-o", ".", status=2).stderr


def test_a_fault_of_ours_is_no_mismatch(monkeypatch):
    monkeypatch.setattr("tosaport.summary.summarize", lambda _program: 1 // 0)
    assert "ZeroDivisionError" in tosaport("inspect", "m.onnx", status=70).stderr


def test_a_read_only_file_is_kept(monkeypatch):
    Path("m.tosa").write_text("released")
    Path("m.tosa").chmod(0o444)
    if os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr(os, "access", lambda path, _mode: bool(Path(path).stat().st_mode & 0o200))
    assert "read-only" in tosaport("convert", "m.onnx", "-o", "m.tosa", status=2).stderr
    assert Path("m.tosa").read_text() == "released"


@pytest.mark.parametrize(
    "command", ["check m.onnx --json -", "inspect m.onnx --json", "zoo run zoo.toml --json -"]
)
def test_json_is_alone_on_stdout(command):
    report = json.loads(tosaport(*command.split()).stdout)
    assert (report["version"], report["ok"], Path("-").exists()) == (1, True, False)


def test_an_output_may_be_a_device():
    assert "y  (2, 3)" in tosaport("run", "m.onnx", "-o", os.devnull).stdout
    assert "No space left" in tosaport("run", "m.onnx", "-o", "/dev/full", status=2).stderr


def test_a_refusal_replaces_an_earlier_ok_report():
    tosaport("check", "m.onnx", "--json", "report.json")
    result = tosaport("check", "unsupported.onnx", "--json", "report.json", status=3)
    report = json.loads(Path("report.json").read_text())
    assert (report["ok"], [problem["node"] for problem in report["unsupported"]]) == (False, ["a"])
    assert result.stderr == f"error: {report['problems'][0]}\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [("run m.onnx -o y.npz", 0), ("inspect m.onnx", 0), ("inspect m.onnx --outputs absent", 2)],
)
def test_a_name_cannot_drive_the_terminal(command, status):
    model = onnx.load("m.onnx")
    model.graph.output[0].name = model.graph.node[1].output[0] = "y\x1b[2J\0z"
    onnx.save(model, "m.onnx")
    assert r"y\x1b[2J\x00z" in tosaport(*command.split(), status=status).output


def test_run_holds_one_sample_at_a_time(monkeypatch):
    monkeypatch.setattr("tosaport.ir.interpreter._keep_freed_memory", lambda: None)  # 31 MiB, never touched
    onnx.save(parse("g (float[50000] x) => (y) { y = Neg(x) }"), "m.onnx")
    samples = np.arange(100 * 50_000, dtype=np.float32).reshape(100, -1)
    np.save("x.npy", samples)
    tosaport("run", "m.onnx", "-o", "y.npz")  # so that imports are not counted
    tracemalloc.start()
    try:
        tosaport("run", "m.onnx", "-i", "x.npy", "-o", "y.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < samples.nbytes / 4
    np.testing.assert_array_equal(np.load("y.npz")["y"], -samples)


def test_only_what_every_sample_has_is_stacked():
    samples = [
        {"y": np.array(1), "branch": np.ones(2), "grown": np.ones(1)},
        {"y": np.array(2), "grown": np.ones(2)},
    ]
    write_stacked_npz(Path("y.npz"), samples)
    assert {name: array.tolist() for name, array in np.load("y.npz").items()} == {"y": [1, 2]}
    with pytest.raises(ModelError, match='"grown" changes shape'):
        write_stacked_npz(Path("y.npz"), samples, required=["grown"])
