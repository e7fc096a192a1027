"""Cases for the layers with weights or windows."""

import numpy as np

from tests.frontends.tflite.cases import FLOAT, QUANTIZED, SIGNED, case
from tests.support.tflite_models import Spec

WEIGHTED = (*FLOAT, *QUANTIZED)
INT32, INT64 = 2, 4


def weights(d, shape, axis=0, *, hybrid=False, per_channel=None, packed=False):
    """A constant that suits the case's type, and its scales."""
    if d.type == "float32" and not hybrid:
        return d.constant(d.values(shape, low=-1, high=1)), None
    if d.type == "uint8":
        scale = d.scale(0.002, 0.02)
        return d.constant(d.values(shape), quantization=(scale, d.number(90, 160))), scale
    count = shape[axis] if (d.flag() if per_channel is None else per_channel) else 1
    scales = np.array([d.scale(0.002, 0.02, "int8") for _ in range(count)])
    if packed:
        return d.constant(
            d.values(shape, "int8", d.choice(-7, -8), 7), "int4", (16 * scales, 0, axis)
        ), 16 * scales
    return d.constant(d.values(shape, "int8", -127, 127), quantization=(scales, 0, axis)), scales


def bias_for(d, x, scales, count, wide=True):
    if d.type == "float32":
        return d.constant(d.values((count,)))
    type, size = ("int64" if wide else "int32", 1 << 19) if d.type == "int16" else ("int32", 3000)
    return d.constant(
        d.values((count,), type, -size, size), quantization=(d.like(x).quantization[0] * scales, 0)
    )


def layer_output(d, x, depth):
    """Scaled so that some results saturate and most do not."""
    if d.type == "float32":
        return Spec()
    scale = d.like(x).quantization[0] * np.sqrt(depth) * (256 if d.type == "int16" else 1)
    return d.spec(0.3 * scale, 2 * scale)


def window_options(d, axes="hw", dilated=True):
    options = {f"stride_{axis}": d.number(1, 3) for axis in axes} | {"padding": d.number(0, 1)}
    if dilated:
        options |= {f"dilation_{axis}_factor": d.choice(1, 1, 2) for axis in axes}
    return options | {"fused_activation_function": d.activation()}


def image(d, channels, rank=2):
    return d.data((d.number(1, 2), *(d.number(5, 16 - 3 * rank) for _ in range(rank)), channels))


def wide_bias(d):
    """Whether a 16-bit layer's bias is int64, and the option that says so."""
    wide = d.type != "int16" or (d.micro and d.operator == "TRANSPOSE_CONV") or d.flag()
    return wide, {} if wide else {"quantized_bias_type": INT32}


@case("CONV_2D", types=WEIGHTED)
def conv_2d(d, hybrid=False, packed=False):
    groups = d.choice(1, 1, 1, 2, 3)
    shape = (groups * d.number(1, 5), d.number(1, 3), d.number(1, 3), d.number(1, 5))
    x, per_channel = image(d, groups * shape[3]), (hybrid and groups > 1) or None
    weight, scales = weights(d, shape, hybrid=hybrid, per_channel=per_channel, packed=packed)
    wide, options = wide_bias(d)
    bias = [] if d.micro and d.flag() else [bias_for(d, x, scales, shape[0], wide)]
    inputs = [x, weight, *bias]
    return d.apply(inputs, layer_output(d, x, np.prod(shape[1:])), **window_options(d), **options)


@case("DEPTHWISE_CONV_2D", types=WEIGHTED)
def depthwise_conv_2d(d, hybrid=False, packed=False):
    channels, multiplier = d.number(1, 5), d.number(1, 3)
    shape = (1, d.number(1, 3), d.number(1, 3), channels * multiplier)
    x = image(d, channels)
    weight, scales = weights(d, shape, 3, hybrid=hybrid, per_channel=hybrid or None, packed=packed)
    inputs = [x, weight, bias_for(d, x, scales, shape[3])]
    return d.apply(
        inputs, layer_output(d, x, shape[1] * shape[2]), depth_multiplier=multiplier, **window_options(d)
    )


