import contextlib
import io
import json
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import tosaport
from tests.support.fuzzing import fuzz_count
from tests.support.outside import run_tool
from tests.support.tosa_generated import cases
from tests.support.tosa_graphs import assert_same_arrays, execute, module_of, outline, tensor
from tests.support.tosa_judges import (
    ReferenceModel,
    deserialize,
    run_reference,
    serialize,
    tosa_bytes,
    tosa_tools,
)
from tests.support.tosa_strategies import random_graph, random_graphs
from tosaport.errors import ModelError, TosaportError, UnsupportedError
from tosaport.formats.mlir import read_mlir
from tosaport.formats.tosa_flatbuffer import read_tosa, write_tosa, writer
from tosaport.ir import (
    BOOL,
    F32,
    I8,
    I16,
    I32,
    Interface,
    Op,
    Port,
    Quantization,
    SourceNode,
    SourceTensor,
    Value,
    Variable,
)

INTEGERS = [BOOL, I8, I16, I32]


def reread(module):
    return read_tosa(memoryview(tosa_bytes(module)))


@given(random_graphs(12))
def test_round_trip(graph):
    assert outline(reread(graph.module)) == outline(graph.module)
    assert tosa_bytes(reread(graph.module)) == tosa_bytes(graph.module)


@given(random_graphs(12, dynamic=True))
def test_round_trip_with_unknown_sizes(graph):
    assert outline(reread(graph.module)) == outline(graph.module)


@given(random_graphs(dtypes=INTEGERS))
def test_the_reference_model_runs_what_we_write(graph):
    assert_same_arrays(run_reference(graph.module, graph.inputs), execute(graph.module, graph.inputs))


@given(random_graphs())
def test_we_read_what_tosa_translate_writes(graph):
    theirs = read_tosa(memoryview(serialize(graph.module)))
    assert_same_arrays(execute(theirs, graph.inputs), execute(graph.module, graph.inputs))


@given(random_graphs())
def test_tosa_translate_reads_what_we_write(graph):
    # Rereading lays splat constants out in full, so that numpy sums them in the same order on both sides.
    theirs = reread(read_mlir(memoryview(deserialize(graph.module).encode())))
    assert_same_arrays(execute(theirs, graph.inputs), execute(graph.module, graph.inputs))


def test_generated_graphs_round_trip():
    for case in cases(size="quick"):
        module = case.module()
        assert outline(reread(module)) == outline(module), case


def test_names_quantization_and_origins_survive():
    scale = Quantization.of([0.1, 0.25], [3, 3], axis=1)

    def build(b):
        x = b.input((1, 2), I8)
        x.quantization, x.origins = (
            scale,
            (SourceTensor('in "x"', (1, 2), "uint8", scale.shifted(128), offset=128),),
        )
        b.origin = SourceNode("größe/0:1", "Clip")
        y = b.clamp(x, 0, 6)
        y.origins = (SourceTensor("y", (2, 1), "int8", steps=(((1, 2), (1, 0)),)),)
        return y, y, x, b.const([1.5], F32)

    module = module_of(build)
    names = ["t0", "t1", "größe,0", "a\nb"]
    outputs = tuple(
        replace(port, name=name) for port, name in zip(module.interface.outputs, names, strict=True)
    )
    module.interface = Interface((Port("größe,0", (1, 2), np.dtype("uint8"), scale.shifted(128)),), outputs)
    assert outline(reread(module)) == outline(module)
    assert len(run_reference(module, [np.int8([[1, 9]])])) == 4


def test_custom_ops_round_trip_and_are_not_run():
    module = module_of(lambda b: b.input((2,), F32))
    attrs = {"operator_name": "Fancy", "domain_name": "acme", "implementation_attrs": "\x00\udcff{}"}
    module.graph.ops.append(
        Op("custom", module.graph.inputs[:], [Value(tensor((3,), I8))], attrs, has_effect=True)
    )
    module.graph.outputs = module.graph.ops[0].outputs[:]
    module.interface = Interface.of(module.graph)
    assert outline(reread(module)) == outline(module)
    with pytest.raises(UnsupportedError, match='"Fancy" is a custom operator'):
        tosaport.load(tosa_bytes(module)).run({"input0": [1, 2]})


