"""Control flow, state, signatures, shapes and cutting."""

import numpy as np
import pytest

import tosaport
from tests.frontends.tflite.cases import Draw, assert_matches_litert
from tests.frontends.tflite.recurrent_cases import lstm_weights
from tests.support.tflite_models import ModelBuilder, Spec, run_litert
from tests.support.tosa_judges import assert_strict_tosa

X = np.float32([1.5, -2, 0.25])
INT, BOOL, HANDLE = Spec("int32"), Spec("bool"), Spec("resource")


def one_op_subgraph(m, op_type):
    inner = m.subgraph()
    return inner.finish(inner.op(op_type, [inner.input((3,)), inner.input((3,))], Spec(shape=(3,))))


def test_if_takes_either_branch():
    m = ModelBuilder()
    inputs = [m.input((1,), "bool"), m.input((3,)), m.constant(X)]
    branches = {
        "then_subgraph_index": one_op_subgraph(m, "ADD"),
        "else_subgraph_index": one_op_subgraph(m, "MUL"),
    }
    data = m.build(m.op("IF", inputs, **branches))
    program = assert_matches_litert(data, [np.array([True]), X], [np.array([False]), X])
    assert "cond_if" in program.module.graph.op_names()
    assert_strict_tosa(program)


def test_case_takes_the_last_branch_for_an_index_out_of_range():
    m = ModelBuilder()
    inputs = [m.input((), "int32"), m.input((3,)), m.constant(X)]
    branches = [one_op_subgraph(m, op_type) for op_type in ("ADD", "MUL", "SUB", "DIV", "MAXIMUM")]
    data = m.build(m.op("STABLEHLO_CASE", inputs, Spec(shape=(3,)), branch_subgraph_indices=branches))
    calls = [[np.array(index, np.int32), 3 * X] for index in range(-1, 7)]
    assert_strict_tosa(assert_matches_litert(data, *calls))


def test_composite_is_its_decomposition():
    m = ModelBuilder()
    x = m.input((3,))
    options = {
        "name": "example.product",
        "composite_attributes": [0, 0, 1],
        "decomposition_subgraph_index": one_op_subgraph(m, "MUL"),
    }
    assert_matches_litert(m.build(m.op("STABLEHLO_COMPOSITE", [x, x], Spec(shape=(3,)), **options)), [X])


def counted_loop(m, limit, step):
    """Applies `step` to a vector `limit` times."""
    condition, body = m.subgraph(), m.subgraph()
    count, most, _ = condition.input((), "int32"), condition.input((), "int32"), condition.input((-1,))
    condition.finish(condition.op("LESS", [count, most], BOOL))
    count, most, x = body.input((), "int32"), body.input((), "int32"), body.input((-1,))
    body.finish(body.op("ADD", [count, body.ints(1)], INT), most, step(body, x))
    subgraphs = {"cond_subgraph_index": condition.position, "body_subgraph_index": body.position}
    return m.build(m.op("WHILE", [m.ints(0), limit, m.input((3,))], [INT, INT, Spec()], **subgraphs)[2])


def doubled(body, x):
    return body.op("ADD", [x, x])


def lengthened(body, x):
    return body.op("CONCATENATION", [x, body.constant(X)])


def test_while_runs_as_often_as_the_data_says():
    m = ModelBuilder()
    data = counted_loop(m, m.input((), "int32"), doubled)
    assert_strict_tosa(assert_matches_litert(data, *([np.array(n, np.int32), X] for n in (0, 1, 5))))


@pytest.mark.parametrize(
    ("step", "target", "is_loop"),
    [(doubled, None, True), (lengthened, None, False), (doubled, "TOSA-1.0+INT+FP", False)],
)
def test_counted_while_is_unrolled_only_where_it_must_be(step, target, is_loop):
    m = ModelBuilder()
    program = assert_matches_litert(counted_loop(m, m.ints(4), step), [X], target=target)
    assert ("while_loop" in program.module.graph.op_names()) == is_loop


def test_while_that_grows_with_the_data_is_refused():
    m = ModelBuilder()
    with pytest.raises(tosaport.UnsupportedError, match="same types in every iteration"):
        tosaport.load(counted_loop(m, m.input((), "int32"), lengthened))


def delay_line(type, start):
    """Gives each input back in the next call, and `start` in the first."""
    m = ModelBuilder()
    initializer = m.subgraph()
    initializer.op(
        "ASSIGN_VARIABLE",
        [initializer.op("VAR_HANDLE", [], HANDLE, shared_name="v"), initializer.constant(start)],
        [],
    )
    m.op("CALL_ONCE", [], [], init_subgraph_index=initializer.position)
    handle, x = m.op("VAR_HANDLE", [], HANDLE, shared_name="v"), m.input((3,), type)
    earlier = m.op("READ_VARIABLE", [handle], Spec(type, shape=(3,)))
    m.op("ASSIGN_VARIABLE", [handle, x], [])
    return m.build(earlier)


