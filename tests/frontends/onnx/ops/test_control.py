"""If, Loop, Scan, functions and sequences against onnxruntime and the TOSA reference model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosaport
from tests.support.onnx_small import (
    assert_like_onnxruntime,
    assert_same,
    generators,
    parse,
    refusal_of,
    sample,
)
from tests.support.tosa_judges import assert_strict_tosa, run_reference_by_name
from tests.support.work import calls_made

X = np.array([1, -2, 3], "f4")


def op_names(program):
    return program.module.graph.op_names()


def assert_judges_agree(program, feed):
    assert_strict_tosa(program)
    assert_same(*run_reference_by_name(program, feed), program.run(feed))


BRANCHES = """
    g (bool c, float[3] x) => (float[3] y, uint8[3] u) {
        d = Add(x, x)
        y, u = If(c) <
            then_branch = t () => (float[3] a, uint8[3] p) { a = Mul(d, x)  p = Cast<to=2>(a) },
            else_branch = e () => (float[3] b, uint8[3] q) {
                b = Neg(x)  q = Constant<value = uint8[3] {0, 128, 255}>()
            }
        >
    }
"""


@pytest.mark.parametrize("condition", [True, False])
def test_if_is_cond_if_at_run_time_and_folds_on_a_constant(condition):
    feed = {"c": np.array(condition), "x": X}
    program = assert_like_onnxruntime(parse(BRANCHES), feed)
    assert "cond_if" in op_names(program)
    assert_judges_agree(program, feed)
    folded = assert_like_onnxruntime(parse(BRANCHES), feed, constants={"c": condition})
    assert "cond_if" not in op_names(folded)


def test_a_branch_that_is_never_taken_may_be_unsupported():
    model = parse("""
        g (bool c, float[3] x) => (float[3] y) {
            y = If(c) <
                then_branch = t () => (float[3] a) { a = Relu(x) },
                else_branch = e () => (float[3] b) { b = RandomUniformLike(x) }
            >
        }
    """)
    assert_like_onnxruntime(model, {"c": np.array(True), "x": X}, constants={"c": True})
    (problem,) = refusal_of(model).problems
    assert (problem.node, "RandomUniformLike" in problem.found) == ("y", True)


def test_branches_of_different_shapes_are_refused():
    model = parse("""
        g (bool c, float[3] x) => (float[?] y) {
            y = If(c) <
                then_branch = t () => (float[3] a) { a = Relu(x) },
                else_branch = e () => (float[6] b) { b = Concat<axis=0>(x, x) }
            >
        }
    """)
    (problem,) = refusal_of(model).problems
    assert "same types from both" in problem.found
    assert "--const c=VALUE" in problem.todo


def counted_loop(count):
    text = """
        g (float[3] x) => (float[3] y, float[?, 3] rows) {
            y, rows = Loop(count, , x) <body = b (int64 i, bool c, float[3] s) => (d, t, r) {
                d = Identity(c)
                f = Cast<to=1>(i)
                t = Add(s, x)
                r = Mul(t, f)
            }>
        }
    """
    return parse(text, constants={"count": np.array(count)})


@pytest.mark.parametrize(("count", "is_unrolled"), [(0, True), (1, True), (5, True), (1500, False)])
def test_a_loop_unrolls_up_to_a_budget(count, is_unrolled):
    program = assert_like_onnxruntime(counted_loop(count), {"x": X})
    if count:
        assert ("while_loop" not in op_names(program)) == is_unrolled
        assert_judges_agree(program, {"x": X})


def test_a_long_loop_unrolls_for_a_target_without_control_flow():
    assert_like_onnxruntime(counted_loop(900), {"x": X}, target="TOSA-1.0+INT+FP")


UNTIL_LARGE = """
    g (int64 n, bool go, float[3] x) => (float[3] y %s) {
        y, rows = Loop(n, go, x) <body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] r) {
            t = Add(s, s)
            r = Identity(t)
            top = ReduceMax<keepdims=0>(t)
            limit = Constant<value_float=50.0>()
            d = Less(top, limit)
        }>
    }