def transposed_size(d, size, taps, step, padding, gap=1):
    """One of the sizes that a convolution turns into `size`."""
    least = (size - 1) * step + (1 if padding == 0 else (taps - 1) * gap + 1)
    return least + d.number(0, step - 1)


@case("TRANSPOSE_CONV", types=WEIGHTED)
def transpose_conv(d, hybrid=False):
    shape, size = (d.number(1, 4), d.number(1, 4), d.number(1, 4), d.number(1, 4)), d.shape(2)
    batch, options = d.number(1, 2), window_options(d, dilated=False)
    x = d.data((batch, *size, shape[3]))
    weight, scales = weights(d, shape, hybrid=hybrid, per_channel=hybrid or None)
    geometry = zip(size, shape[1:3], (options["stride_h"], options["stride_w"]), strict=True)
    output_shape = [batch, *(transposed_size(d, *axis, options["padding"]) for axis in geometry), shape[0]]
    wide, bias_option = wide_bias(d)
    bias = [bias_for(d, x, scales, shape[0], wide)] if d.flag() or hybrid else []
    output = layer_output(d, x, 2 * shape[3])
    return d.apply([d.ints(output_shape), weight, x, *bias], output, **options, **bias_option)


@case("CONV_3D", types=FLOAT)
def conv_3d(d):
    shape = (*d.shape(3, 3), *d.shape(2))
    inputs = [image(d, shape[3], 3), weights(d, shape)[0], bias_for(d, None, None, shape[4])]
    return d.apply(inputs, Spec(), **window_options(d, "dhw"))


@case("CONV_3D_TRANSPOSE", types=FLOAT)
def conv_3d_transpose(d):
    shape, size, options = (*d.shape(3, 3), *d.shape(2)), d.shape(3, 3), window_options(d, "dhw")
    sizes = [
        transposed_size(
            d, count, taps, options[f"stride_{a}"], options["padding"], options[f"dilation_{a}_factor"]
        )
        for a, count, taps in zip("dhw", size, shape, strict=False)
    ]
    inputs = [d.ints([1, *sizes, shape[3]]), weights(d, shape)[0], d.data((1, *size, shape[4]))]
    return d.apply([*inputs, bias_for(d, None, None, shape[3])], Spec(), **options)


@case("FULLY_CONNECTED", types=WEIGHTED)
def fully_connected(d, hybrid=False, packed=False, depths=(1, 40)):
    shape = (d.number(1, 12), d.number(*depths))
    x = d.data((*d.shape(d.number(1, 2), 12), shape[1]))
    (weight, scales), (wide, options) = weights(d, shape, hybrid=hybrid, packed=packed), wide_bias(d)
    return d.apply(
        [x, weight, bias_for(d, x, scales, shape[0], wide) if d.number(0, 3) else None],
        layer_output(d, x, shape[1]),
        fused_activation_function=d.activation(),
        keep_num_dims=d.flag(),
        asymmetric_quantize_inputs=hybrid and d.flag(),
        **options,
    )


case("FULLY_CONNECTED", types=["int16"], variant="deep")(lambda d: fully_connected(d, depths=(600, 3000)))
for _name, _layer in {
    "CONV_2D": conv_2d,
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "FULLY_CONNECTED": fully_connected,
}.items():
    case(_name, types=FLOAT, variant="hybrid")(lambda d, layer=_layer: layer(d, hybrid=True))
    _packed_types = ["int8"] if _name == "DEPTHWISE_CONV_2D" else SIGNED
    case(_name, types=_packed_types, variant="int4")(lambda d, layer=_layer: layer(d, packed=True))
case("TRANSPOSE_CONV", types=FLOAT, variant="hybrid")(lambda d: transpose_conv(d, hybrid=True))


