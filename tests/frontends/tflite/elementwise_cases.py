"""Cases for elementwise operators and reductions."""

import numpy as np

from tests.frontends.tflite.cases import FLOAT, INTEGER, NUMERIC, QUANTIZED, SIGNED, case
from tests.support.tflite_models import Spec

BITS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


def all_values(d, spec, low=None, high=None):
    """An input with every value of an 8- or 16-bit type, or some of any other."""
    if d.type not in QUANTIZED:
        return d.data(d.shape(), spec, low, high)
    first = spec.quantization[1] if low is not None else np.iinfo(d.type).min
    return d.given(np.arange(first, np.iinfo(d.type).max + 1).astype(d.type), spec)


@case("RELU", "RELU6", types=(*FLOAT, *QUANTIZED))
@case("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", types=(*FLOAT, "int8", "uint8"))
@case("ELU", types=(*FLOAT, "int8"))
@case("ABS", types=(*FLOAT, *SIGNED, "int32"))
@case("SIN", "COS", "FLOOR", "CEIL", "SQUARE", types=FLOAT)
@case("NEG", types=(*FLOAT, *SIGNED, *INTEGER))
@case("SIGN", types=(*FLOAT, "int32"))
@case("LOGICAL_NOT", types=["bool"])
def unary(d):
    x = all_values(d, d.spec(0.01, 0.2))
    return d.apply([x], d.choice(d.like(x), d.spec(0.01, 0.1), d.spec(0.01, 0.1)))


@case("ROUND", types=FLOAT)
def round_halves(d):
    return d.apply([d.given(d.values((40,), "int8").astype(np.float32) / 4)], Spec())


@case("EXP", types=(*FLOAT, *SIGNED))
def exp(d):
    return d.apply([all_values(d, d.spec(0.004, 0.04))], d.spec())


@case("LOG", "SQRT", "RSQRT", types=(*FLOAT, *SIGNED))
def of_positive(d):
    is_total = d.operator == "LOG" and d.type != "float32"
    return d.apply([all_values(d, d.spec(), None if is_total else 0.01)], d.spec(0.01, 0.05))


@case("LEAKY_RELU", types=(*FLOAT, *QUANTIZED))
def leaky_relu(d):
    return d.apply(
        [all_values(d, d.spec())], d.spec(), alpha=d.choice(0.2, 0.01, 1.7, 0.5, 0.3 if d.micro else -0.3)
    )


@case("GELU", types=(*FLOAT, *QUANTIZED))
def gelu(d):
    return d.apply([all_values(d, d.spec())], d.spec(), approximate=d.flag())


@case("LOGISTIC", "TANH", types=(*FLOAT, *QUANTIZED))
def sigmoid(d):
    outputs = {
        "LOGISTIC": {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)},
        "TANH": {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)},
    }
    return d.apply([all_values(d, d.spec(0.004, 0.5))], Spec(d.type, outputs[d.operator].get(d.type)))


@case("PRELU", types=(*FLOAT, *QUANTIZED))
def prelu(d):
    shape, type = d.shape(d.number(2, 4), 9), "int8" if d.type == "int16" else d.type
    slopes = d.values(d.choice(shape[-1:], shape[1:], (1,)), type)
    return d.apply(
        [d.data(shape), d.constant(slopes, quantization=d.quantization(0.002, 0.01, type))], d.spec()
    )


def operands(d, first=None, second=None, low=None, high=None):
    """Two inputs. Quantized ones often give 65,536 pairs, which for 8 bits is all there are."""
    first, second = first or d.spec(), second or d.spec()
    if d.type in QUANTIZED and low is None and d.flag():
        values = d.values((256,)) if d.type == "int16" else np.arange(256).astype(d.type)
        return [d.given(values.reshape(-1, 1), first), d.given(values.reshape(1, -1), second)]
    left, right = d.broadcastable()
    return [d.data(left, first), d.either(d.values(right, None, low, high), second)]


