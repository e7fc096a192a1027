"""Models as exporters write them, the load options, and what is said about unsupported models."""

import gc
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import tosaport
from tests.support.onnx_small import (
    assert_like_onnxruntime,
    assert_same,
    one_node,
    onnxruntime_outputs,
    parse,
    refusal_of,
)
from tosaport import ModelError
from tosaport.cli import main
from tosaport.frontends.onnx.nodes import Node
from tosaport.ir.collector import collector_paused

X = np.array([[1, -2, 3], [-4, 5, 6]], "f4")
SYMBOLIC = "g (float[batch, n] x, float[n] w) => (float[batch, n] y) { y = Mul(x, w) }"


def shapes_of(program):
    return [port.shape for port in program.inputs]


def test_a_symbol_has_one_size_in_all_inputs():
    assert shapes_of(tosaport.load(parse(SYMBOLIC), dims={"batch": 2, "n": 3})) == [(2, 3), (3,)]
    assert shapes_of(tosaport.load(parse(SYMBOLIC), shapes={"x": (2, 3)})) == [(2, 3), (3,)]


def test_the_batch_is_pinned_with_a_note():
    program = tosaport.load(parse(SYMBOLIC), dims={"n": 3})
    assert shapes_of(program) == [(1, 3), (3,)]
    assert any("--dim batch=N" in note for note in program.notes)


@pytest.mark.parametrize(
    ("declared", "flag"),
    [
        ("[batch, n]", "--dim n=N or --shape x=1,N"),
        ("[2, ?]", "add --shape x=2,N"),
        ("[]", "--shape x=N,N,..."),
    ],
)
def test_an_unknown_size_shows_the_flag(declared, flag):
    with pytest.raises(ModelError) as caught:
        tosaport.load(parse(f"g (float{declared} x) => (float[] y) {{ y = Neg(x) }}"))
    assert flag in str(caught.value)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dims": {"bach": 1}}, 'did you mean "batch"'),
        ({"shapes": {"xx": (1, 3)}}, 'did you mean "x"'),
        ({"shapes": {"x": (1, 3, 1)}}, "cannot become"),
        ({"shapes": {"x": (1, 3), "w": (4,)}}, r'node "y" \(Mul, opset 21\)'),
        ({"outputs": ["yy"]}, 'did you mean "y"'),
        ({"dims": {"n": 3}, "constants": {"w": np.ones((2, 2))}}, r"must have the shape \(3,\)"),
        ({"signature": "serve"}, "no signatures"),
    ],
)
def test_mistaken_options(keywords, message):
    with pytest.raises(ModelError, match=message):
        tosaport.load(parse(SYMBOLIC), **keywords)


@pytest.mark.parametrize(("given", "meant"), [([1, 2, 3], [1, 2, 3]), (2, [2, 2, 2])])
def test_a_frozen_input_takes_its_type_and_shape(given, meant):
    feed = {"x": X, "w": np.array(meant, "f4")}
    program = assert_like_onnxruntime(parse(SYMBOLIC), feed, shapes={"x": (2, 3)}, constants={"w": given})
    assert [port.name for port in program.inputs] == ["x"]


def test_an_initializer_listed_as_an_input_is_a_constant_that_can_be_replaced():
    model = parse(SYMBOLIC, constants={"w": np.ones(3, "f4")})
    assert shapes_of(assert_like_onnxruntime(model, {"x": X}, shapes={"x": (2, 3)})) == [(2, 3)]
    feed = {"x": X, "w": X[0]}
    assert_like_onnxruntime(model, feed, shapes={"x": (2, 3)}, constants={"w": X[0]})
    assert len(assert_like_onnxruntime(model, feed, shapes={"x": (2, 3)}, inputs=["w"]).inputs) == 2


def test_an_empty_input_is_left_out():
    model = parse(
        "g (float[2, past] cache, float[2, 3] x) => (float[2, ?] y) { y = Concat<axis=1>(cache, x) }"
    )
    feed = {"cache": np.zeros((2, 0), "f4"), "x": X}
    program = assert_like_onnxruntime(model, feed, dims={"past": 0})
    assert [port.name for port in program.inputs] == ["x"]
    np.testing.assert_array_equal(program.run(feed)["y"], X)