case("FULLY_CONNECTED", types=FLOAT, variant="hybrid int4")(
    lambda d: fully_connected(d, hybrid=True, packed=True)
)


@case("FULLY_CONNECTED", "CONV_2D", types=WEIGHTED, variant="run-time weights")
def with_run_time_weights(d):
    units, depth, middle = d.number(1, 9), d.number(1, 9), (1, 1) * (d.operator == "CONV_2D")
    type, scale = "int8" if d.type == "int16" else d.type, d.scale(0.002, 0.02, "int8")
    has_zero_point = d.type == "uint8" or (d.type == "int8" and not middle)
    quantization = (
        None if type == "float32" else (scale, d.quantization(type=type)[1] if has_zero_point else 0)
    )
    x, weight = d.data((30, *middle, depth)), d.data((units, *middle, depth), Spec(type, quantization))
    options = {"stride_h": 1, "stride_w": 1} if middle else {}
    return d.apply([x, weight, bias_for(d, x, scale, units)], layer_output(d, x, depth), **options)


@case("FULLY_CONNECTED", types=["int16"], variant="int16 weights")
def fully_connected_with_int16_weights(d):
    (units, depth), size = d.shape(2, 30), 1 << d.choice(20, 33)
    scales = np.array([d.scale(0.002, 0.02) for _ in range(d.choice(1, units))])
    x, weight = d.data((20, depth)), d.constant(d.values((units, depth)), quantization=(scales, 0))
    bias = d.constant(
        d.values((units,), "int64", -size, size), quantization=(d.like(x).quantization[0] * scales, 0)
    )
    return d.apply(
        [x, weight, d.choice(bias, bias, None)], layer_output(d, x, 9 * depth), quantized_bias_type=INT64
    )


@case("CONV_2D", types=["int8", "uint8"], variant="dead")
def dead_convolution(d):
    """A layer that gave only zeros when it was calibrated has an output scale of about 1e-8."""
    x, (weight, scales) = image(d, 9), weights(d, (6, 3, 3, 9))
    return d.apply([x, weight, bias_for(d, x, scales, 6)], d.spec(4e-9, 1e-7), **window_options(d))


@case("FULLY_CONNECTED", types=["uint8"], variant="to int16")
def fully_connected_to_int16(d):
    x, (weight, scale) = d.data((50, 20)), weights(d, (7, 20))
    return d.apply([x, weight, bias_for(d, x, scale, 7)], d.spec(0.05, 0.5, "int16"))


@case("FULLY_CONNECTED", "CONV_2D", types=FLOAT, variant="int8 marked as uint8")
def early_hybrid(d):
    middle, options = ((1, 1), {"stride_h": 1, "stride_w": 1}) if d.operator == "CONV_2D" else ((), {})
    stored = d.values((6, *middle, 9), "int8", -127, 127).view(np.uint8)
    weight = d.constant(stored, quantization=(d.scale(), 0))
    return d.apply([d.data((4, *middle, 9)), weight, d.constant(d.values((6,)))], Spec(), **options)


@case("CONV_2D", types=FLOAT, variant="hybrid groups with equal scales")
def grouped_hybrid(d):
    weight = d.constant(d.values((6, 2, 2, 3), "int8", -127, 127), quantization=([d.scale()] * 6, 0))
    return d.apply([image(d, 6), weight, d.constant(d.values((6,)))], Spec(), **window_options(d))


@case("BATCH_MATMUL", types=SIGNED, variant="mixed")
def mixed_batch_matmul(d):
    x, y = d.data((2, 9, 7)), weights(d, (7, 5), per_channel=False)[0]
    return d.apply([x, y], Spec("int32", (d.scale(), 0)) if d.type == "int8" else layer_output(d, x, 7))


