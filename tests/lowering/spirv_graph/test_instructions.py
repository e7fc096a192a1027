"""Every instruction, against Khronos's grammar, spirv-val, Arm's runner and the TOSA reference model."""

import json
import os

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same
from tests.support.mlir_text import written
from tests.support.outside import judge
from tests.support.scenario_runner import convert_with_arm, run_scenario, validate_spirv
from tests.support.tosa_generated import cases
from tests.support.tosa_judges import run_reference
from tosaport.formats.vgf import write_vgf
from tosaport.ir import F32, Graph, Module
from tosaport.lowering.spirv_graph import decode_graph, encode_graph
from tosaport.lowering.spirv_graph.instruction_set import INSTRUCTION_SET, INSTRUCTIONS
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa import OPS

IS_FULL = os.environ.get("TOSAPORT_CORPUS") == "full"


def test_the_op_table_is_in_the_grammars_order():
    grammar = judge("conda", f"include/spirv/unified1/extinst.{INSTRUCTION_SET.lower()}.grammar.json")
    expected = [
        (entry["opcode"], entry["opname"].lower(), [operand["name"].lower() for operand in entry["operands"]])
        for entry in json.loads(grammar.read_text())["instructions"]
    ]
    assert [
        (n, name, [*OPS[name].attrs, *OPS[name].operands]) for n, name in enumerate(INSTRUCTIONS)
    ] == expected


@pytest.fixture(scope="module")
def by_instruction():
    groups = {name: [] for name in INSTRUCTIONS}
    for case in cases(size="quick"):
        if case.operator in groups and not case.needs_dynamic:
            groups[case.operator].append(case)
    return groups


def side_by_side(group):
    """One graph that computes all of the cases, and its inputs."""
    graph = Graph()
    for case in group:
        part = case.module().graph
        graph.inputs += part.inputs
        graph.ops += part.ops
        graph.outputs += part.outputs
    return Module.of(graph), [array for case in group for array in case.inputs()]


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_every_type_validates_and_decodes_to_the_same_results(name, by_instruction):
    module, inputs = side_by_side(by_instruction[name])
    graph = encode_graph(module)
    validate_spirv(graph.binary)
    decoded = decode_graph(graph)
    assert name in decoded.graph.op_names()
    for found, expected in zip(
        TosaExecutor(decoded).run(inputs), TosaExecutor(module).run(inputs), strict=True
    ):
        assert (found.shape, found.dtype, found.tobytes()) == (
            expected.shape,
            expected.dtype,
            expected.tobytes(),
        )


def test_every_instruction_and_type_decodes_from_arms_converter(by_instruction, tmp_path):
    module, inputs = side_by_side([case for group in by_instruction.values() for case in group])
    (tmp_path / "graph.mlir").write_text(written(module))
    convert_with_arm(tmp_path / "graph.mlir", tmp_path / "graph.vgf")
    decoded = tosaport.load(tmp_path / "graph.vgf").decoded
    assert set(decoded.graph.op_names()) == set(INSTRUCTIONS)
    results = zip(TosaExecutor(decoded).run(inputs), TosaExecutor(module).run(inputs), strict=True)
    for value, (found, expected) in zip(module.graph.outputs, results, strict=True):
        assert_same([found], [expected], repr(value.producer))


def is_ordinary(case):
    """With types that the emulation layer has everywhere, exact rounding, and finite constants."""
    values = [value for op in case.module().graph.ops for value in (*op.inputs, *op.outputs)]
    return "_rmI_" not in case.name and all(
        (value.dtype is F32 or not value.dtype.is_float)
        and (value.data is None or np.isfinite(value.data).all())
        for value in values
    )


@pytest.mark.parametrize("names", [INSTRUCTIONS[start::4] for start in range(4)], ids=lambda names: names[0])
def test_arms_runner_is_right_on_every_instruction(names, by_instruction, tmp_path):
    ordinary = [list(filter(is_ordinary, by_instruction[name])) for name in names]
    assert all(ordinary)
    module, inputs = side_by_side([case for group in ordinary for case in (group if IS_FULL else group[-1:])])
    # The generator's floats include extremes, where Vulkan promises less than TOSA.
    rng = np.random.default_rng(0)
    inputs = [rng.uniform(0.5, 4, a.shape).astype(a.dtype) if a.dtype.kind == "f" else a for a in inputs]
    with (tmp_path / "graph.vgf").open("wb") as stream:
        write_vgf(encode_graph(module), stream)
    outputs = run_scenario(tmp_path / "graph.vgf", inputs, module.graph.outputs)
    for value, found, expected in zip(
        module.graph.outputs, outputs, run_reference(module, inputs), strict=True
    ):
        assert_same([found], [expected], repr(value.producer), slack=10)
