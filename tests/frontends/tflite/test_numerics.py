"""Cases at the edges of the kernels' arithmetic, which random ones seldom reach."""

import itertools

import numpy as np
import pytest

import tosaport
from tests.frontends.tflite.cases import assert_matches_litert, run_ours, stated_steps
from tests.support.tflite_models import ModelBuilder, Spec, run_litert


def one_operator(operator, *arrays, constants=(), output=Spec(), **options):  # noqa: B008
    """A model, and the `arrays` as its inputs. `constants` are further operands, of integers."""
    m = ModelBuilder()
    inputs = [m.input(array.shape, array.dtype.name) for array in arrays]
    return m.build(m.op(operator, [*inputs, *map(m.ints, constants)], output, **options)), list(arrays)


def summing_to(sums, scales, type="int8"):
    """A FULLY_CONNECTED with the (input, weight, output) `scales`, and rows whose accumulators are `sums`."""
    m, (coarse, fine) = ModelBuilder(), np.divmod(sums, 127)
    depth = np.abs(coarse).max() // 126 + 1
    rows = np.column_stack([(coarse[:, None] + np.arange(depth)) // depth, fine]).astype(type)
    weights = m.constant(
        np.tile(np.int8([*[127] * depth, 1]), (len(scales[1]), 1)), quantization=(scales[1], 0)
    )
    x = m.input(rows.shape, type, (scales[0], 0))
    return m.build(m.op("FULLY_CONNECTED", [x, weights, None], Spec(type, (scales[2], 0)))), [rows]


def every_accumulator(scales, type="int8"):
    return summing_to(np.arange(-32000, 32001), scales, type)


def test_fully_connected_rounds_as_float64_where_no_multiplier_does():
    """Of many small scales, those with sums so near to ties, on both sides, that 31 bits cannot part them."""
    first, last = float(np.float32(0.8123)), float(np.float32(0.9321))
    candidates = np.random.default_rng(0).uniform(5e-6, 8e-6, 20_000).astype(np.float32)
    thresholds = (np.arange(127) + 0.5) / (first * candidates.astype(float)[:, None] / last)
    chosen = np.argsort(sum((side * thresholds % 1 / thresholds).min(axis=1) for side in (1, -1)))[:4]
    sums = np.rint(thresholds[chosen]).astype(int).ravel()
    program = assert_matches_litert(*summing_to(np.append(sums, -sums), (first, candidates[chosen], last)))
    assert stated_steps(program) == 0
    assert "mul" in program.module.graph.op_names()


@pytest.mark.parametrize("type", ["int8", "int16"])
@pytest.mark.parametrize("scales", [(1, [2**-8, 2**-3, 0.5, 3], 1), (1, [1], 10), (1, [1, 3], 250)], ids=str)
def test_fully_connected_rounds_ties_away_from_zero(scales, type):
    assert stated_steps(assert_matches_litert(*every_accumulator(scales, type))) == 0


def test_fully_connected_says_so_where_float64_rounds_ties_both_ways():
    program = assert_matches_litert(*every_accumulator((1, [1], 98)))
    assert stated_steps(program) == 1
    assert "may differ from the reference kernel by 1" in program.notes[0]


@pytest.mark.parametrize(
    ("scales", "op_count"),
    [((0.0673, 0.0343, 0.0137), 4), ((0.0496, 0.0959, 0.055), 4), ((0.0635, 0.0404, 0.0452), 6)],
    ids=["the kernel's multiplier", "a neighbour of it", "both roundings"],
)
def test_add_takes_one_rescale_for_each_operand_wherever_that_is_exact(scales, op_count):
    m, values = ModelBuilder(), np.arange(256).astype(np.int8)
    inputs = [m.input((256, 1), "int8", (scales[0], 3)), m.input((1, 256), "int8", (scales[1], -9))]
    data = m.build(m.op("ADD", inputs, Spec("int8", (scales[2], 0))))
    program = assert_matches_litert(data, [values.reshape(-1, 1), values.reshape(1, -1)])
    assert len(program.module.graph.ops) == op_count


def test_add_is_exact_for_many_scales():
    """Only the pairs near a tie decide whether one RESCALE will do, so none may be missed."""
    m, rng, values = ModelBuilder(), np.random.default_rng(0), np.arange(256).astype(np.int8)
    outputs = []
    for operator in ("ADD", "SUB") * 40:
        first, second, output = ((scale, int(rng.integers(-9, 9))) for scale in rng.uniform(0.01, 0.1, 3))
        inputs = [m.input((256, 1), "int8", first), m.input((1, 256), "int8", second)]
        outputs.append(m.op(operator, inputs, Spec("int8", output)))
    assert_matches_litert(m.build(*outputs), [values.reshape(-1, 1), values.reshape(1, -1)] * len(outputs))


@pytest.mark.parametrize("asymmetric", [False, True])
def test_hybrid_layer_quantizes_its_input_to_the_last_bit(asymmetric):
    m, x = ModelBuilder(), np.random.default_rng(0).normal(size=(2000, 19)).astype(np.float32)
    x[:100] = np.abs(x[:100, :1]) * np.linspace(0, 1, 19).round(1)  # many of these lie on ties
    inputs = [m.input(x.shape), m.constant(np.eye(19), "int8", (1, 0)), None]
    data = m.build(m.op("FULLY_CONNECTED", inputs, asymmetric_quantize_inputs=asymmetric))
    np.testing.assert_array_equal(run_ours(tosaport.load(data), [[x]]), run_litert(data, [x]))


def test_stablehlo_gather_takes_indices_without_an_axis_of_coordinates():
    """LiteRT's kernel writes out of bounds here, so the expectation is numpy's."""
    x, indices = np.arange(12, dtype=np.float32).reshape(3, 4), np.int32([[3, 0], [1, 1]])
    options = {"offset_dims": [0], "collapsed_slice_dims": [1], "start_index_map": [1], "slice_sizes": [3, 1]}
    data, inputs = one_operator("STABLEHLO_GATHER", x, indices, index_vector_dim=2, **options)
    np.testing.assert_array_equal(run_ours(tosaport.load(data), [inputs]), [[x[:, indices]]])


def test_masked_softmax_row_is_uniform_as_in_litert():
    m = ModelBuilder()
    mask = m.constant(np.float32([[0, -np.inf, 0], [-np.inf] * 3]))
    scores = m.op("ADD", [m.op("TANH", [m.input((2, 3))]), mask])
    assert_matches_litert(m.build(m.op("SOFTMAX", [scores], beta=1.0)), [np.ones((2, 3), np.float32)])


def test_quotient_by_zero_saturates_as_in_litert():
    m = ModelBuilder()
    x, y = m.input((3,)), m.input((3,))
    assert_matches_litert(
        m.build(m.op("MUL", [m.op("DIV", [x, y]), y])), [np.float32([1, -1, 2]), np.float32([0, 0, 4])]
    )


def test_quotient_that_feeds_floor_is_correctly_rounded():
    m = ModelBuilder()
    x, numbers = m.input((200,)), np.arange(1, 201, dtype=np.float32)
    quotient = m.op("RESHAPE", [m.op("DIV", [x, x]), m.ints([2, 100])])
    assert_matches_litert(m.build(m.op("FLOOR", [quotient])), [numbers])


def test_quotient_that_leaves_a_subgraph_for_a_floor_is_correctly_rounded():
    m, spec = ModelBuilder(), Spec(shape=(200,))
    inner = m.subgraph()
    x = inner.input((200,))
    number = inner.finish(inner.op("DIV", [x, x], spec))
    quotient = m.op(
        "STABLEHLO_COMPOSITE",
        [m.input((200,))],
        spec,
        decomposition_subgraph_index=number,
        name="example.ratio",
        composite_attributes=[0, 0, 1],
    )
    assert_matches_litert(m.build(m.op("FLOOR", [quotient])), [np.arange(1, 201, dtype=np.float32)])


@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_every_quantized_quotient_is_the_kernels(type):
    m, limits = ModelBuilder(), np.iinfo(type)
    middle, values = limits.min + 128, np.arange(limits.min, limits.max + 1).astype(type)
    x, y = np.meshgrid(values, values[values != middle])
    operands = [m.input(x.shape, type, (scale, middle)) for scale in (0.03, 0.02)]
    data = m.build(m.op("DIV", operands, Spec(type, (0.2, middle))))
    assert "below half a step" in assert_matches_litert(data, [x, y]).notes[0]


@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
@pytest.mark.parametrize(("source", "size"), [((480, 640), (300, 300)), ((513, 5), (2000, 9))])
def test_float_resize_of_a_large_image_samples_where_the_kernel_does(source, size, options):
    image = np.random.default_rng(0).normal(size=(1, *source, 1)).astype(np.float32)
    assert_matches_litert(*one_operator("RESIZE_BILINEAR", image, constants=[size], **options))


def test_integer_resize_keeps_to_the_edge_that_the_kernel_overshoots():
    """A step of 28 / 300 rounds up to 96 / 1024, so the last output lies at 28.03, in the next row."""
    m, spec = ModelBuilder(), Spec("int8", (0.1, 0))
    image = np.random.default_rng(0).integers(-128, 128, (1, 3, 28, 1), np.int8)
    data = m.build(m.op("RESIZE_BILINEAR", [m.input(image.shape, *spec[:2]), m.ints([3, 300])], spec))
    program = tosaport.load(data)
    ((found,),), ((expected,),) = run_ours(program, [[image]]), run_litert(data, [image])
    np.testing.assert_array_equal(found[:, :, :-1], expected[:, :, :-1])
    np.testing.assert_array_equal(found[:, :, -1], image[:, :, -1])
    assert "reads past that edge" in program.notes[0]


def test_comparison_with_a_scale_of_one_is_that_of_the_real_values():
    """The runtimes abort on it."""
    m, (x, y) = ModelBuilder(), np.mgrid[-128:128, -128:128].astype(np.int8)
    operands = [m.input(x.shape, "int8", quantization) for quantization in ((1.0, -128), (0.5, 3))]
    program = tosaport.load(m.build(m.op("LESS", operands, Spec("bool"))))
    ((found,),) = run_ours(program, [[x, y]])
    np.testing.assert_array_equal(found, x + 128.0 < (y - 3.0) * 0.5)


def test_floor_of_a_quotient_is_that_of_the_exact_one():
    """In float32, 1 / 0.1 rounds up to 10."""
    x, y = np.meshgrid(np.arange(-30, 31, dtype=np.float32), np.float32([0.1, -0.1, 0.2, 0.3, 1 / 3, 7]))
    assert_matches_litert(*one_operator("FLOOR_DIV", x, y))


SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 1, -2.5])


