import json
import os
import re
import shlex

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tosaport
from tests.support.cli import start_tosaport
from tests.support.faults import plant
from tests.support.onnx_small import parse
from tests.support.outside import shared, shared_model
from tosaport.cli import main


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def repeated(result):
    line = next(line for line in result.stdout.splitlines() if line.startswith("repeat: "))
    return shlex.split(line)[2:]


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def model():
    return shared_model("tiny_resnet_int8")


@pytest.fixture
def damaged(model, tmp_path):
    """The saved program, and the name of its wrong layer."""
    program, node = plant(tosaport.load(model), "zero point", np.random.default_rng(0))
    program.save(tmp_path / "a damaged.tosa")
    return tmp_path / "a damaged.tosa", node


def test_a_pass_writes_both_reports(model, tmp_path):
    result = cli("check", model, "--json", tmp_path / "r.json", "--html", tmp_path / "r.html")
    report = strict_json((tmp_path / "r.json").read_text())
    assert (result.exit_code, report["version"], report["ok"]) == (0, 1, True)
    assert "16 layers, every tensor bit-exact" in result.stdout
    assert len(result.stdout.splitlines()) < 10
    assert "<svg" in (tmp_path / "r.html").read_text()


def test_the_same_command_gives_the_same_report(model):
    arguments = ("check", model, "--against", shared_model("tiny_resnet_f32"), "--runtimes", "--json", "-")
    first, second = cli(*arguments), cli(*arguments)
    assert strict_json(first.stdout)["against"]["layers"]
    assert first.stdout == second.stdout


def test_a_mismatch_exits_1_and_prints_the_command_that_repeats_it(model, damaged):
    result = cli("check", model, "--program", damaged[0], "--seed=5", "--samples", 4)
    assert result.exit_code == 1
    assert f'first wrong layer: "{damaged[1]}"' in result.stdout
    assert repeated(result)[-4:] == ["--samples", "1", "--seed", "5"]
    again = cli(*repeated(result))
    found = [line for line in result.stdout.splitlines() if "found:" in line]
    assert (again.exit_code, found[0] in again.stdout) == (1, True)


def test_a_failure_in_a_folder_is_repeated_with_its_one_file(model, damaged):
    result = cli("check", model, "--program", damaged[0], "-i", shared("models/samples"), "--bgr", "--resize")
    assert repeated(result)[-4:] == ["--bgr", "--resize", "-i", str(shared("models/samples/bird.bmp"))]
    assert cli(*repeated(result)).exit_code == 1


def test_a_dump_is_judged_with_actual(model, damaged, tmp_path):
    for program, status in ((model, 0), (damaged[0], 1)):
        cli("run", program, "-i", shared("models/samples"), "--dump", "-o", tmp_path / "dump.npz")
        result = cli("check", model, "--actual", tmp_path / "dump.npz", "--layers")
        assert (result.exit_code, "2 samples" in result.stdout) == (status, True)
    assert "1 of 16 layers wrong" in result.stdout


def test_reduce_prints_a_command_that_still_fails(model, damaged, tmp_path):
    result = cli("reduce", model, "--program", damaged[0], "-o", tmp_path / "out" / "small.tflite")
    assert (result.exit_code, "reduced to 1 source op" in result.stdout) == (0, True)
    assert "1 of 1 layer wrong" in cli(*repeated(result)).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mean", "a"], "expected one number"),
        (["--std", "0"], "--std not 0"),
        (["--resize", "squash"], "--resize takes"),
        (["--samples", "0"], "--samples"),
        (["--labels", "labels.txt"], "add -i"),
        (["-i", "absent.npy"], "cannot read absent.npy"),
        (["--program", "absent.tosa"], "cannot read absent.tosa"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(model, arguments, message, tmp_path):
    result = cli("check", model, *arguments, "--json", tmp_path / "r.json")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "r.json").exists()


def test_a_failure_on_an_extra_sample_is_repeated(tmp_path):
    """The first three samples leave the output constant, so more are drawn, and of other ranges."""
    for name, body in {"right": "y = ReduceMin (x)", "wrong": "n = Not (x)  y = ReduceMin (n)"}.items():
        onnx.save(parse(f"g (bool[99] x) => (bool[1] y) {{ {body} }}"), tmp_path / f"{name}.onnx")
    tosaport.load(tmp_path / "wrong.onnx").save(tmp_path / "wrong.tosa")
    first = cli("check", tmp_path / "right.onnx", "--program", tmp_path / "wrong.tosa")
    for result in (first, cli(*repeated(first))):
        assert "first failure on generated sample 3" in result.stdout


@pytest.mark.parametrize("name", ["tiny_kws_int8", "yunet_qop_u8"])
def test_a_plain_check_imports_no_library_that_it_does_not_need(name):
    process = start_tosaport("check", shared_model(name), env=os.environ | {"PYTHONVERBOSE": "1"})
    imported = set(re.findall(r"^import '([\w.]+)'", process.communicate()[1], re.MULTILINE))
    assert (process.returncode, "numpy" in imported) == (0, True)
    assert imported.isdisjoint(["onnx", "ai_edge_litert", "jinja2", "networkx", "rich", "PIL"])