@pytest.mark.parametrize("type", ["float32", "int8", "uint8", "int16", "int32", "int64", "bool"])
def test_resource_variable_keeps_every_bit(type):
    start, *later = np.random.default_rng(0).integers(-(2**31), 2**31, (5, 3)).astype(type)
    program = assert_matches_litert(delay_line(type, start), *([x] for x in later))
    assert_strict_tosa(program)
    program.reset()
    (first,) = program.run({program.inputs[0].name: later[0]}).values()
    np.testing.assert_array_equal(first, start)


def test_variable_that_is_too_large_to_fold():
    m, x = ModelBuilder(), np.arange(5_000_000, dtype=np.int32)
    handle = m.op("VAR_HANDLE", [], HANDLE, shared_name="v")
    m.op("ASSIGN_VARIABLE", [handle, m.input(x.shape, "int32")], [])
    assert_matches_litert(m.build(m.op("READ_VARIABLE", [handle], Spec("int32", shape=x.shape))), [x])


def lstm_with_states(make_state):
    d = Draw(0, "UNIDIRECTIONAL_SEQUENCE_LSTM", match="tflite-micro")
    x, states = d.data((1, 4, 3)), [make_state(d), make_state(d)]
    for state in states:
        d.graph.tensors[state].isVariable = True
    d.calls, weights = 3, lstm_weights(d, 3, 5, None)
    return d.complete(d.apply([x, *weights, *states], Spec(), fused_activation_function=4, time_major=False))


def test_float16_lstm_keeps_the_states_that_it_dequantized_once():
    def state(d):
        return d.op("DEQUANTIZE", [d.constant(d.values((1, 5), "float16"))], Spec(shape=(1, 5)))

    data, calls = lstm_with_states(state)
    assert_matches_litert(data, *calls)


def test_lstm_starts_every_call_from_states_that_an_operator_computes():
    data, calls = lstm_with_states(lambda d: d.op("TANH", [d.data((1, 5))], Spec(shape=(1, 5))))
    assert_matches_litert(data, *calls)
    assert tosaport.check(data).ok


def test_variable_read_before_it_is_set_is_refused():
    m = ModelBuilder()
    value = m.op("READ_VARIABLE", [m.op("VAR_HANDLE", [], HANDLE, shared_name="v")], Spec(shape=(3,)))
    with pytest.raises(tosaport.UnsupportedError, match='"v" is read before anything sets it'):
        tosaport.load(m.build(m.op("ADD", [m.input((3,)), value])))


def two_signatures():
    first = ModelBuilder()
    for m, key, op_type in ((first, "negate", "NEG"), (first.subgraph(), "square", "SQUARE")):
        x = m.input((3,))
        y = m.op(op_type, [x])
        m.finish(y)
        m.signature(key, {"x": x}, {"y": y})
    return first.build()


def test_signature_picks_the_subgraph_and_names_the_ports():
    program = tosaport.load(two_signatures(), signature="square")
    np.testing.assert_array_equal(program.run({"x": X})["y"], X * X)
    assert '("negate"); --signature chooses among negate, square' in tosaport.load(two_signatures()).notes[0]
    with pytest.raises(tosaport.ModelError, match='did you mean "square"'):
        tosaport.load(two_signatures(), signature="sqare")


def flattening(shape):
    m = ModelBuilder()
    x = m.input(shape, name="x")
    batch = m.op("SLICE", [m.op("SHAPE", [x], INT, out_type=2), m.ints([0]), m.ints([1])], INT)
    return m.build(m.op("RESHAPE", [x, m.op("CONCATENATION", [batch, m.ints([-1])], INT)]))


def test_open_batch_is_pinned_and_said():
    program = tosaport.load(flattening((-1, 2, 3)))
    assert program.outputs[0].shape == (1, 6)
    assert "pinned the batch" in program.notes[0]
    assert tosaport.load(flattening((-1, 2, 3)), dims={"batch": 4}).outputs[0].shape == (4, 6)


def test_other_open_sizes_need_a_shape():
    data = flattening((-1, -1, 3))
    with pytest.raises(tosaport.ModelError, match="add --shape x=N,N,3"):
        tosaport.load(data)
    with pytest.raises(tosaport.ModelError, match="needs 3 sizes"):
        tosaport.load(data, shapes={"x": (2, 5)})
    assert_matches_litert(data, [np.arange(30, dtype=np.float32).reshape(2, 5, 3)], shapes={"x": (2, 5, 3)})