@case("ADD", types=(*NUMERIC, "float16"))
@case("SUB", types=NUMERIC)
def add(d):
    return d.apply(
        operands(d), d.spec(0.02, 0.4), fused_activation_function=d.activation(), pot_scale_int16=False
    )


@case("ADD", "SUB", types=["int16"], variant="powers of two")
def add_by_shifting(d):
    scale, shape = 2.0 ** d.number(-14, -8), d.shape(3, 9)
    specs = [Spec("int16", (scale / 2**bits, 0)) for bits in d.rng.permutation([0, d.number(0, 5)])]
    return d.apply(
        [d.data(shape, spec) for spec in specs],
        Spec("int16", (scale, 0)),
        fused_activation_function=d.activation(),
    )


@case("ADD", "MUL", types=["int16"], variant="no scale")
def plain_int16(d):
    return d.apply(
        operands(d, Spec("int16"), Spec("int16")), Spec("int16"), fused_activation_function=d.activation()
    )


@case("MUL", types=(*NUMERIC, "complex64", "uint32"))
def multiply(d):
    activation = 0 if d.type in ("complex64", "uint32") else d.activation()
    return d.apply(operands(d), d.spec(0.02, 2), fused_activation_function=activation)


@case("MUL", types=["int16"], variant="to int8")
def multiply_to_int8(d):
    inputs = [d.data((30, 30), Spec("int16", (2.0**-15, 0))) for _ in range(2)]
    return d.apply(inputs, Spec("int8", (1 / 128, d.number(-9, 9))), fused_activation_function=d.activation())


def divisors(d, shape, zero=0):
    values = d.values(shape)
    return np.where(values == zero, np.asarray(zero + (1 if zero < 100 else -1), d.type), values)


@case("DIV", types=(*FLOAT, "int32"))
def divide(d):
    left, right = d.broadcastable()
    return d.apply(
        [d.data(left), d.either(divisors(d, right))], d.spec(), fused_activation_function=d.activation()
    )


@case("DIV", types=QUANTIZED, variant="quantized")
def divide_quantized(d):
    first, second, limits = d.spec(), d.spec(), np.iinfo(d.type)
    span, dividends = limits.max - limits.min, d.values((200, 1))
    scale = (
        first.quantization[0]
        / second.quantization[0]
        / d.choice(d.rng.uniform(0.01, 16), d.rng.uniform(16, span))
    )
    inputs = [d.given(dividends, first), d.either(divisors(d, (200,), second.quantization[1]), second)]
    return d.apply(
        inputs, Spec(d.type, (scale, d.quantization()[1])), fused_activation_function=d.activation()
    )


@case("SUB", types=QUANTIZED, variant="dead")
def dead_difference(d):
    """As in TensorFlow's IsFinite. The kernel's loop is vectorized, and its scalar tail shifts otherwise."""
    spec = d.spec(0.01, 0.2)
    x, y = d.data((64,), spec), d.data((64,), spec)
    return d.apply([x, d.choice(x, y)], d.spec(4e-9, 1e-8), pot_scale_int16=False)


@case("MUL", types=QUANTIZED, variant="dead")
def dead_product(d):
    """As for an attention mask that was all zeros when it was calibrated."""
    return d.apply(operands(d), d.spec(4e-9, 1e-8))


@case("FLOOR_DIV", types=(*FLOAT, *SIGNED, "int32"))
@case("FLOOR_MOD", types=(*FLOAT, *SIGNED, *INTEGER))
def floor_division(d):
    (left, right), spec = d.broadcastable(), Spec(d.type)
    return d.apply([d.data(left, spec, -127, 127), d.either(divisors(d, right))], spec)


@case("SQUARED_DIFFERENCE", types=(*FLOAT, "int8", "int32"))
def squared_difference(d):
    return d.apply(operands(d), d.spec(0.2, 2))


