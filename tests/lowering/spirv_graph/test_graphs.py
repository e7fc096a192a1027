"""What a graph's encoding must get right beyond single instructions, and what it refuses."""

import dataclasses

import numpy as np
import pytest

from tests.support.scenario_runner import run_scenario, validate_spirv
from tosaport.errors import ModelError, UnsupportedError
from tosaport.formats.vgf import write_vgf
from tosaport.ir import BOOL, F32, I8, I32, U8, UNKNOWN, Module, SourceNode, SourceTensor, Variable
from tosaport.lowering.spirv.binary import read_module
from tosaport.lowering.spirv.opcodes import Decoration, Opcode
from tosaport.lowering.spirv_graph import decode_graph, encode_graph
from tosaport.lowering.spirv_graph.instruction_set import INSTRUCTIONS
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder


def test_scalars_and_outputs_that_nothing_computes(tmp_path):
    b = Builder()
    unused, x, scalar = b.input((2,), I8), b.input((3,), F32), b.input((), F32)
    total = b.add(x, scalar)
    outputs = [
        total, total, x, b.op("identity", total), b.const([7, 8], I32), b.full((40,), True, BOOL),
        b.op("argmax", x, axis=0), b.op("exp", scalar), b.reshape(b.slice_axis(x, 0, 2, 1), ()),
    ]  # fmt: skip
    module = Module.of(b.finish(*outputs))
    inputs = [np.zeros(unused.shape, np.int8), np.float32([1, 5, 2]), np.array(0, np.float32)]
    expected = [[1, 5, 2]] * 4 + [[7, 8], [True] * 40, 1, 1, 2]
    graph = encode_graph(module)
    validate_spirv(graph.binary)
    with (tmp_path / "graph.vgf").open("wb") as stream:
        write_vgf(graph, stream)
    for results in (
        TosaExecutor(decode_graph(graph)).run(inputs),
        run_scenario(tmp_path / "graph.vgf", inputs, outputs),
    ):
        assert [result.tolist() for result in results] == expected


def test_inputs_and_then_outputs_are_bound_in_set_0():
    b = Builder()
    x, y = b.input((2,), F32), b.input((2,), F32)
    graph = encode_graph(Module.of(b.finish(b.add(x, y), b.sub(x, y))))
    instructions = read_module(graph.binary).instructions
    (entry_point,) = (operands for opcode, operands in instructions if opcode == Opcode.GraphEntryPointARM)
    decorations = {
        tuple(operands[:2]): operands[2] for opcode, operands in instructions if opcode == Opcode.Decorate
    }
    slots = [
        (decorations[v, Decoration.DescriptorSet], decorations[v, Decoration.Binding])
        for v in entry_point[-4:]
    ]
    assert (
        slots == [binding.slot for binding in (*graph.inputs, *graph.outputs)] == [(0, n) for n in range(4)]
    )


def test_what_only_a_rescale_sees_as_unsigned_is_bound_as_unsigned():
    b = Builder()
    unsigned, mixed = b.input((4,), I8), b.input((4,), I8)
    constants = b.const([1 << 30], I32), b.const([30], I8), b.const([-128], I8), b.const([0], I8)
    outputs = [b.op("rescale", x, *constants, input_unsigned=True) for x in (unsigned, mixed)]
    graph = encode_graph(Module.of(b.finish(*outputs, b.op("bitwise_not", mixed))))
    assert [binding.type.dtype for binding in graph.inputs] == [U8, I8]


def test_origins_survive_in_any_amount():
    b = Builder(origin=SourceNode("é" * 50_000, "Exp"))
    y = b.op("exp", b.input((2,), F32))
    alias = b.op("identity", y)
    y.origins, alias.origins = (SourceTensor("y", (2,), "float32"),), (SourceTensor("z", (1, 2), "float64"),)
    graph = encode_graph(Module.of(b.finish(alias)))
    validate_spirv(graph.binary)
    (op,) = decode_graph(graph).graph.ops
    assert (op.origin, op.output.origins) == (b.origin, y.origins + alias.origins)


