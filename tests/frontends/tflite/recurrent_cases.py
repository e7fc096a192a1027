"""Cases for the layers with state."""

from tests.frontends.tflite.cases import FLOAT, case
from tests.frontends.tflite.layer_cases import bias_for, weights
from tests.support.tflite_models import Spec


@case("SVDF", types=(*FLOAT, "int8"))
def svdf(d, hybrid=False):
    d.calls, (batch, rank, units), depth, memory = 8, d.shape(3, 3), d.number(1, 16), d.number(1, 6)
    filters, x = rank * units, d.data((batch, depth), d.spec(0.01, 0.03))
    features = weights(d, (filters, depth), hybrid=hybrid, per_channel=False)[0]
    if d.type == "float32":
        time = weights(d, (filters, memory), hybrid=hybrid, per_channel=False)[0]
        state = d.variable((batch, filters * memory))
        output, bias = Spec(), d.constant(d.values((units,)))
    else:
        time = d.constant(
            d.values((filters, memory), "int16", -9000, 9000), quantization=(d.scale(0.01, 0.03, "int16"), 0)
        )
        state = d.variable((batch, filters * memory), "int16", (d.scale(0.05, 0.2, "int16"), 0))
        output, bias = d.spec(0.05, 0.2), d.constant(d.values((units,), "int32", -(1 << 24), 1 << 24))
    activation = d.activation() if d.type == "float32" else 1
    options = {
        "rank": rank,
        "fused_activation_function": activation,
        "asymmetric_quantize_inputs": hybrid and d.flag(),
    }
    return d.apply([x, features, time, bias, state], output, **options)


case("SVDF", types=FLOAT, variant="hybrid")(lambda d: svdf(d, hybrid=True))


def sequence(d, batch, depth, spec=None, any_order=True):
    """The input of a recurrent layer, and the option that gives its order."""
    d.calls = 3
    if "SEQUENCE" not in d.operator:
        return d.data((batch, depth), spec), {}
    steps, time_major = d.number(1, 4), any_order and d.flag()
    return d.data((steps, batch, depth) if time_major else (batch, steps, depth), spec), {
        "time_major": time_major
    }


def directions(d, options, batch):
    """LiteRT leaves part of an LSTM's merged output unset where several sequences come batch-major."""
    if not d.operator.startswith("BIDIRECTIONAL"):
        return 1, Spec()
    options["merge_outputs"] = d.flag() and (options["time_major"] or batch == 1 or "RNN" in d.operator)
    return 2, [Spec()] * (1 if options["merge_outputs"] else 2)


RNNS = ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")


@case(*RNNS, types=FLOAT)
def rnn(d, hybrid=False):
    batch, depth, units = d.shape(3)
    x, options = sequence(d, batch, depth, any_order=not (hybrid and d.operator == RNNS[2]))
    (count, outputs), inputs = directions(d, options, batch), [x]

    def matrix(columns):
        if not hybrid:
            return weights(d, (units, columns))[0]
        # Small, since where tanh saturates at both ends, its last bit decides the state's zero point.
        stored = d.values((units, columns), "int8", -127, 127)
        return d.constant(stored, quantization=(d.scale(0.0005, 0.002, "int8"), 0))

    for _ in range(count):
        inputs += [matrix(depth), matrix(units), d.constant(d.values((units,))), d.variable((batch, units))]
    options |= {
        "fused_activation_function": d.choice(2, 3, 4),
        "asymmetric_quantize_inputs": hybrid and d.flag(),
    }
    if count == 2:
        may_differ = not (hybrid or options["time_major"])
        second, width = auxiliary_input(d, x, may_differ)
        inputs += [second, *(width and matrix(width) for _ in range(2))]
    return d.apply(inputs, outputs, **options)


def auxiliary_input(d, x, may_differ=True):
    """None or a second sequence, and its width if it is to have weights of its own."""
    *leading, depth = d.graph.tensors[x].shape
    width = d.number(1, 5) if may_differ else depth
    match d.number(0, 2):
        case 0:
            return None, None
        case 1:
            return d.data((*leading, depth)), None
    return d.data((*leading, width)), width


def lstm_weights(d, depth, cells, outputs, hybrid=False, diagonal=False):
    """The 17 inputs with one direction's weights. `outputs` is None for no projection."""
    plain = d.micro
    has_input_gate = plain or d.flag()
    has_peepholes = not plain and d.flag() and (d.type == "float32" or outputs in (None, cells))

    def matrix(*shape):
        return weights(d, shape, hybrid=hybrid, per_channel=False)[0]

    def recurrent():
        return d.constant(d.values((cells,), low=-1, high=1)) if diagonal else matrix(cells, outputs or cells)

    def peephole():
        if d.type == "float32":
            return matrix(cells)
        return d.constant(d.values((cells,), "int16"), quantization=(d.scale(0.002, 0.01, "int16"), 0))

    def bias(size):
        if d.type == "float32":
            return d.constant(d.values((size,), low=-1, high=1))
        return d.constant(d.values((size,), "int64" if d.type == "int16" else "int32", -5000, 5000))

    def each_gate(make, count=4):
        return [make() if gate or has_input_gate else None for gate in range(count)]

    return [
        *each_gate(lambda: matrix(cells, depth)),
        *each_gate(recurrent),
        *(each_gate(peephole, 3) if has_peepholes else [None] * 3),
        *each_gate(lambda: bias(cells)),
        outputs and matrix(outputs, cells),
        bias(outputs) if outputs and d.flag() else None,
    ]