"""


@pytest.mark.parametrize(("count", "go"), [(0, True), (2, True), (99, True), (99, False)])
def test_a_loop_stops_at_its_count_or_its_condition(count, go):
    feed = {"n": np.array(count), "go": np.array(go), "x": X}
    assert_judges_agree(assert_like_onnxruntime(parse(UNTIL_LARGE % ""), feed), feed)
    endless = feed | {"n": np.array(2**63 - 1)}
    assert_like_onnxruntime(parse(UNTIL_LARGE % ""), endless, constants={"n": endless["n"], "go": go})


def test_scan_outputs_of_unknown_length_are_refused():
    assert "known only at run time" in str(refusal_of(parse(UNTIL_LARGE % ", float[?, 3] rows")))


def test_a_loop_may_grow_a_tensor_and_a_sequence():
    model = parse("""
        g (float[3] x) => (float[?] y, float[?, ?] z) {
            n = Constant<value_int=3>()
            none = SequenceEmpty()
            y, all = Loop(n, , x, none) <
                body = b (int64 i, bool c, float[?] s, seq(float[3]) q) => (d, t, r) {
                    d = Identity(c)
                    t = Concat<axis=0>(s, x)
                    f = Cast<to=1>(i)
                    m = Mul(x, f)
                    r = SequenceInsert(q, m)
                }>
            z = ConcatFromSequence<axis=1, new_axis=1>(all)
        }
    """)
    assert_like_onnxruntime(model, {"x": X})


def test_a_product_past_32_bits_in_a_body_is_reported():
    model = parse("""
        g (int64 n, int64 x) => (int64 y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
                d = Identity(c)  t = Mul(s, s)
            }>
        }
    """)
    program = assert_like_onnxruntime(model, {"n": np.array(4), "x": np.array(2)})
    with pytest.raises(tosaport.RunError):
        program.run({"n": 5, "x": 2})


@given(generators, st.lists(st.integers(0, 1), min_size=4, max_size=4), st.sampled_from([2, 3, 1500]))
def test_scan(rng, flags, length):
    in_axis, in_direction, out_axis, out_direction = flags
    shape = (2, length) if in_axis else (length, 2)
    model = parse(f"""
        g (float[2] first, float{list(shape)} x) => (float[2] last, float[?, ?] y) {{
            last, y = Scan(first, x) <
                num_scan_inputs = 1, scan_input_axes = [{in_axis}], scan_input_directions = [{in_direction}],
                scan_output_axes = [{-out_axis}], scan_output_directions = [{out_direction}],
                body = b (float[2] s, float[2] e) => (t, r) {{ t = Add(s, e)  r = Mul(t, e) }}
            >
        }}
    """)
    assert_like_onnxruntime(model, {"first": sample(rng, (2,)), "x": sample(rng, shape)})


def test_local_functions_are_inlined_with_their_attributes():
    model = parse("""
        g (float[3] x) => (float[3] y) { h = local.Outer<slope=0.5>(x)  y = local.Inner(h) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Outer <slope> (x) => (y) { h = local.Inner<k : float = @slope>(x)  y = Add(h, x) }
        <domain: "local", opset_import: ["" : 21]>
        Inner <k : float = 0.25> (x) => (y) { y = LeakyRelu<alpha : float = @k>(x) }
    """)
    assert_like_onnxruntime(model, {"x": X})


def test_a_function_that_calls_itself_is_refused():
    model = parse("""
        g (float[3] x) => (float[3] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again(x) }
    """)
    assert "nest more than 32 deep" in str(refusal_of(model))


def test_sequences_and_optionals_inside_a_graph():
    model = parse("""
        g (float[3, 2] x) => (float[?] y, int64 n, bool has) {
            rows = SplitToSequence<keepdims=0>(x)
            at = Constant<value_int=-2>()
            fewer = SequenceErase(rows, at)
            mapped = SequenceMap(fewer) <body = b (float[2] e) => (float[2] r) { r = Neg(e) }>
            middle = SequenceAt(rows, at)
            maybe = Optional(middle)
            has = OptionalHasElement(maybe)
            back = OptionalGetElement(maybe)
            more = SequenceInsert(mapped, back, at)
            n = SequenceLength(more)
            y = ConcatFromSequence<axis=0>(more)
        }
    """)
    assert_like_onnxruntime(model, {"x": np.arange(6, dtype="f4").reshape(3, 2)})


def test_functions_that_multiply_are_refused_before_any_is_inlined():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [
        f"{header} F{n} (x) => (y) {{ h = local.F{n + 1}(x)  y = local.F{n + 1}(h) }}" for n in range(25)
    ]
    last = f"{header} F25 (x) => (y) {{ y = Neg(x) }}"
    (problem,) = refusal_of(
        parse("\n".join(["g (float[3] x) => (y) { y = local.F0(x) }", *functions, last]))
    ).problems
    assert (problem.op, "more than 1,000,000 nodes" in problem.found) == ("the whole model", True)


def test_loops_nested_too_deep_are_refused_quickly():
    body = "t0 = Neg(s0)"
    for n in range(1, 26):
        inner = f"b (int64 i{n}, bool c{n}, float[3] s{n - 1}) => (c{n}, t{n - 1}) {{ {body} }}"
        body = f"t{n} = Loop(count, , s{n}) <body = {inner}>"
    model = parse(f"g (float[3] s25) => (t25) {{ {body} }}", constants={"count": np.array(2)})
    calls, refusal = calls_made(refusal_of, model)
    assert "loops nest more than 6 deep" in str(refusal)
    assert calls < 2_000_000


@pytest.mark.parametrize("count", [2, 2000])
def test_bodies_may_quantize_what_the_outer_graph_dequantized(count):
    text = """g (bool c, int8[3] q) => (float[3] y, int8[3] z) {
        x = DequantizeLinear(q, s, zero)
        y = Loop(count, , x) <body = b (int64 i, bool go, float[3] before) => (go, after) {
            sum = Add(x, x)  doubled = QuantizeLinear(sum, s, zero)  real = DequantizeLinear(doubled, s, zero)
            after = Add(before, real)
        }>
        z = If(c) <
            then_branch = t () => (int8[3] a) { r = Relu(x)  a = QuantizeLinear(r, s, zero) },
            else_branch = e () => (int8[3] d) { n = Add(x, x)  d = QuantizeLinear(n, s, zero) }
        >
    }"""
    model = parse(
        text, constants={"s": np.array(0.5, "f4"), "zero": np.array(1, "i1"), "count": np.array(count)}
    )
    for condition in (True, False):
        feed = {"c": np.array(condition), "q": np.array([-9, 3, 100], "i1")}
        assert_judges_agree(assert_like_onnxruntime(model, feed), feed)


def test_a_branch_that_does_not_fit_these_shapes_asks_for_the_condition():
    model = parse("""
        g (bool c, float[3] x, float[?] w) => (float[3] y) {
            y = If(c) <
                then_branch = t () => (float[3] a) { a = Relu(x) },
                else_branch = e () => (float[3] b) { b = Add(x, w) }
            >
        }
    """)
    (problem,) = refusal_of(model, shapes={"w": (2,)}).problems
    assert "--const c=VALUE" in problem.todo


def test_what_a_body_only_passes_on_stays_constant():
    text = """g (int64 n, float[3] x) => (y, kept) {
        kept, y = Loop(n, , shape, x) <body = b (int64 i, bool c, int64[2] s, float[3] v) => (d, t, w) {
            d = Identity(c)  t = Identity(s)  column = Reshape(v, s)  grid = Mul(column, v)
            w = Gather(grid, i)
        }>
    }"""
    assert_like_onnxruntime(parse(text, constants={"shape": np.array([3, 1])}), {"n": np.array(2), "x": X})


@pytest.mark.parametrize("limit", [850, 10**9])
def test_a_long_loop_that_counts_for_itself_stays_a_loop(limit):
    text = """g (float[3] x) => (rows) {
        last, lagging, state, rows = Loop(limit, go, zero, zero, x) <body = b (
            int64 i, bool c, int64 k, int64 lag, float[3] s
        ) => (bool d, int64 next, int64 k, float[3] t, r) {
            next = Add(k, one)  d = Less(lag, count)  f = Cast<to=1>(k)  t = Neg(s)  r = Mul(t, f)
        }>
    }"""
    constants = {"limit": limit, "count": 900, "go": True, "zero": 0, "one": 1}
    model = parse(text, constants={name: np.array(value) for name, value in constants.items()})
    program = assert_like_onnxruntime(model, {"x": X})
    assert "while_loop" in op_names(program)
    assert_judges_agree(program, {"x": X})


def test_a_body_may_declare_its_counter_as_a_vector():
    text = """g (float[3] x) => (rows) {
        rows = Loop(count, "") <body = b (int64[1] i, bool[1] c) => (bool[1] d, r) {
            d = Identity(c)  r = Gather(x, i)
        }>
    }"""
    assert_like_onnxruntime(parse(text, constants={"count": np.array(3)}), {"x": X})


@pytest.mark.parametrize("condition", [True, False])
def test_branches_may_give_sequences_empty_tensors_and_one_shape(condition):
    text = """g (bool c, float[3] x) => (y) {
        parts, none, shape = If(c) <
            then_branch = t () => (a, b, s) {
                a = SequenceConstruct(x, x)  b = Slice(x, zero, zero)  s = Shape(x)
            },
            else_branch = e () => (p, q, r) {
                n = Neg(x)  p = SequenceConstruct(n, x)  q = Slice(n, zero, zero)  r = Shape(n)
            }
        >
        whole = ConcatFromSequence<axis=0>(parts)  same = Concat<axis=0>(whole, none)  y = Tile(same, shape)
    }"""
    feed = {"c": np.array(condition), "x": X}
    assert_judges_agree(assert_like_onnxruntime(parse(text, constants={"zero": np.array([0])}), feed), feed)


def test_unbind_drops_its_axis_and_takes_a_run_time_position():
    text = """g (float[3, 1] x, int64 i) => (y) {
        rows = SplitToSequence<keepdims=0>(x, one)  y = SequenceAt(rows, i)
    }"""
    assert_like_onnxruntime(parse(text, constants={"one": np.array(1)}), {"x": X[:, None], "i": np.array(-2)})


def test_a_sequence_cannot_grow_without_bound():
    text = """g (float[3] x) => (n) {
        none = SequenceEmpty()
        all = Loop(count, "", none) <body = b (int64 i, bool c, seq(float[3]) q) => (c, r) {
            r = SequenceInsert(q, x)
        }>
        n = SequenceLength(all)
    }"""
    assert "grows past 8,192" in str(refusal_of(parse(text, constants={"count": np.array(9000)})))


def test_a_long_loop_may_cut_its_last_slices_short():
    text = """g (float[800] x) => (y) {
        y = Loop(count, "", none) <body = b (int64[1] i, bool c, float[1] s) => (c, t) {
            end = Add(i, three)  window = Slice(x, i, end)  a = Abs(window)  n = Neg(a)  sum = ReduceSum(n)
            t = Add(s, sum)
        }>
    }"""
    model = parse(text, constants={"count": np.array(800), "none": np.float32([0]), "three": np.array([3])})
    assert not assert_like_onnxruntime(model, {"x": np.ones(800, "f4")}).notes


def test_a_loop_with_no_condition_input_still_obeys_its_body():
    text = """g (float[3] x) => (y) {
        y = Loop(count, "", x) <body = b (int64 i, bool c, float[3] s) => (bool d, t) {
            d = Less(i, one)  t = Add(s, s)
        }>
    }"""
    assert_like_onnxruntime(parse(text, constants={"count": np.array(5), "one": np.array(1)}), {"x": X})