@case("MAXIMUM", "MINIMUM", types=NUMERIC)
@case("ATAN2", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", types=FLOAT)
@case("LOGICAL_AND", "LOGICAL_OR", types=["bool"])
def binary(d):
    spec, shape = d.spec(), d.shape()
    if d.operator.startswith(("STABLEHLO", "ATAN2")):
        return d.apply([d.data(shape), d.data(shape)], spec)
    return d.apply(operands(d, spec, spec), spec)


@case("BITWISE_XOR", "RIGHT_SHIFT", types=BITS)
def bits(d):
    spec, limits = Spec(d.type), (0, 34) if d.operator == "RIGHT_SHIFT" else (None, None)
    return d.apply(operands(d, spec, spec, *limits), spec)


@case("POW", types=(*FLOAT, "int32"))
def power(d):
    left, right = d.broadcastable()
    if d.type == "int32" or d.flag():
        return d.apply(
            [d.data(left, None, -5, 5), d.either(d.values(right, "int32", 1, 5).astype(d.type))], d.spec()
        )
    return d.apply([d.data(left, None, 0.1, 4), d.either(d.values(right))], Spec())


@case("ADD_N", types=(*FLOAT, "int32"))
def add_n(d):
    shape, spec = d.shape(), d.spec(0.01, 0.05)
    return d.apply([d.data(shape, spec) for _ in range(d.number(2, 5))], d.spec(0.05, 0.2))


@case(
    "EQUAL",
    "NOT_EQUAL",
    "LESS",
    "LESS_EQUAL",
    "GREATER",
    "GREATER_EQUAL",
    types=(*FLOAT, "int8", "uint8", *INTEGER),
)
@case("EQUAL", "NOT_EQUAL", "LESS", "GREATER_EQUAL", types=["int16"], variant="16")
def compare(d):
    spec = d.spec(0.002, 0.4)
    return d.apply(operands(d, spec, d.choice(spec, d.spec(0.002, 0.4))), Spec("bool"))


@case("LESS", "GREATER_EQUAL", "EQUAL", types=["int8", "uint8"], variant="coarse")
def compare_coarse(d):
    return d.apply(operands(d, d.spec(1.5, 300), d.choice(d.spec(1.5, 300), d.spec())), Spec("bool"))


@case("QUANTIZE", types=(*FLOAT, "float16", *QUANTIZED, "int32"))
def quantize(d):
    targets = {"int16": ("int8", "int16", "int32"), "int32": SIGNED}.get(d.type, QUANTIZED)
    target = d.choice(*(type for type in targets if not (d.micro and type == "uint8")))
    output = Spec("int32", (d.scale(1e-6, 1e-3, "int32"), 0)) if target == "int32" else d.spec(type=target)
    if d.type == "float32":
        near_ties = (d.values((500,), "int16", -300, 300) / 2 * output.quantization[0]).astype(np.float32)
        return d.apply([d.given(np.append(near_ties, d.values((200,))))], output)
    if d.type == "int32":
        return d.apply([d.data((500,), Spec("int32", (d.scale(1e-6, 1e-4), 0)), -(1 << 20), 1 << 20)], output)
    return d.apply([all_values(d, d.spec())], output)


@case("QUANTIZE", "DEQUANTIZE", types=["int8", "uint8"], variant="per channel")
def per_channel(d):
    shape = (*d.shape(d.number(0, 2)), d.number(2, 5), *d.shape(d.number(0, 1)))
    axis = shape.index(max(shape))
    spec = Spec(d.type, (*zip(*(d.quantization() for _ in range(shape[axis])), strict=True), axis), shape)
    return (
        d.apply([d.data(shape, Spec())], spec)
        if d.operator == "QUANTIZE"
        else d.apply([d.data(shape, spec)], Spec())
    )


@case("DEQUANTIZE", types=(*QUANTIZED, "float16"))
def dequantize(d):
    return d.apply([all_values(d, d.spec())], Spec())


@case("DEQUANTIZE", types=["int4", "int2", "uint4"], variant="packed")
def dequantize_packed(d):
    shape, (low, high) = d.shape(), {"int4": (-8, 7), "int2": (-2, 1), "uint4": (0, 15)}[d.type]
    weights = d.apply([d.constant(d.values(shape, "int8", low, high), d.type, (d.scale(), 0))], Spec())
    return d.op("ADD", [d.data(shape, Spec()), weights])


@case("FAKE_QUANT", types=FLOAT)
def fake_quant(d):
    return d.apply(
        [d.data((300,))], Spec(), min=d.scale(0.1, 4) - 3, max=1.2 + d.scale(0.1, 2), num_bits=d.number(2, 16)
    )


@case("CAST", types=(*NUMERIC, "uint16", "bool", "complex64", "float16", "float64"))
def cast(d):
    is_float = np.dtype(d.type).kind in "fc"
    target = d.choice(
        *NUMERIC, "uint16", "bool", "complex64", *(["float16"] if d.type != "complex64" else [])
    )
    if d.type == "complex64":
        target = d.choice("float32", "int32", "complex64")
    low = 0 if target.startswith("u") else -100
    return d.apply([d.data(d.shape(), Spec(d.type), *((low, 100) if is_float else ()))], Spec(target))


@case("BITCAST", types=BITS)
def bitcast(d):
    target = d.choice(*BITS)
    ratio = np.dtype(target).itemsize // np.dtype(d.type).itemsize
    shape = (*d.shape(2), *([ratio] if ratio > 1 else []))
    return d.apply([d.data(shape, Spec(d.type), np.iinfo(d.type).min, np.iinfo(d.type).max)], Spec(target))


@case("REAL", "IMAG", "COMPLEX_ABS", types=["complex64"])
def complex_part(d):
    return d.apply([d.data(d.shape())], Spec())


@case("BUCKETIZE", types=(*FLOAT, *INTEGER))
def bucketize(d):
    boundaries = sorted(d.values((d.number(1, 6),), "int8", -4, 4).tolist())
    return d.apply([d.data(d.shape(), None, -5, 5)], Spec("int32"), boundaries=boundaries)


def reduction(d, x, rank, output):
    axes = [d.axis(rank) for _ in range(d.number(1, rank))]
    return d.apply([x, d.ints(axes)], output, keep_dims=d.flag())


@case("MEAN", "SUM", types=NUMERIC)
def mean_or_sum(d):
    shape = d.shape(largest=9)
    x = d.data(shape)
    return reduction(d, x, len(shape), d.choice(d.like(x), d.spec(0.004, 0.2 if d.operator == "MEAN" else 4)))


@case("REDUCE_MAX", "REDUCE_MIN", types=(*NUMERIC, "bool"))
@case("REDUCE_ANY", "REDUCE_ALL", types=["bool"])
def reduce_extreme(d):
    shape = d.shape()
    x = d.data(shape)
    return reduction(d, x, len(shape), d.like(x))


@case("REDUCE_PROD", types=(*FLOAT, *SIGNED, *INTEGER))
def reduce_product(d):
    shape = d.shape(d.number(1, 3), 2)
    x = d.data(shape, d.spec(0.004, 0.01), *((-3, 3) if d.type in INTEGER else ()))
    return reduction(d, x, len(shape), d.spec(0.01, 0.05))


@case("ARG_MAX", "ARG_MIN", types=(*FLOAT, "int8", "uint8", "int32", "bool"))
def arg_extreme(d):
    shape, (name, code) = d.shape(), d.choice(("int32", 2), ("int32", 2) if d.micro else ("int64", 4))
    x = d.data(shape, None, 0, 3)
    return d.apply([x, d.ints([d.axis(len(shape))])], Spec(name), output_type=code)


@case("CUMSUM", types=(*FLOAT, *INTEGER))
def cumsum(d):
    shape = d.shape(largest=7)
    return d.apply(
        [d.data(shape), d.ints(d.axis(len(shape)))], d.spec(), exclusive=d.flag(), reverse=d.flag()
    )


@case("TOPK_V2", types=NUMERIC)
def top_k(d):
    shape = d.shape(largest=9)
    x = d.data(shape, None, 0, 9)
    return d.apply([x, d.ints(d.number(1, shape[-1]))], [d.like(x), Spec("int32")])