@case(*LSTMS, types=FLOAT)
def lstm(d, hybrid=False, diagonal=False):
    batch, depth, cells = d.shape(3)
    projected = None if d.micro or diagonal else d.choice(None, d.number(1, 4))
    x, options = sequence(d, batch, depth)
    count, outputs = directions(d, options, batch)
    inputs = [x]
    for _ in range(count):
        inputs += lstm_weights(d, depth, cells, projected, hybrid, diagonal)
    inputs += [d.variable((batch, size)) for size in (projected or cells, cells) * count]
    is_normalized = count == 1 and cells > 2 and not d.micro and d.flag()
    scales = [
        d.constant(d.values((cells,), low=0.5, high=1)) if is_normalized and w else None for w in inputs[1:5]
    ]
    options |= {
        "cell_clip": d.choice(0, 0.7),
        "proj_clip": d.choice(0, 0.3),
        "asymmetric_quantize_inputs": hybrid and d.flag(),
    }
    if diagonal:
        options["diagonal_recurrent_tensors"] = True
    activation = 4 if d.micro else d.choice(4, 4, 3)
    if count == 1:
        inputs += scales
    else:
        second, width = auxiliary_input(d, x)
        shape, gates = (cells, width), [*inputs[1:5], *inputs[18:22]]
        inputs += [
            second,
            *(width and w and weights(d, shape, hybrid=hybrid, per_channel=False)[0] for w in gates),
        ]
    return d.apply(inputs, outputs, fused_activation_function=activation, **options)


@case("LSTM", types=(*FLOAT, "uint8"), variant="basic")
def basic_lstm(d):
    (batch, depth, cells), d.calls = d.shape(3, 12), 5
    data, cell, sums = Spec(), Spec(), Spec()
    if d.type == "uint8":
        data, cell, sums = (
            Spec("uint8", (1 / 128, 128)),
            Spec("int16", (2**-11, 0)),
            Spec("int16", (2**-12, 0)),
        )
    x, (weight, scale) = d.data((batch, depth), data), weights(d, (4 * cells, depth + cells))
    hidden, memory = (d.variable((batch, cells), *spec[:2]) for spec in (data, cell))
    inputs = [x, hidden, weight, bias_for(d, x, scale, 4 * cells), memory]
    return d.apply(inputs, [data, cell, data, sums], kernel_type=1, fused_activation_function=4)


case(*RNNS, types=FLOAT, variant="hybrid")(lambda d: rnn(d, hybrid=True))
case(*LSTMS, types=FLOAT, variant="hybrid")(lambda d: lstm(d, hybrid=True))
case(LSTMS[1], types=FLOAT, variant="diagonal")(lambda d: lstm(d, hybrid=d.flag(), diagonal=True))


@case(LSTMS[1], types=[], variant="16x8")
@case(*LSTMS[:2], types=["int8"], variant="integer")
def integer_lstm(d):
    batch, depth, cells = d.shape(3, 20)
    projected = None if d.micro else d.choice(None, None, d.number(1, 9))
    x, options = sequence(d, batch, depth, d.spec(0.005, 0.03))
    output = d.spec(0.004, 0.01)
    hidden = (d.scale(0.004, 0.01), d.number(-20, 20)) if projected else output.quantization
    states = [
        d.variable((batch, projected or cells), *output[:2]),
        d.variable((batch, cells), "int16", (2.0 ** d.number(-14, -9), 0)),
    ]
    gates, is_normalized = lstm_weights(d, depth, cells, projected), not d.micro and d.flag()
    norms = [
        d.constant(d.values((cells,), "int16"), quantization=(d.scale(0.004, 0.01, "int16"), 0))
        if is_normalized and weight
        else None
        for weight in gates[:4]
    ]
    sums = [Spec("int16", (d.scale(0.02, 0.1, "int16"), 0), (0,)) for _ in range(4)]
    return d.apply(
        [x, *gates, *states, *norms],
        output,
        intermediates=[*sums, Spec(d.type, hidden, (0,))],
        fused_activation_function=4,
        cell_clip=d.choice(0, 0.9, 10),
        proj_clip=d.choice(0, 0.4),
        **options,
    )
