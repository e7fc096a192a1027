"""Shape, slicing and indexing operators against onnxruntime, over shapes, attributes, types and opsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosaport
from tests.support.onnx_small import (
    Const,
    assert_like_onnxruntime,
    assert_same,
    axes_of,
    generators,
    ints,
    maybe_const,
    one_node,
    onnxruntime_outputs,
    parse,
    refusal_of,
    sample,
    shapes,
)
from tests.support.tosa_judges import assert_strict_tosa

dtypes = st.sampled_from(["float32", "float16", "int64", "int32", "int8", "uint8", "bool"])
BIG = np.iinfo(np.int64)


@given(st.data(), generators, shapes(max_size=7), dtypes, st.sampled_from([9, 11, 13]))
def test_slice(data, rng, shape, dtype, opset):
    axes = data.draw(st.lists(axes_of(len(shape), False), min_size=1, unique=True))
    bounds = st.lists(st.integers(-9, 9) | st.just(BIG.min + 1), min_size=len(axes), max_size=len(axes))
    starts, ends = data.draw(bounds), data.draw(bounds)
    x = maybe_const(data.draw, sample(rng, shape, dtype))
    if opset < 10:
        assert_like_onnxruntime(*one_node("Slice", x, starts=starts, ends=ends, axes=axes, opset=opset))
        return
    steps = [
        data.draw(st.integers(1, 4)) * (1 if a % s <= e % s else -1)
        for a, e, s in zip(starts, ends, np.take(shape, axes), strict=True)
    ]
    assert_like_onnxruntime(
        *one_node("Slice", x, ints(*starts), ints(*ends), ints(*axes), ints(*steps), opset=opset)
    )


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (4, BIG.max, -1),
        (-100, -200, -1),
        (0, BIG.max, 3),
        (BIG.max, BIG.min, -2),
        (1, 7, BIG.max),
        (5, BIG.min, -5),
        (1, 7, 5),
    ],
)
def test_slice_bounds_are_clamped(start, end, step):
    x = np.arange(14, dtype="f4").reshape(7, 2)
    assert_like_onnxruntime(*one_node("Slice", x, ints(start), ints(end), ints(0), ints(step)))


@given(st.data(), generators, shapes(), st.sampled_from(["constant", "reflect", "edge", "wrap"]))
def test_pad(data, rng, shape, mode):
    dtype = data.draw(st.sampled_from(["float32", "int32", "uint8"]))
    amounts = [st.integers(-1 if size > 2 and mode == "constant" else 0, size - 1) for size in shape]
    pads = [data.draw(amount) for amount in amounts * 2]
    fill = data.draw(st.sampled_from([None, sample(rng, (), dtype), Const(sample(rng, (), dtype))]))
    assert_like_onnxruntime(*one_node("Pad", sample(rng, shape, dtype), ints(*pads), fill, mode=mode))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_pad_takes_attributes_before_opset_11(mode):
    x = np.arange(12, dtype="f4").reshape(3, 4)
    assert_like_onnxruntime(*one_node("Pad", x, pads=[1, 2, 0, 3], value=1.5, mode=mode, opset=10))


@given(st.data(), generators, shapes(), dtypes, st.sampled_from([11, 13, 18]))
def test_split(data, rng, shape, dtype, opset):
    axis = data.draw(axes_of(len(shape)))
    cuts = data.draw(st.sets(st.integers(0, shape[axis])))
    sizes = np.diff(sorted(cuts | {0, shape[axis]})).tolist()
    given_as = ((), {"split": sizes}) if opset < 13 else ((ints(*sizes),), {})
    x = sample(rng, shape, dtype)
    assert_like_onnxruntime(
        *one_node("Split", x, *given_as[0], axis=axis, outputs=len(sizes), opset=opset, **given_as[1])
    )


@given(st.data(), generators, shapes(), dtypes, st.sampled_from([11, 13]))
def test_squeeze_and_unsqueeze(data, rng, shape, dtype, opset):
    count = data.draw(st.integers(1, 3))
    rank = len(shape) + count
    axes = data.draw(st.lists(axes_of(rank), min_size=count, max_size=count, unique_by=lambda a: a % rank))
    inputs, attrs = ((), {"axes": axes}) if opset < 13 else ((ints(*axes),), {})
    x = sample(rng, shape, dtype)
    assert_like_onnxruntime(*one_node("Unsqueeze", x, *inputs, opset=opset, **attrs))
    assert_like_onnxruntime(*one_node("Squeeze", np.expand_dims(x, axes), *inputs, opset=opset, **attrs))


@given(st.data(), generators, shapes(max_rank=8, max_size=3), dtypes)
def test_transpose_and_flatten(data, rng, shape, dtype):
    x = sample(rng, shape, dtype)
    assert_like_onnxruntime(*one_node("Transpose", x, perm=data.draw(st.permutations(range(len(shape))))))
    assert_like_onnxruntime(*one_node("Flatten", x, axis=data.draw(st.integers(-len(shape), len(shape)))))


@given(st.data(), generators, shapes(), dtypes)
def test_concat_tile_and_expand(data, rng, shape, dtype):
    axis = data.draw(axes_of(len(shape)))
    sizes = data.draw(st.lists(st.integers(0, 3), min_size=1, max_size=4))
    parts = [sample(rng, (*shape[:axis], size, *shape[axis:][1:]), dtype) for size in sizes]
    assert_like_onnxruntime(*one_node("Concat", *(maybe_const(data.draw, part) for part in parts), axis=axis))
    x = sample(rng, shape, dtype)
    if dtype != "float16":
        assert_like_onnxruntime(*one_node("Tile", x, ints(*rng.integers(1, 3, len(shape)))))
    wanted = [3 if size == 1 else rng.choice([1, size]) for size in shape]
    assert_like_onnxruntime(*one_node("Expand", x, ints(2, *wanted)))


@given(st.data(), generators, shapes(max_size=9), shapes(0, 2, 7), dtypes)
def test_gather(data, rng, shape, index_shape, dtype):
    axis = data.draw(axes_of(len(shape)))
    indices = np.asarray(rng.integers(-shape[axis], shape[axis], index_shape))
    x = maybe_const(data.draw, sample(rng, shape, dtype))
    assert_like_onnxruntime(*one_node("Gather", x, maybe_const(data.draw, indices), axis=axis))


@given(st.data(), generators, shapes(), dtypes)
def test_gather_elements(data, rng, shape, dtype):
    axis = data.draw(axes_of(len(shape)))
    index_shape = [rng.integers(1, size + 1) for size in shape]
    index_shape[axis] = rng.integers(1, 7)
    indices = maybe_const(data.draw, rng.integers(-shape[axis], shape[axis], index_shape))
    assert_like_onnxruntime(*one_node("GatherElements", sample(rng, shape, dtype), indices, axis=axis))


def coordinates(rng, leading, sizes):
    return np.stack([rng.integers(-size, size, leading) for size in sizes], -1)


@given(st.data(), generators, shapes(2), shapes(0, 2, 3), dtypes)
def test_gather_nd(data, rng, shape, extra, dtype):
    batch_dims = data.draw(st.integers(0, len(shape) - 1))
    end = data.draw(st.integers(batch_dims + 1, len(shape)))
    indices = maybe_const(data.draw, coordinates(rng, (*shape[:batch_dims], *extra), shape[batch_dims:end]))
    assert_like_onnxruntime(*one_node("GatherND", sample(rng, shape, dtype), indices, batch_dims=batch_dims))


reductions = st.sampled_from(["add", "mul", "max", "min"])
numeric = st.sampled_from(["float32", "int32", "int64", "uint8"])


@given(st.data(), generators, shapes(), reductions, numeric)
def test_scatter_elements_combines_repeated_indices(data, rng, shape, reduction, dtype):
    axis = data.draw(axes_of(len(shape)))
    index_shape = [rng.integers(1, size + 1) for size in shape]
    indices = maybe_const(data.draw, rng.integers(-shape[axis], shape[axis], index_shape))
    x, updates = sample(rng, shape, dtype), sample(rng, index_shape, dtype, 3)
    assert_like_onnxruntime(*one_node("ScatterElements", x, indices, updates, axis=axis, reduction=reduction))


@given(st.data(), generators, shapes(), shapes(1, 2, 3), reductions, numeric)
def test_scatter_nd_combines_repeated_indices(data, rng, shape, leading, reduction, dtype):
    depth = data.draw(st.integers(1, len(shape)))
    indices = maybe_const(data.draw, coordinates(rng, leading, shape[:depth]))
    x, updates = sample(rng, shape, dtype), sample(rng, (*leading, *shape[depth:]), dtype, 3)
    assert_like_onnxruntime(*one_node("ScatterND", x, indices, updates, reduction=reduction))


@given(st.data(), generators, shapes(), dtypes)
def test_scatter_without_reduction(data, rng, shape, dtype):
    rows = rng.permutation(shape[0])[: rng.integers(1, shape[0] + 1), None]
    x, updates = sample(rng, shape, dtype), sample(rng, (len(rows), *shape[1:]), dtype)
    assert_like_onnxruntime(*one_node("ScatterND", x, maybe_const(data.draw, rows), updates))


@pytest.mark.parametrize("form", [Const, np.asarray])
def test_the_last_of_repeated_scatter_indices_wins(form):
    x, indices, updates = np.zeros(4, "f4"), np.array([2, 0, 2]), np.array([1, 2, 3], "f4")
    assert_like_onnxruntime(*one_node("ScatterElements", x, form(indices), updates))


def test_an_index_out_of_range_is_reported():
    x = np.zeros((3, 2), "f4")
    with pytest.raises(tosaport.ModelError, match="index 3 is out of range for size 3"):
        tosaport.load(one_node("Gather", x, ints(3))[0])
    for op, indices in (("Gather", [-4]), ("GatherND", [[0, 2]]), ("GatherND", [[1, -3]])):
        model, feed = one_node(op, x, np.array(indices))
        with pytest.raises(tosaport.RunError, match='node "y0"'):
            tosaport.load(model).run(feed)


@given(st.data(), generators, shapes(1, 3), st.integers(1, 6), st.sampled_from(["int64", "float32"]))
def test_one_hot(data, rng, shape, depth, dtype):
    indices = rng.integers(-depth - 2, depth + 2, shape).astype(dtype)
    values = maybe_const(data.draw, np.array([-1, 5], dtype))
    axis = data.draw(axes_of(len(shape) + 1))
    assert_like_onnxruntime(*one_node("OneHot", indices, Const(np.array(depth, dtype)), values, axis=axis))


@given(st.data(), generators, shapes(2), st.integers(-6, 6), st.booleans())
def test_trilu(data, rng, shape, k, upper):
    x = sample(rng, shape, data.draw(st.sampled_from(["float32", "int64", "bool"])))
    assert_like_onnxruntime(*one_node("Trilu", x, maybe_const(data.draw, np.array(k)), upper=upper))


@given(st.data(), generators, shapes(2), st.booleans())
def test_reverse_sequence(data, rng, shape, time_first):
    time, batch = (0, 1) if time_first else (1, 0)
    lengths = maybe_const(data.draw, rng.integers(1, shape[time] + 1, shape[batch]))
    assert_like_onnxruntime(
        *one_node("ReverseSequence", sample(rng, shape), lengths, time_axis=time, batch_axis=batch)
    )


@given(generators, shapes(4, 4, 3), st.integers(1, 3), st.sampled_from(["DCR", "CRD"]))
def test_depth_and_space(rng, shape, block, mode):
    deep = sample(rng, np.multiply(shape, (1, block * block, 1, 1)))
    assert_like_onnxruntime(*one_node("DepthToSpace", deep, blocksize=block, mode=mode, opset=13))
    wide = sample(rng, np.multiply(shape, (1, 1, block, block)))
    assert_like_onnxruntime(*one_node("SpaceToDepth", wide, blocksize=block, opset=13))


def sliding(distance, step):
    """`x[1:, 2 * p - 1 : 2 * p - 1 + distance : step]`, with the bounds computed apart and packed."""
    constants = {"one": [1], "two": [2], "rest": [distance - 3], "far": [2**31 - 1], "axes": [0, 1]}
    text = """g (float[2, 7] x, int64 p) => (y) {
        at = Reshape(p, one)  twice = Mul(at, two)  start = Sub(twice, one)
        next = Add(at, one)  doubled = Add(next, next)  end = Add(doubled, rest)
        starts = Concat<axis=0>(one, start)  ends = Concat<axis=0>(far, end)
        y = Slice(x, starts, ends, axes, steps)
    }"""
    return parse(text, constants={n: np.array(v) for n, v in (constants | {"steps": [1, step]}).items()})


@pytest.mark.parametrize(("distance", "step"), [(1, 1), (3, 1), (5, 2), (-2, -1), (-4, -3)])
def test_a_slice_from_a_run_time_start_is_right_or_reported(distance, step):
    model, x = sliding(distance, step), np.arange(14, dtype="f4").reshape(2, 7)
    program, reported = tosaport.load(model), []
    for p in range(-5, 6):
        feed = {"x": x, "p": np.array(p)}
        expected = onnxruntime_outputs(model, feed)
        try:
            assert_same(program.run(feed), expected)
        except tosaport.RunError:
            reported.append(p)
            assert expected["y"].shape != program.outputs[0].shape or not -7 <= 2 * p - 1 < 7
    assert 0 < len(reported) < 10
    assert_strict_tosa(program)


def tensorflow_slice(length, end_mask, step):
    """x[:, p : p + length], as tf2onnx writes it."""
    text = """g (float[2, 7] x, int64[1] p) => (y) {
        next = Add(p, length)  starts = Concat<axis=0>(zero, p)  bounds = Concat<axis=0>(zero, next)
        real = Cast<to=1>(bounds)  masked = Max(real, mask)  whole = Cast<to=7>(masked)
        is_open = Equal(whole, far)  is_backward = Less(steps, zero)  both = And(is_open, is_backward)
        ends = Where(both, zero, whole)
        y = Slice(x, starts, ends, axes, steps)
    }"""
    integers = {"zero": [0], "length": [length], "far": [10**9], "axes": [0, 1], "steps": [1, step]}
    constants = {name: np.array(value) for name, value in integers.items()}
    return parse(text, constants={**constants, "mask": np.float32([1e9, end_mask])})


@pytest.mark.parametrize(
    ("length", "end_mask", "step", "starts"),
    [(1, 1e9, 10**9, (-9, -7, -1, 0, 6)), (3, -1e9, 1, (-7, -4, 0, 4))],
)
def test_a_run_time_index_or_window_from_tf2onnx(length, end_mask, step, starts):
    model, x = tensorflow_slice(length, end_mask, step), np.arange(14, dtype="f4").reshape(2, 7)
    for p in starts:
        program = assert_like_onnxruntime(model, {"x": x, "p": np.array([p])})
    assert_strict_tosa(program)
    with pytest.raises(tosaport.RunError):
        program.run({"x": x, "p": [starts[-1] + 1]})


@pytest.mark.parametrize("end_mask", [1e9, 5])
def test_a_mask_that_changes_the_length_is_not_seen_through(end_mask):
    assert "--const p=VALUE" in str(refusal_of(tensorflow_slice(3, end_mask, 1)))


@pytest.mark.parametrize("delta", [[], [Const(np.int32(3))]])
def test_onnxruntimes_own_range(delta):
    bounds = Const(np.int32(2)), Const(np.int32(9))
    assert_like_onnxruntime(*one_node("Range", *bounds, *delta, domain="com.microsoft", opset=1))


@pytest.mark.parametrize("end", ["Mul(p, p)", "Add(p, p)", "Add(q, one)", "Sub(p, one)", "Identity(one)"])
def test_a_slice_whose_length_varies_is_refused(end):
    text = f"g (float[7] x, int64[1] p, int64[1] q) => (y) {{ end = {end}  y = Slice(x, p, end) }}"
    (problem,) = refusal_of(parse(text, constants={"one": np.array([1])})).problems
    assert "--const p=VALUE" in problem.todo


@pytest.mark.parametrize(("distance", "step"), [(4, 1), (7, 3), (-5, -2)])
def test_a_range_from_a_run_time_start(distance, step):
    text = "g (int64 p) => (y) { end = Add(p, distance)  y = Range(p, end, step) }"
    model = parse(text, constants={"distance": np.array(distance), "step": np.array(step)})
    assert_like_onnxruntime(model, {"p": np.array(-3)})