def test_shape_arithmetic_folds_in_64_bits():
    model = parse("""
        g (float[2, 3] x) => (float[?, ?] y) {
            s = Shape(x)
            big = Constant<value_int=1099511627777>()
            wide = Mul(s, big)
            back = Div(wide, big)
            order = Constant<value_ints=[1, 0]>()
            swapped = Gather(back, order)
            y = Reshape(x, swapped)
        }
    """)
    assert assert_like_onnxruntime(model, {"x": X}).module.graph.op_names() == ["reshape"]


CHAIN = (
    "g (float[2, 3] x, float[3] w) => (float[2, 3] y) { a = Neg(x)  b = Relu(a)  c = Add(b, w)  y = Exp(c) }"
)


def test_unsorted_nodes():
    model = parse(CHAIN)
    expected = onnxruntime_outputs(model, {"x": X, "w": X[0]})
    model.graph.node.reverse()
    assert_same(tosaport.load(model).run({"x": X, "w": X[0]}), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y)  y = Neg(a)", "has a cycle"),
        ("y = Add(x, nowhere)", 'nothing defines the tensor "nowhere"'),
        ("y = Neg(x)  y = Relu(x)", '"y" is defined twice'),
        ("y = Add(x)", 'input "y" is missing'),
        ("y = Neg(x, x)", "at most 1 inputs"),
        ("y = Concat(x, x)", 'attribute "axis" is missing'),
        ("y = DepthToSpace<blocksize=2>(x)", "breaks a rule of ONNX: .* 4-dimensional"),
        ("y = Concat<axis=2>(x, x)", "axis 2 is out of range"),
        ('y = Concat<axis="last">(x, x)', "breaks a rule of ONNX: Mismatched attribute type"),
    ],
)
def test_malformed_graphs(body, message):
    with pytest.raises(ModelError, match=message):
        tosaport.load(parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}"))


def test_cutting_keeps_only_what_is_needed():
    head = tosaport.load(parse(CHAIN), outputs=["b", "a"])
    assert_same(head.run({"x": X}), {"b": np.maximum(-X, 0), "a": -X})
    middle = tosaport.load(parse(CHAIN), inputs=["b"], outputs=["c"])
    assert_same(middle.run({"b": X, "w": X[0]}), {"c": X + X[0]})
    with pytest.raises(ModelError, match='no output depends on "c"'):
        tosaport.load(parse(CHAIN), inputs=["c"], outputs=["a"])


def test_a_cut_input_may_follow_an_unsupported_head():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { r = RandomNormalLike(x)  y = Neg(r) }")
    assert_same(tosaport.load(model, inputs=["r"]).run({"r": X}), {"y": -X})


def test_the_shape_of_a_cut_input_may_need_folding():
    model = parse("""
        g (float[n, 3] x) => (float[] y) {
            s = Shape(x)  f = Cast<to=1>(s)  r = Ceil(f)  t = Cast<to=7>(r)  z = Expand(x, t)  y = Neg(z)
        }
    """)
    assert shapes_of(tosaport.load(model, dims={"n": 2}, inputs=["z"])) == [(2, 3)]


DETECTOR = """
    g (float[1, 5, 4] x) => (float[?, 4] found, float[1, 5, 4] copy) {
        boxes = Sigmoid(x)
        copy = Neg(x)
        axes = Constant<value_ints=[2]>()
        best = ReduceMax(x, axes)
        scores = Transpose<perm=[0, 2, 1]>(best)
        kept = NonMaxSuppression(boxes, scores)
        found = GatherND(boxes, kept)
    }
"""


