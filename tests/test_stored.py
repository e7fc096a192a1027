"""Files that a release wrote must open, whole, in every later one.

Each folder of tests/stored is one version of the formats. Never rewrite one: when a format's version goes
up, add a folder with what `convert` and `zoo run --update --json` then make of the same model.
"""

import shutil

import pytest

import tosaport
from tests.support import cli
from tests.support.outside import ROOT
from tosaport.zoo.results import read_results

VERSIONS = sorted((ROOT / "tests/stored").iterdir())
PROGRAMS = {
    "model.tosa": "tosa",
    "tosa.mlir": "tosa",
    "linalg.mlir": "linalg",
    "kernels": "spirv",
    "model.vgf": "spirv-graph",
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_saved_program_keeps_its_interface_layers_and_answers(folder, name):
    program = tosaport.load(folder / name)
    (port,) = program.outputs
    assert (program.stage, port.name, port.dtype, port.quantization.scale) == (
        PROGRAMS[name],
        "y",
        "uint8",
        0.25,
    )
    report = tosaport.check(folder / "model.onnx", program=program)
    assert report.ok, report
    assert {"xq", "y"} <= {layer.tensor for layer in report.stages[0].layers}


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_zoo_keeps_its_manifest_baseline_and_report(folder, tmp_path):
    (model,) = read_results(folder / "report.json")
    assert (model.name, model.status, model.license, model.stages["tosa"].ops["conv2d"]) == (
        "tiny",
        "ok",
        "ours",
        1,
    )
    assert (
        cli.tosaport("zoo", "diff", folder / "zoo.baseline.json", folder / "report.json").stdout
        == "no change\n"
    )
    copy = shutil.copytree(folder, tmp_path / "zoo")
    assert cli.tosaport("zoo", "run", copy / "zoo.toml", "--cache-dir", tmp_path).stdout == "1 model: 1 ok\n"