def test_a_concat_stays_within_the_limit_on_arguments():
    b = Builder()
    x = b.input((1,), F32)
    graph = encode_graph(Module.of(b.finish(b.op("concat", *[b.add(x, n + 1) for n in range(256)], axis=0))))
    decoded = decode_graph(graph)
    assert [len(op.inputs) for op in decoded.graph.ops if op.name == "concat"] == [254, 3]
    np.testing.assert_array_equal(TosaExecutor(decoded).run([np.float32([-1])])[0], np.arange(256))


def rewritten(graph, opcode, change):
    """`graph`, with `change` applied to the operands of each instruction that has `opcode`."""
    binary = graph.binary[:20]
    for own, words in read_module(graph.binary).instructions:
        operands = change(words) if own == opcode else words
        binary += np.uint32([len(operands) + 1 << 16 | own, *operands]).tobytes()
    return dataclasses.replace(graph, binary=binary)


def sum_graph():
    b = Builder()
    return encode_graph(Module.of(b.finish(b.add(b.input((20,), F32), np.arange(20)))))


def test_decoding_follows_the_words():
    graph = rewritten(
        sum_graph(), Opcode.ExtInst, lambda words: [*words[:3], INSTRUCTIONS.index("sub"), *words[4:]]
    )
    (result,) = TosaExecutor(decode_graph(graph)).run([np.zeros(20, np.float32)])
    np.testing.assert_array_equal(result, -np.arange(20))


@pytest.mark.parametrize(
    ("opcode", "change", "message"),
    [
        (Opcode.ExtInst, lambda words: [*words[:3], 66, *words[4:]], "no TOSA instruction numbered 66"),
        (Opcode.ExtInst, lambda words: words[:-1], "ADD takes 2 operands; found 1"),
        (Opcode.ExtInst, lambda words: [*words[:-1], 999], "uses %999"),
        (Opcode.GraphConstantARM, lambda words: [*words[:-1], 5], "no data for graph constant 5"),
        (Opcode.Decorate, lambda words: [999, *words[1:]], "needs a descriptor set and a binding"),
        (Opcode.String, lambda words: [*words[:-3], 0], "interface and origins is damaged"),
    ],
)
def test_a_damaged_graph_is_reported(opcode, change, message):
    with pytest.raises(ModelError, match=message):
        decode_graph(rewritten(sum_graph(), opcode, change))


def test_everything_that_a_graph_cannot_hold_is_listed():
    b = Builder(origin=SourceNode("cell", "LSTM"))
    x, flag = b.input((2,), F32), b.input((), BOOL)
    b.variable_write("state", x)
    b.origin = SourceNode("branch", "If")
    module = Module.of(b.finish(*b.cond_if(flag, lambda b: [b.add(x, 1)], lambda _: [x]), b.input((0,), F32)))
    module.variables = {"state": Variable(x.type)}
    with pytest.raises(UnsupportedError) as refusal:
        encode_graph(module)
    assert [(problem.node or problem.op, problem.found) for problem in refusal.value.problems] == [
        ('the tensor "input2"', "tensor<0xf32> is empty, and a SPIR-V tensor cannot be"),
        ('the tensor "output1"', "tensor<0xf32> is empty, and a SPIR-V tensor cannot be"),
        ("cell", "state, which a SPIR-V graph cannot hold"),
        ("branch", "control flow, which a SPIR-V graph cannot hold"),
    ]


def test_a_zero_point_known_only_at_run_time_is_refused():
    b = Builder()
    module = Module.of(b.finish(b.op("negate", b.input((2,), I8), b.input((1,), I8), b.const([0], I8))))
    with pytest.raises(UnsupportedError, match="input1_zp is known only at run time"):
        encode_graph(module)


def test_unknown_sizes_are_refused():
    b = Builder()
    with pytest.raises(UnsupportedError, match="unknown until run time"):
        encode_graph(Module.of(b.finish(b.op("exp", b.input((UNKNOWN,), F32)))))
