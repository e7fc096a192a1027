"""Fitted graphs are strict TOSA for their target, and give what the originals give."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tosa_graphs import assert_same_arrays, execute, module_of, outline, random_inputs
from tests.support.tosa_judges import assert_strict_tosa, run_reference, run_vela
from tests.support.tosa_strategies import random_graph, random_graphs
from tosaport.errors import UnsupportedError
from tosaport.ir import BOOL, F16, F32, I4, I8, I16, I32, I48, Graph, Op, SourceNode, Value
from tosaport.tosa.target import Target
from tosaport.tosa.validation import validate
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale
from tosaport.transforms.pipeline import accept_tosa, finish_import

PLAIN = Target.parse("TOSA-1.0+INT")
SEEDS = st.integers(0, 2**32)
ANY_RANK = [
    "add", "argmax", "cast", "clamp", "concat", "greater", "mul", "negate", "pad", "reduce_any",
    "reduce_sum", "rescale", "reverse", "select", "slice", "table", "tile", "transpose", "cond_if",
    "while_loop", "variable",
]  # fmt: skip


def fitted(original, target=None, finish=accept_tosa):
    target = target or Target()
    with pytest.raises(UnsupportedError):
        validate(original, target)
    module = original.copy()
    finish(module, target)
    assert_strict_tosa(module, target=target)
    return module


def check_against_reference(original, target=None, inputs=None):
    """The reference model runs the original with no level, and the fitted graph at level 8K."""
    inputs = inputs or random_inputs(original)
    expected = run_reference(original, inputs, level="NONE")
    assert_same_arrays(run_reference(fitted(original, target), inputs), expected)


@given(random_graphs(dtypes=[BOOL, I8, I32, F32]))
def test_a_legal_graph_is_left_alone(graph):
    before = outline(graph.module)
    accept_tosa(graph.module, Target())
    assert outline(graph.module) == before


@given(SEEDS)
def test_high_ranks(seed):
    graphs = [
        random_graph(seed + n, 4, operators=ANY_RANK, dtypes=[BOOL, I8, I32], ranks=(7, 8, 9))
        for n in range(4)
    ]
    modules = [graph.module.copy() for graph in graphs]
    for graph, module in zip(graphs, modules, strict=True):
        finish_import(module, Target())
        inputs = [
            array.reshape(value.shape) for array, value in zip(graph.inputs, module.graph.inputs, strict=True)
        ]
        expected = execute(graph.module, graph.inputs)
        assert [port.shape for port in module.interface.outputs] == [array.shape for array in expected]
        assert_same_arrays([a.ravel() for a in run_reference(module, inputs)], [a.ravel() for a in expected])
    assert_strict_tosa(*modules)


@given(st.permutations(range(9)))
def test_any_transpose_of_rank_9(perms):
    shape, x = (2, 3, 2, 2, 2, 3, 2, 2, 2), np.arange(1152, dtype=np.int32)
    module = module_of(lambda b: b.reshape(b.transpose(b.reshape(b.input(x.shape, I32), shape), perms), [-1]))
    assert_same_arrays(execute(fitted(module), [x]), [x.reshape(shape).transpose(perms).ravel()])


def test_broadcasts_that_alternate_along_8_axes():
    left, right, x = (2, 1) * 4, (1, 2) * 4, np.arange(16, dtype=np.int32)
    module = module_of(
        lambda b: b.reshape(b.sub(*(b.reshape(b.input((16,), I32), shape) for shape in (left, right))), [-1])
    )
    assert_same_arrays(execute(fitted(module), [x, x]), [(x.reshape(left) - x.reshape(right)).ravel()])


def test_a_tosa_file_keeps_its_boundary_or_is_refused():
    with pytest.raises(UnsupportedError, match="rank of 7; level 8K allows 6"):
        accept_tosa(module_of(lambda b: b.op("abs", b.input((2,) * 7, F32))), Target())


@pytest.mark.parametrize("count", [65, 4100])
def test_long_concat(count):
    x = np.int32([0, 1])
    module = module_of(
        lambda b: b.concat([b.input((2,), I32), *(b.const([n], I32) for n in range(2, count + 1))], 0)
    )
    assert_same_arrays(run_reference(fitted(module), [x]), [np.arange(count + 1, dtype=np.int32)])


def test_a_loop_that_carries_70_tensors():
    def build(b):
        start = [b.const([3], I32), *(b.input((n % 3 + 1, 2), [I32, F32][n % 2]) for n in range(69))]
        return b.while_loop(start, lambda b, v: b.greater(v[0], 0), lambda b, v: [b.sub(x, 1) for x in v])[
            1:9
        ]

    inputs = random_inputs(module := module_of(build))
    assert_same_arrays(run_reference(fitted(module), inputs), [x - 3 for x in inputs[:8]])


def test_regions_that_use_outer_values():
    def build(b):
        x, branches = b.input((2,), I32), (Builder(), Builder())
        regions = branches[0].finish(branches[0].add(x, x)), Graph(outputs=[x])
        b.graph.ops.append(Op("cond_if", [b.input((), BOOL)], [Value(x.type)], {}, regions))
        return b.graph.ops[-1].outputs

    module = fitted(module_of(build))
    assert [run_reference(module, [[1, 2], flag])[0].tolist() for flag in (True, False)] == [[2, 4], [1, 2]]


def convolution(b, name, shape, kernel, dtype=I8, weight_dtype=I8, **window):
    x, rng = b.input(shape, dtype), np.random.default_rng(0)
    weight = rng.integers(
        -8, 8, (*kernel, shape[-1], 1) if name == "depthwise_conv2d" else (shape[-1], *kernel, shape[-1])
    )
    accumulator = {I8: I32, I16: I48}.get(dtype, dtype)
    zero_points = b.const([5 * (dtype is I8)], dtype), b.const([0], weight_dtype)
    plain = {"out_pad": (0,) * 4} if name == "transpose_conv2d" else {"pad": (0,) * 4, "dilation": (1, 1)}
    attrs = plain | {"stride": (1, 1), "acc_type": accumulator} | window
    return b.op(name, x, b.const(weight, weight_dtype), b.const([7], accumulator), *zero_points, **attrs)


def pool(b, name, shape, kernel, stride=(1, 1), pad=(0, 0, 0, 0)):
    extra = {"acc_type": I32} if name == "avg_pool2d" else {}
    zero_points = [b.const([n], I8) for n in (3, -9) if extra]
    return b.op(name, b.input(shape, I8), *zero_points, kernel=kernel, stride=stride, pad=pad, **extra)


def resize(b, shape, scale, offset, border, mode="NEAREST_NEIGHBOR"):
    return b.op("resize", b.input(shape, I8), scale=scale, offset=offset, border=border, mode=mode)


BEYOND_THE_LEVEL = {
    "long kernel": lambda b: convolution(
        b, "conv2d", (1, 1, 9005, 2), (1, 9000), pad=(0, 0, 2, 1), stride=(1, 2)
    ),
    "long depthwise": lambda b: convolution(b, "depthwise_conv2d", (1, 17002, 1, 2), (17000, 1)),
    "dilation": lambda b: convolution(b, "conv2d", (1, 2, 18004, 1), (2, 3), dilation=(1, 9000)),
    "padding": lambda b: convolution(b, "conv2d", (1, 2, 3, 1), (1, 2), pad=(0, 0, 9000, 0)),
    "stride": lambda b: convolution(
        b, "conv2d", (1, 2, 18002, 1), (1, 3), stride=(1, 9000), pad=(0, 0, 1, 0)
    ),
    "global max": lambda b: pool(b, "max_pool2d", (1, 2, 9000, 2), (2, 9000)),
    "global average": lambda b: pool(b, "avg_pool2d", (2, 2, 9000, 2), (2, 9000)),
    "sliding max": lambda b: pool(
        b, "max_pool2d", (1, 3, 9003, 1), (2, 9000), pad=(0, 0, 2, 1), stride=(1, 2)
    ),
    "sliding average": lambda b: pool(b, "avg_pool2d", (1, 3, 9003, 1), (2, 9000), pad=(1, 0, 2, 1)),
    "pool stride": lambda b: pool(b, "avg_pool2d", (1, 9002, 2, 1), (2, 1), stride=(9000, 1)),
    "resize": lambda b: resize(b, (2, 2, 3, 2), (300, 1, 3, 2), (-150, 0), (149, 0)),
}


@pytest.mark.parametrize("name", BEYOND_THE_LEVEL)
def test_beyond_the_level(name):
    check_against_reference(module_of(BEYOND_THE_LEVEL[name]))


def test_what_has_no_exact_equivalent_is_refused_by_its_node():
    def build(b):
        b.origin = SourceNode("long", "Conv")
        return convolution(b, "conv2d", (1, 1, 9000, 1), (1, 9000), F16, F16)

    with pytest.raises(UnsupportedError, match=r'node "long" \(Conv\)\n.* of 9000; level 8K allows 8192'):
        accept_tosa(module_of(build), Target())


@given(SEEDS, st.sampled_from([I8, I16, I32]), st.sampled_from([I8, I16, I32]), st.booleans())
def test_double_round_without_its_extension(seed, source, result, per_channel):
    rng, channels = np.random.default_rng(seed), 6 if per_channel else 1
    multiplier = np.where(rng.random(channels) < 0.5, 1 << 30, rng.integers(1 << 30, 1 << 31, channels))
    shift = np.append(rng.integers(32, 40), rng.integers(24, 63, channels - 1))
    zero_points = {"input_zp": -3 * (source is I8), "output_zp": 9 * (result is I8)}
    module = module_of(
        lambda b: rescale(
            b,
            b.input((600, 6), source),
            FixedScale(multiplier, shift),
            result,
            **zero_points,
            rounding="DOUBLE_ROUND",
        )
    )
    limit = np.minimum(1 << np.minimum(shift - 1, source.bits - 1), 1 << rng.integers(3, 33, (600, 1)))
    check_against_reference(module, PLAIN, [rng.integers(-limit, limit, (600, 6))])


@pytest.mark.parametrize("dtype", [I8, I16])
@pytest.mark.parametrize("side", ["input_unsigned", "output_unsigned"])
@pytest.mark.parametrize("is_centered", [False, True])
def test_unsigned_double_round_without_its_extension(dtype, side, is_centered):
    def build(b):
        scale = b.const([1 << 30], I32), b.const([33], I8)
        zero_points = b.const([dtype.min * is_centered], dtype), b.const([0], dtype)
        operands = b.input((256,), dtype), *scale, *zero_points[:: 1 if side == "input_unsigned" else -1]
        return b.op("rescale", *operands, rounding_mode="DOUBLE_ROUND", **{side: True})

    check_against_reference(module_of(build), PLAIN, [np.arange(-128, 128) * (255 if dtype is I16 else 1)])


@pytest.mark.parametrize("types", [(BOOL, F32), (BOOL, I32), (I32, BOOL), (I8, BOOL)], ids=str)
def test_casts_of_booleans_without_the_int_profile(types):
    module = module_of(lambda b: b.cast(b.input((4,), types[0]), types[1]))
    check_against_reference(
        module, Target.parse("TOSA-1.0+FP"), [np.array([0, 1, -128, 0]).astype(types[0].numpy)]
    )


WITHOUT_INT16 = {
    "table": lambda b: b.op("table", b.input((4, 1 << 14), I16), b.const(np.sin(np.arange(513)) * 9999, I16)),
    "clamp": lambda b: b.clamp(b.input((4, 1 << 14), I16), -300, 20000),
    "concat": lambda b: b.concat([b.input((4, 1 << 14), I16)] * 2, 1),
    "argmax": lambda b: b.op("argmax", b.clamp(b.input((4, 1 << 14), I16), -9, 20000), axis=1),
}


@pytest.mark.parametrize("name", WITHOUT_INT16)
def test_i16_without_its_extension(name):
    check_against_reference(
        module_of(WITHOUT_INT16[name]), PLAIN, [np.arange(-(1 << 15), 1 << 15).reshape(4, -1)]
    )


@pytest.mark.parametrize("target", [PLAIN, Target()], ids=["no int4", "-8 is no i4"])
def test_i4_weights_become_i8(target):
    narrow, wide = (
        module_of(lambda b, t=t: convolution(b, "conv2d", (1, 5, 5, 4), (3, 3), I8, t)) for t in (I4, I8)
    )
    inputs = random_inputs(wide)
    assert_same_arrays(run_reference(fitted(narrow, target), inputs), run_reference(wide, inputs))


def test_an_imported_i16_concat_passes_tosa_opt():
    module = module_of(WITHOUT_INT16["concat"])
    finish_import(module, Target())
    assert_strict_tosa(module)


def narrowed(b, accumulator):
    return rescale(b, accumulator, FixedScale.nearest(0.01, 16 if accumulator.dtype is I48 else 32), I16)


BEYOND_THE_U55 = {
    "nearest 2x": lambda b: resize(b, (1, 4, 5, 2), (2, 1, 2, 1), (-1, -1), (0, 0)),
    "nearest 3x by 3/2": lambda b: resize(b, (2, 4, 5, 2), (6, 2, 3, 2), (-2, 0), (2, 0)),
    "bilinear": lambda b: resize(b, (1, 4, 5, 2), (4, 2, 8, 2), (-1, -3), (1, 3), "BILINEAR"),
    "transposed": lambda b: convolution(
        b, "transpose_conv2d", (1, 3, 4, 2), (3, 2), stride=(3, 1), out_pad=(-1, 1, 0, -1)
    ),
    "transposed i16": lambda b: narrowed(
        b, convolution(b, "transpose_conv2d", (1, 3, 4, 2), (2, 2), I16, stride=(2, 2))
    ),
    "depthwise": lambda b: convolution(b, "depthwise_conv2d", (1, 11, 13, 2), (3, 3), stride=(4, 5)),
    "max pool": lambda b: pool(b, "max_pool2d", (1, 7, 7, 2), (5, 5), (4, 4), (1, 1, 1, 1)),
    "average pool": lambda b: pool(b, "avg_pool2d", (1, 11, 7, 2), (5, 5), (4, 4), (1, 1, 1, 1)),
    "large average pool": lambda b: pool(b, "avg_pool2d", (1, 14, 12, 2), (9, 10), (2, 1), (3, 2, 1, 2)),
    "average pool above its input": lambda b: pool(
        b, "avg_pool2d", (1, 5, 14, 2), (9, 9), (1, 5), (4, 4, 0, 0)
    ),
    "logical right shift": lambda b: [
        b.op(
            "logical_right_shift",
            b.input((dtype.bits, 8), dtype),
            b.const(np.arange(dtype.bits)[:, None], dtype),
        )
        for dtype in (I8, I16, I32)
    ],
    "long argmax": lambda b: b.op("argmax", b.input((3, 1000), I8), axis=1),
    "argmax of i16": lambda b: b.op("argmax", b.input((2, 9, 3), I16), axis=1),
    "others": lambda b: [
        b.op("reduce_max", b.input((3, 7), I32), axis=1),
        b.op("reverse", x := b.input((2, 3, 4, 5), I8), axis=3),
        b.op("argmax", x, axis=1),
        b.binary("logical_left_shift", x, 3),
    ],
}


@given(SEEDS, st.sampled_from(["ethos-u55", "TOSA-1.0+INT"]))
def test_random_graphs_keep_their_results_on_a_small_target(seed, target):
    operators = [
        "resize",
        "transpose_conv2d",
        "rescale",
        "reverse",
        "reduce_min",
        "arithmetic_right_shift",
        "table",
    ]
    for offset in range(4):
        graph = random_graph(seed + offset, 3, operators=operators, dtypes=[I8, I16, I32], ranks=(2, 4))
        expected = execute(graph.module, graph.inputs)
        with suppress(UnsupportedError):
            accept_tosa(graph.module, Target.parse(target))
        assert_same_arrays(execute(graph.module, graph.inputs), expected)


@pytest.mark.parametrize("name", BEYOND_THE_U55)
def test_vela_compiles_what_is_fitted_to_the_u55(name):
    original, target = module_of(BEYOND_THE_U55[name]), Target.parse("ethos-u55-128")
    check_against_reference(original, target)
    compiled, log = run_vela(fitted(original, target), "ethos-u55-128")
    assert compiled, log


@pytest.mark.parametrize(
    ("accelerator", "has_it"), [("ethos-u55-128", False), ("ethos-u65-256", False), ("ethos-u85-256", True)]
)
def test_a_device_refuses_what_vela_does(accelerator, has_it):
    module = module_of(lambda b: b.greater(b.input((4,), I32), 3))
    assert run_vela(module, accelerator)[0] == has_it
    if has_it:
        accept_tosa(module, Target.parse(accelerator))
    else:
        with pytest.raises(UnsupportedError, match="GREATER with booleans, which Vela cannot compile"):
            accept_tosa(module, Target.parse(accelerator))
