"""A name that is not valid text, from a damaged file or another tool's, can be saved in every format."""

from dataclasses import replace

import numpy as np
import pytest

import tosaport
from tests.support.mlir_text import written
from tosaport.errors import Refusal
from tosaport.ir import F32, Interface, Module, SourceNode, SourceTensor, Variable
from tosaport.program import TosaProgram
from tosaport.tosa_builder import Builder

FORMATS = {"a.tosa": "tosa", "a.mlir": "tosa", "b.mlir": "linalg", "a.vgf": "spirv-graph", "kernels": "spirv"}
MARK = "XXXXXX"


def marked_program():
    b = Builder()
    x = b.input((2,), F32)
    b.origin = SourceNode(f"node {MARK}", f"type {MARK}")
    y = b.add(x, x)
    y.origins = (SourceTensor(f"tensor {MARK}", y.shape, "float32"),)
    module = Module.of(b.finish(y))
    module.interface = Interface(
        *((replace(port, name=f"{port.name} {MARK}"),) for (port,) in module.interface)
    )
    return TosaProgram(module)


@pytest.mark.parametrize(
    ("source", "damage"),
    [
        ("a.tosa", rb"\ud800"),
        ("a.tosa", b"caf\xe9  "),
        ("a.mlir", rb"\ED\A0"),
        ("a.mlir", rb"\\ud800"),
        ("a.vgf", rb"\udfff"),
        ("kernels", rb"\ud800"),
    ],
)
def test_a_name_that_is_not_text_is_escaped(tmp_path, source, damage):
    path = tmp_path / source
    marked_program().lower(FORMATS[source]).save(path)
    (file,) = path.glob("*.json") if path.is_dir() else [path]
    file.write_bytes(file.read_bytes().replace(MARK.encode(), damage))
    program = tosaport.load(path)
    (name,) = (port.name for port in program.inputs)
    assert name.isascii() and "\\ud" in name
    for target, stage in FORMATS.items():
        if program.stage in ("tosa", stage):
            program.lower(stage).save(tmp_path / f"again_{target}")
            (output,) = tosaport.load(tmp_path / f"again_{target}").run({name: np.float32([1, 2])}).values()
            assert output.tolist() == [2, 4]


def test_a_variable_cannot_share_its_name_with_the_function():
    module = marked_program().module
    module.variables["main"] = Variable(module.graph.inputs[0].type)
    with pytest.raises(Refusal, match='a variable named "main"'):
        written(module)