def test_the_hint_for_an_unsupported_tail_works_as_printed(tmp_path):
    model = parse(DETECTOR)
    model.graph.node[4].output[0] = model.graph.node[5].input[1] = "/head's scores,0"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (problem,) = refusal_of(model).problems
    assert (problem.node, problem.op) == ("kept", "NonMaxSuppression, opset 21")
    flag = shlex.split(
        problem.todo[problem.todo.index("--outputs") :].removesuffix(", and run the rest on the host")
    )
    result = CliRunner().invoke(
        main, ["convert", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.tosa"), *flag]
    )
    assert result.exit_code == 0, result.output
    assert [port.name for port in tosaport.load(tmp_path / "m.tosa").outputs] == [
        "boxes",
        "/head's scores,0",
        "copy",
    ]


def test_every_unsupported_node_is_listed_at_once():
    model = parse("""
        g (float[2, 3] x, int64[2] s) => (float[] y, int64[] z, float[] w, float[] v) {
            unused = custom.Dead(x)
            a = RandomNormalLike(x)
            b = Neg(a)
            y = Reshape(b, s)
            c = custom.Thing(b)
            z = NonZero(c)
            w = Relu<flavour=1>(x)
            v = Imaginary(c)
        }
    """)
    problems = {problem.node: problem for problem in refusal_of(model).problems}
    assert list(problems) == ["a", "y", "c", "z", "w", "v"]
    assert "--const s=VALUE" in problems["y"].todo
    assert 'depends on the values in "c"' in problems["z"].found
    assert '"flavour"' in problems["w"].found


@pytest.mark.parametrize(("opset", "message"), [(99, "newer than tosaport"), (6, "before opset 7")])
def test_opsets_out_of_range(opset, message):
    (problem,) = refusal_of(one_node("Add", X, X, opset=opset)[0]).problems
    assert message in problem.found
    assert "version_converter" in problem.todo


def test_an_optional_output_that_nothing_reads_is_no_obstacle():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y, mask = Dropout(x) }", opset=10)
    assert_like_onnxruntime(model, {"x": X})
    assert "output 1 of a Dropout" in str(refusal_of(model, outputs=["mask"]))


def test_origins_give_each_source_tensor_back():
    model = parse("g (uint8[3] x) => (float[3] y) { a = Add(x, x)  b = Cast<to=7>(a)  y = Cast<to=1>(b) }")
    seen = {}
    tosaport.load(model).run(
        {"x": [1, 100, 200]}, probe=lambda origin, array: seen.update({origin.name: array})
    )
    assert_same(
        {name: seen[name] for name in "ab"},
        {"a": np.array([2, 200, 144], "u1"), "b": np.array([2, 200, 144])},
    )


def test_a_deep_graph_meets_no_recursion_limit():
    body = " ".join(f"t{index + 1} = Sin(t{index})" for index in range(3000))
    model = parse(f"g (float[2, 3] t0) => (float[2, 3] t3000) {{ {body} }}")
    assert_like_onnxruntime(model.SerializeToString(), {"t0": X}, rtol=1e-3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "s = Constant<value_ints=[1000000, 1000000]>()  y = ConstantOfShape(s)",
            "at most 2,147,483,647 elements",
        ),
        ("s = Constant<value_ints=[1000000, 1000000]>()  y = Tile(x, s)", "at most 2,147,483,647 elements"),
        (
            "a = Constant<value_int=1>()  z = Constant<value_int=2000000000>()  y = Range(a, z, a)",
            "the limit is",
        ),
    ],
)
def test_a_small_model_cannot_ask_for_unbounded_memory(body, message):
    assert message in str(refusal_of(parse(f"g (float[2, 3] x) => (float[] y) {{ {body} }}")))


def test_a_bug_in_an_operator_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setattr("tosaport.tosa_builder.Builder.transpose", lambda *_: [][0])
    (problem,) = refusal_of(one_node("Transpose", X)[0]).problems
    assert "tosaport failed on this node (IndexError" in problem.found
    assert "report this as a bug" in problem.todo


def test_the_nodes_are_freed_without_the_cycle_collector():
    with collector_paused():
        before = sum(type(entry) is Node for entry in gc.get_objects())
        tosaport.load(parse(CHAIN))
        assert sum(type(entry) is Node for entry in gc.get_objects()) == before