@pytest.mark.parametrize("type", ["int8", "uint8", "int16", "uint16", "int32"])
@pytest.mark.parametrize("source", ["float32", "float16"])
def test_cast_of_a_float_saturates(source, type):
    x = np.append(SPECIAL, [200.7, -300, 40000, -65000]).astype(source)
    assert_matches_litert(*one_operator("CAST", x, output=Spec(type)))


@pytest.mark.parametrize("type", ["int4", "int2", "uint4"])
def test_cast_to_a_packed_type_saturates(type):
    m, x = ModelBuilder(), np.arange(-20, 20, 0.625, dtype=np.float32)
    assert_matches_litert(m.build(m.op("CAST", [m.op("CAST", [m.input(x.shape)], Spec(type))])), [x])


def test_sign_keeps_a_nan():
    assert_matches_litert(*one_operator("SIGN", SPECIAL))


@pytest.mark.parametrize("operator", ["MAXIMUM", "MINIMUM", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"])
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_extremum_keeps_the_nans_of_one_operand(operator, constant):
    m, arrays = ModelBuilder(), np.meshgrid(SPECIAL, SPECIAL)
    operands = [
        m.constant(np.nan_to_num(array)) if place == constant else m.input(array.shape)
        for place, array in enumerate(arrays)
    ]
    inputs = [array for place, array in enumerate(arrays) if place != constant]
    assert_matches_litert(m.build(m.op(operator, operands)), inputs)


ROWS = np.float32(list(itertools.product(SPECIAL[:5], repeat=3)))


@pytest.mark.parametrize("operator", ["REDUCE_MAX", "REDUCE_MIN"])
def test_reduction_passes_over_nans(operator):
    assert_matches_litert(*one_operator(operator, ROWS, constants=[[1]]))
    data, _ = one_operator(operator, ROWS[0], constants=[[0]])
    assert_matches_litert(data, *([row] for row in ROWS))


@pytest.mark.parametrize("operator", ["ARG_MAX", "ARG_MIN"])
def test_index_of_an_extreme_passes_over_nans(operator):
    assert_matches_litert(*one_operator(operator, ROWS, constants=[1], output=Spec("int32"), output_type=2))


def test_top_k_puts_nans_last():
    m, rows = ModelBuilder(), ROWS[~np.isneginf(ROWS).any(axis=1)]
    outputs = m.op("TOPK_V2", [m.input(rows.shape), m.ints(2)], [Spec(), Spec("int32")])
    assert_matches_litert(m.build(*outputs), [rows])


@pytest.mark.parametrize("operator", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_pool_of_nans_and_infinities(operator):
    window = {"padding": 1, "stride_h": 1, "stride_w": 1, "filter_height": 1, "filter_width": 3}
    assert_matches_litert(*one_operator(operator, ROWS.reshape(-1, 1, 3, 1), **window))


@pytest.mark.parametrize("padding", [0, 1])
def test_average_over_a_large_int16_window_is_exact(padding):
    """The means lie just short of halves, where a 30-bit multiplier would round them up."""
    x = np.full((1, 127 * 127, 4), [32766, -32766, 5, -5], np.int16)
    x[:, : 127 * 127 // 2] += np.int16([1, -1, 1, -1])
    m, spec = ModelBuilder(), Spec("int16", (0.01, 0))
    window = {"stride_h": 64, "stride_w": 64, "filter_height": 127, "filter_width": 127}
    pooled = m.op("AVERAGE_POOL_2D", [m.input((1, 127, 127, 4), *spec[:2])], spec, padding=padding, **window)
    assert stated_steps(assert_matches_litert(m.build(pooled), [x.reshape(1, 127, 127, 4)])) == 0


def test_suppression_takes_no_more_steps_than_there_are_boxes():
    m = ModelBuilder()
    inputs = [m.input((2, 4)), m.input((2,)), m.ints(250), *[m.constant(np.float32(0.5))] * 2]
    data = m.build(*m.op("NON_MAX_SUPPRESSION_V4", inputs, [Spec("int32")] * 2))
    program = assert_matches_litert(data, [np.float32([[0, 0, 1, 1], [2, 2, 3, 3]]), np.float32([0.7, 0.9])])
    assert program.module.graph.op_names().count("argmax") == 2


def test_softmax_over_many_equal_inputs_is_near_zero():
    """LiteRT's reference kernel stops the process here, so the expectation is the real softmax."""
    m = ModelBuilder()
    data = m.build(
        m.op("SOFTMAX", [m.input((1, 2000), "int8", (0.1, 0), "x")], Spec("int8", (1 / 256, -128)), beta=1.0)
    )
    (result,) = tosaport.load(data).run({"x": np.zeros((1, 2000), np.int8)}).values()
    assert (result == -128).all()


@pytest.mark.parametrize("scale", [3.0, 40.0, 3e4])
def test_int16_softmax_of_a_masked_row_does_not_overflow(scale):
    """A mask of -1e9 gives such scales. LiteRT's kernel overflows, so the expectation is the real softmax."""
    m = ModelBuilder()
    x = m.input((1, 4), "int16", (scale, 0), "x")
    data = m.build(m.op("SOFTMAX", [x], Spec("int16", (1 / 32768, 0)), beta=1.0))
    (result,) = tosaport.load(data).run({"x": np.int16([[0, -32768, 0, -9]])}).values()
    np.testing.assert_allclose(result, [[16384, 0, 16384, 0]], atol=2)


@pytest.mark.parametrize("padding", [1, 2])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (4, 2), (3, 1)])
def test_mediapipe_transposed_convolution_matches_xnnpack(padding, kernel, stride):
    from ai_edge_litert.interpreter import Interpreter

    rng, m = np.random.default_rng(0), ModelBuilder()
    x, weight, bias = (
        rng.normal(size=shape).astype(np.float32) for shape in ((1, 4, 6, 3), (2, kernel, kernel, 3), (2,))
    )
    inputs = [m.input(x.shape, name="x"), m.constant(weight), m.constant(bias)]
    output = m.op("Convolution2DTransposeBias", inputs, custom=np.int32([padding, stride, stride]).tobytes())
    (found,) = tosaport.load(m.build(output)).run({"x": x}).values()
    m.graph.tensors[output].shape = list(found.shape)
    interpreter = Interpreter(model_content=m.build())
    interpreter.allocate_tensors()
    interpreter.set_tensor(inputs[0], x)
    interpreter.invoke()
    np.testing.assert_allclose(found, interpreter.get_tensor(output), rtol=1e-4, atol=1e-5)


def test_fully_connected_with_a_tiny_output_scale_saturates():
    """Its results lie between 2^29, past which RESCALE is undefined, and 2^31, past which the kernel is."""
    assert_matches_litert(*every_accumulator((0.0501, [0.0073], 7.8e-9)))


@pytest.mark.parametrize("limit", [0.5, 1, 2.5, 3, 5, 6, 7, 9, 10, 11, 13, 20, 100])
def test_hybrid_layer_on_a_symmetric_range_has_the_kernels_zero_point(limit):
    m, x = ModelBuilder(), np.float32([[-limit, limit, 0.3]])
    weights = m.constant(np.eye(3, dtype=np.int8), quantization=(1.0, 0))
    y = m.op("FULLY_CONNECTED", [m.input(x.shape), weights, None], asymmetric_quantize_inputs=True)
    assert_matches_litert(m.build(y), [x])


def test_int16_depthwise_convolution_with_an_int32_bias_is_refused():
    """No runtime has a kernel for it, though TensorFlow's converter can write one."""
    m, scaled = ModelBuilder(), (0.01, 0)
    x, bias = m.input((1, 2, 2, 1), "int16", scaled), m.constant([5], "int32", (1e-4, 0))
    inputs = [x, m.constant([[[[3]]]], "int8", scaled), bias]
    data = m.build(m.op("DEPTHWISE_CONV_2D", inputs, Spec("int16", scaled), stride_h=1, stride_w=1))
    with pytest.raises(tosaport.UnsupportedError, match="int64 biases"):
        tosaport.load(data)


def test_int16_zeros_with_a_scale_of_zero():
    """TensorFlow's converter writes these for the first state of an unrolled GRU."""
    m, x = ModelBuilder(), np.int16([[5, -30000, 7]])
    data, zeros = m.input(x.shape, "int16", (1e-4, 0)), m.constant(0 * x, quantization=(0.0, 0))
    weights = m.constant(np.eye(3, dtype=np.int8), quantization=(0.002, 0))
    recalled = m.op("FULLY_CONNECTED", [zeros, weights, None], Spec("int16", (3.6e-43, 0)))
    gated = m.op("MUL", [data, zeros], Spec("int16", (1.5e-5, 0)))
    total = m.op("ADD", [data, recalled], Spec("int16", (1e-4, 0)))
    assert_matches_litert(m.build(gated, total), [x])