def test_state_lasts_on_the_reference_model_even_if_only_a_region_uses_it():
    state = tensor((2,), F32)

    def accumulate(b, x):
        b.variable_write("sum", total := b.add(b.variable_read("sum", state), x))
        return [total]

    def build(b):
        x = b.input((2,), F32)
        return b.cond_if(b.input((1,), BOOL), lambda b: accumulate(b, x), lambda b: [x])

    module = module_of(build)
    module.variables["sum"] = Variable(state, np.float32([1, 2]))
    assert outline(reread(module)) == outline(module)
    reference = ReferenceModel(module)
    results = [
        reference.run([np.float32([10, 20]), np.array([flag])])[0].tolist() for flag in (True, False, True)
    ]
    assert results == [[11, 22], [10, 20], [21, 42]]


def test_an_input_that_nothing_reads_is_accepted_by_the_reference_model():
    module = module_of(lambda b: [b.input((2,), I8), b.op("abs", b.input((2,), I32))][1])
    assert outline(reread(module)) == outline(module)
    assert run_reference(module, [np.int8([0, 0]), np.int32([-1, 2])])[0].tolist() == [1, 2]


def test_data_after_the_flatbuffer(monkeypatch):
    weights = np.arange(3000, dtype=np.int32).reshape(3, 1000)
    module = module_of(lambda b: b.sub(b.add(b.input((3, 1000), I32), weights), weights[:, ::-1] * 2))
    monkeypatch.setattr(writer, "INLINE_LIMIT", 1000)
    assert tosa_bytes(module).endswith(weights.tobytes() + (weights[:, ::-1] * 2).tobytes())
    assert outline(reread(module)) == outline(module)
    assert_same_arrays(run_reference(module, [weights]), [2 * weights - 2 * weights[:, ::-1]])