@case("BATCH_MATMUL", types=(*FLOAT, *SIGNED))
def batch_matmul(d, hybrid=False):
    (rows, depth, columns), adj_x, adj_y = d.shape(3, 12), d.flag(), d.flag()
    left, right = (
        shape[:2]
        for shape in d.choice(((), ()), (d.shape(2), ()), *[(d.shape(2),) * 2] * 2, ((1, 3), (2, 1)))
    )
    left, right = (left[-1:], right[-1:]) if hybrid else (left, right)
    x = d.data((*left, *((depth, rows) if adj_x else (rows, depth))))
    shape = (*right, *((columns, depth) if adj_y else (depth, columns)))
    y = weights(d, shape, hybrid=True, per_channel=False)[0] if hybrid else d.data(shape, d.spec(0.002, 0.02))
    options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": hybrid and d.flag()}
    return d.apply([x, y], layer_output(d, x, depth), **options)


case("BATCH_MATMUL", types=FLOAT, variant="hybrid")(lambda d: batch_matmul(d, hybrid=True))


@case("AVERAGE_POOL_2D", "MAX_POOL_2D", types=WEIGHTED)
@case("L2_POOL_2D", types=FLOAT)
def pool(d):
    x = image(d, d.number(1, 5))
    options = window_options(d, dilated=False)
    largest = 12 if options["padding"] == 0 else 5
    return d.apply(
        [x], d.like(x), filter_height=d.number(1, largest), filter_width=d.number(1, largest), **options
    )


@case("RESIZE_BILINEAR", types=WEIGHTED)
@case("RESIZE_NEAREST_NEIGHBOR", types=(*WEIGHTED, "int32"))
def resize(d):
    size = d.shape(2, 12)
    x = d.data((d.number(1, 2), *size, d.number(1, 3)))
    wanted = [d.choice(d.number(1, 40), 2 * side, 4 * side - 3) for side in size]
    align_corners, half_pixel = d.choice((False, False), (True, False), (False, True))
    return d.apply([x, d.ints(wanted)], d.like(x), align_corners=align_corners, half_pixel_centers=half_pixel)


@case("SOFTMAX", types=WEIGHTED)
def softmax(d):
    x = d.data((*d.shape(d.number(0, 2)), d.number(1, 300)), d.spec(0.01, 1))
    outputs = {"float32": None, "int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
    output = (
        Spec("int16", (1 / 65536, -32768)) if d.type == "int8" and d.flag() else Spec(d.type, outputs[d.type])
    )
    return d.apply([x], output, beta=d.choice(1.0, 1.0, 0.37, 2.5))


@case("LOG_SOFTMAX", types=(*FLOAT, "int8", "uint8"))
def log_softmax(d):
    x = d.data((*d.shape(d.number(1, 2)), d.number(1, 100)), d.spec(0.01, 1))
    return d.apply(
        [x], Spec(d.type, {"float32": None, "int8": (1 / 16, 127), "uint8": (1 / 16, 255)}[d.type])
    )


@case("L2_NORMALIZATION", types=(*FLOAT, "int8", "uint8"))
def l2_normalization(d):
    x = d.data((*d.shape(d.number(1, 2), 9), d.number(1, 30)))
    return d.apply(
        [x], Spec(d.type, {"float32": None, "int8": (1 / 128, 0), "uint8": (1 / 128, 128)}[d.type])
    )


@case("LOCAL_RESPONSE_NORMALIZATION", types=FLOAT)
def local_response_normalization(d):
    options = {
        "radius": d.number(1, 6),
        "bias": d.scale(0.5, 2),
        "alpha": d.scale(0.01, 1),
        "beta": d.choice(0.5, 0.75, 1.0),
    }
    return d.apply([d.data(d.shape(4))], Spec(), **options)


@case("RFFT2D", types=FLOAT)
def rfft2d(d):
    x = d.data((*d.shape(d.number(0, 2), 3), *d.shape(2, 20)))
    return d.apply([x, d.ints([1 << d.number(0, 3), 2 << d.number(0, 4)])], Spec("complex64"))