def test_frozen_input_becomes_a_constant():
    m = ModelBuilder()
    data = m.build(m.op("TILE", [m.input((3,), name="x"), m.input((1,), "int32", name="times")]))
    with pytest.raises(
        tosaport.UnsupportedError, match=r'(?s)multiples \("times"\) is known only at run time.*--const'
    ):
        tosaport.load(data)
    with pytest.raises(tosaport.ModelError, match=r"cannot hold 2\.5"):
        tosaport.load(data, constants={"times": 2.5})
    (result,) = tosaport.load(data, constants={"times": 2}).run({"x": X}).values()
    np.testing.assert_array_equal(result, np.tile(X, 2))


def around_a_custom_op():
    m = ModelBuilder()
    x, y = m.input((3,), name="x"), m.input((3,), name="y")
    before = m.op("NEG", [x], Spec(shape=(3,), name="before"))
    after = m.op("Mystery", [before], Spec(shape=(3,), name="after"), custom=b"")
    return m.build(m.op("MUL", [after, y], Spec(name="z")))


def test_cutting_goes_around_an_unsupported_op():
    with pytest.raises(
        tosaport.UnsupportedError, match=r'(?s)custom op "Mystery".*--outputs before or --inputs after'
    ):
        tosaport.load(around_a_custom_op())
    head, tail = (
        tosaport.load(around_a_custom_op(), outputs=["before"]),
        tosaport.load(around_a_custom_op(), inputs=["after"]),
    )
    assert [[port.name for port in part.inputs] for part in (head, tail)] == [["x"], ["after", "y"]]
    np.testing.assert_array_equal(head.run({"x": X})["before"], -X)
    np.testing.assert_array_equal(tail.run({"after": X, "y": X})["z"], X * X)


def test_cut_keeps_the_writes_to_state_that_it_reads():
    data = delay_line("float32", X)
    (output,) = tosaport.load(data).outputs
    assert_matches_litert(data, [2 * X], [3 * X], outputs=[output.name])


def test_quantized_io_drops_the_float_conversions():
    m, spec = ModelBuilder(), Spec("int8", (0.25, -3))
    inner = m.op("RELU", [m.op("QUANTIZE", [m.input((3,), name="x")], spec._replace(shape=(3,)))], spec)
    data = m.build(m.op("DEQUANTIZE", [inner], Spec(name="y")))
    program = tosaport.load(data, quantized_io=True, target="TOSA-1.0+INT")
    assert [
        (port.name, port.dtype, port.quantization.scale) for port in (*program.inputs, *program.outputs)
    ] == [
        ("x", np.int8, 0.25),
        ("y", np.int8, 0.25),
    ]
    stored = program.run({"x": (X / 0.25 - 3).astype(np.int8)})["y"]
    np.testing.assert_array_equal((stored + 3) * 0.25, run_litert(data, [X])[0][0])


def test_empty_and_repeated_names_are_told_apart():
    m = ModelBuilder()
    x, y = m.input((3,), name="same"), m.input((3,), name="same")
    program = tosaport.load(m.build(m.op("ADD", [x, y], Spec(name=""))))
    assert [port.name for port in (*program.inputs, *program.outputs)] == ["same#0", "same#1", "#2"]


def test_reshape_that_changes_only_the_scale_leaves_its_input_alone():
    m = ModelBuilder()
    x = m.input((3,), "int8", (0.5, 1))
    relabelled = m.op("RESHAPE", [x, m.ints([3])], Spec("int8", (0.125, -7)))
    outputs = [m.op("DEQUANTIZE", [tensor]) for tensor in (relabelled, x)]
    assert_matches_litert(m.build(*outputs), [np.int8([-128, 5, 127])])


@pytest.mark.parametrize(
    "spec", [Spec(), Spec("int8", (0.1, 3)), Spec("uint8", (0.1, 3))], ids=lambda spec: spec.type
)
def test_empty_tensors_vanish(spec):
    m = ModelBuilder()
    x, weights = m.input((2, 3), *spec[:2]), m.constant(np.ones((3, 3)), *spec[:2])
    empty = m.op(
        "FULLY_CONNECTED", [m.op("SLICE", [x, m.ints([2, 0]), m.ints([0, 3])], spec), weights, None], spec
    )
    parts = [x, empty, m.op("SUM", [empty, m.ints([0])], spec, keep_dims=True)]
    data = m.build(m.op("CONCATENATION", parts, spec))
    assert_strict_tosa(assert_matches_litert(data, [np.arange(6).reshape(2, 3).astype(spec.type)]))


def test_chain_of_many_operators_needs_no_recursion():
    m = ModelBuilder()
    x = m.input((3,))
    for _ in range(3001):
        x = m.op("NEG", [x])
    assert_matches_litert(m.build(x), [X])