def test_a_file_past_2_gb(tmp_path):
    size, path = 3 << 28, tmp_path / "big.tosa"
    rows = [np.broadcast_to(np.arange(k, k + 64, dtype=np.int8), (size // 64, 64)) for k in range(3)]

    def build(b):
        indices = b.input((1, 2), I32)
        return [b.op("gather", b.const(row[None]), indices) for row in rows]

    tracemalloc.start()
    try:
        with path.open("wb") as stream:
            write_tosa(module_of(build), stream)
        results = tosaport.load(path).run({"input0": [[0, size // 64 - 1]]})
        assert path.stat().st_size > 1 << 31
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
        path.unlink()
    assert_same_arrays(list(results.values()), [row[None, :2] for row in rows])


def edited(tmp_path, module, edit):
    """The file after `edit` has changed its JSON form, by way of `flatc`."""
    flatc, schema = tosa_tools("bin/flatc"), tosa_tools("bin/tosa.fbs")
    (tmp_path / "a.tosa").write_bytes(tosa_bytes(module))
    run_tool(flatc, "--json", "--strict-json", "--raw-binary", schema, "--", "a.tosa", cwd=tmp_path)
    file = json.loads((tmp_path / "a.json").read_text())
    edit(file, file["regions"][0]["blocks"][0])
    (tmp_path / "a.json").write_text(json.dumps(file))
    run_tool(flatc, "--binary", schema, "a.json", cwd=tmp_path)
    return tmp_path / "a.tosa"


def chain():
    return module_of(lambda b: b.op("abs", b.add(b.input((2,), I32), np.int32([-5, 1]))))


def test_operators_may_come_in_any_order(tmp_path):
    path = edited(tmp_path, chain(), lambda _, block: block["operators"].reverse())
    assert tosaport.load(path).run({"input0": [1, 2]})["output0"].tolist() == [4, 3]


def stateful():
    def build(b):
        b.variable_write("v", b.add(b.input((2,), F32), 1))
        return b.variable_read("v", tensor((2,), F32))

    module = module_of(build)
    module.variables["v"] = Variable(tensor((2,), F32), np.float32([7, 7]))
    return module


def test_a_read_stays_after_its_write_when_operators_are_put_in_order(tmp_path):
    path = edited(tmp_path, stateful(), lambda _, block: block["operators"].append(block["operators"].pop(0)))
    assert tosaport.load(path).run({"input0": [1, 2]})["output0"].tolist() == [2, 3]


def test_an_input_that_is_also_a_variable_is_refused(tmp_path):
    with pytest.raises(ModelError, match="an input must not be a variable"):
        tosaport.load(edited(tmp_path, stateful(), lambda _, block: block["inputs"].append("variable0")))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file, _: file["version"].update(_major=0, _minor=80), "the file is TOSA 0.80"),
        (lambda file, _: file.update(regions=[]), "no graph"),
        (lambda _, block: block["operators"][2].update(op="ARGMIN"), "TOSA 1.0 does not have"),
        (lambda _, block: block["tensors"][0].update(type="INT64"), "TOSA 1.0 does not have"),
        (lambda _, block: block["tensors"][1].update(shape=[200]), "has 8 bytes of data"),
        (lambda _, block: block["operators"][1].update(inputs=["input0", "output0"]), "cycle"),
        (lambda _, block: block["operators"][1].update(inputs=["input0", "nothing"]), '"nothing"'),
        (lambda _, block: block["operators"][2].update(outputs=["input0"]), "cycle|written twice"),
        (
            lambda _, block: block["operators"][1]["location"].update(text='{"tosaport":1,"node":3}'),
            "damaged",
        ),
        (lambda _, block: block["operators"][0]["location"].update(text='{"tosaport":9}'), "upgrade"),
    ],
)
def test_faults_are_named(tmp_path, edit, message):
    with pytest.raises(TosaportError, match=message):
        tosaport.load(edited(tmp_path, chain(), edit))


def test_a_region_that_contains_itself_is_refused(tmp_path):
    module = module_of(lambda b: b.cond_if(b.input((1,), BOOL), *[lambda b: [b.const([1], I8)]] * 2))
    path = edited(
        tmp_path, module, lambda _, block: block["operators"][0]["attribute"].update(then_graph="main")
    )
    with pytest.raises(ModelError, match=r"contains itself|unfold"):
        tosaport.load(path)


def test_regions_that_would_unfold_exponentially_are_refused(tmp_path):
    def nest(b, condition, depth):
        inner = (lambda b: nest(b, condition, depth - 1)) if depth else (lambda b: [condition])
        return b.cond_if(condition, inner, lambda b: [condition])

    def share_branches(file, _):
        for region in file["regions"]:
            for operator in region["blocks"][0]["operators"]:
                if operator["op"] == "COND_IF":
                    operator["attribute"]["else_graph"] = operator["attribute"]["then_graph"]

    path = edited(tmp_path, module_of(lambda b: nest(b, b.input((1,), BOOL), 40)), share_branches)
    with pytest.raises(ModelError, match="unfold far past its own size"):
        tosaport.load(path)


def test_a_file_that_is_cut_short_is_refused():
    data = tosa_bytes(chain())
    for length in range(8, len(data) - 32, 7):
        with pytest.raises(ModelError, match="cut short"):
            tosaport.load(data[:length])


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(8, len(data) - 4)
        if rng.random() < 0.6:
            data[at] = rng.choice([0, 1, 2, 0x7F, 0xFF, data[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
        else:
            source = rng.randrange(len(data) - 4) & ~3
            data[at & ~3 : (at & ~3) + 4] = rng.choice(
                [b"\xff\xff\xff\x7f", b"\xff" * 4, data[source : source + 4]]
            )
    return bytes(data)


def test_mutated_files_load_or_are_refused():
    """TOSAPORT_FUZZ sets how many."""
    rng, count, refused = random.Random(0), fuzz_count(2000), 0
    originals = [tosa_bytes(random_graph(seed, 3).module) for seed in range(count // 20)]
    for index in range(count):
        try:
            program = tosaport.load(mutated(originals[index % len(originals)], rng))
        except TosaportError:
            refused += 1
            continue
        values = [value for op in program.module.graph.walk() for value in (*op.inputs, *op.outputs)]
        if "while_loop" not in program.module.graph.op_names() and all(v.size < 1e5 for v in values):
            with contextlib.suppress(TosaportError):
                program.run({port.name: np.zeros(port.shape, port.dtype) for port in program.inputs})
            write_tosa(program.module, io.BytesIO())
    assert 0 < refused < count
