"""Products, normalizations, softmax and recurrent layers against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given

import tosaport
from tests.support.onnx_layers import Net, nets
from tosaport.errors import RunError
from tosaport.tosa_builder.recipes.recurrent import UNROLL_LIMIT


@given(nets(9, 13))
def test_matmul(net):
    batch, (rows, depth, columns) = net.sizes(3, 2, 3), net.sizes(3, 1, 4)

    def operand(*matrix):
        shape = [*(net.pick(size, 1) for size in batch), *matrix][net.choose.randrange(4) :]
        return (net.normal(*(shape if net.pick(1, 1, 0) else [depth])) * 9).astype(dtype)

    dtype = net.pick(np.float32, np.float32, np.int32, np.int64)
    net.assert_matches(
        net.MatMul(net.input(operand(rows, depth)), net.pick(net.input, np.asarray)(operand(depth, columns)))
    )


@pytest.mark.parametrize("op_type", ["MatMul", "Gemm", "Einsum"])
def test_an_int64_product_that_needs_more_than_32_bits_fails_when_run(op_type):
    net, attrs = Net(), {"equation": "ij,jk"} if op_type == "Einsum" else {}
    x = net.input(np.array([[30_000, -1], [7, 0]]))
    y = getattr(net, op_type)(x, x, **attrs)
    program = tosaport.load(net.model(y))
    np.testing.assert_array_equal(program.run(net.feed)[y], net.feed[x] @ net.feed[x], strict=True)
    with pytest.raises(RunError, match=op_type):
        program.run({x: np.full((2, 2), 2**20)})


def test_a_long_half_precision_product_accumulates_in_single():
    net = Net()
    ones = np.ones((1, 4096), np.float16)
    net.assert_matches(net.MatMul(net.input(ones), ones.T))


@given(nets(7, 11, 13))
def test_gemm(net):
    (rows, depth, columns), flips = net.sizes(3, 1, 4), net.sizes(2, 0, 1)
    left, right = (
        net.normal(*shape[:: 1 - 2 * flip])
        for shape, flip in zip([(rows, depth), (depth, columns)], flips, strict=True)
    )
    addend = net.normal(*net.pick((), (columns,), (1, columns), (rows, 1), (rows, columns)))
    attrs = {
        "transA": flips[0],
        "transB": flips[1],
        "alpha": net.pick(1.0, -0.5),
        "beta": net.pick(1.0, 0.0, 2.0),
    }
    net.assert_matches(net.Gemm(net.input(left), net.pick(net.input, np.asarray)(right), addend, **attrs))


@given(nets(12))
def test_einsum(net):
    sizes = dict(zip("abcDe", net.sizes(5, 1, 4), strict=True))
    terms = [
        "".join(net.choose.choices(list(sizes), k=count)) for count in net.sizes(net.pick(1, 2, 2, 3), 1, 3)
    ]
    used = sorted(set("".join(terms)))
    output = "".join(net.choose.sample(used, net.choose.randint(0, len(used))))
    leading, dots = net.pick(((), ""), ((2,), "..."))
    arrays = [net.normal(*leading, *(sizes[label] for label in term)) for term in terms]
    equation = ",".join(dots + term for term in terms) + net.pick("", f"->{dots}{output}")
    _, runs = net.results(net.Einsum(*map(net.input, arrays), equation=equation))
    for run in runs:
        np.testing.assert_allclose(*run.values(), np.einsum(equation, *arrays), atol=1e-4, strict=True)


@given(nets(7, 11, 13))
def test_softmaxes(net):
    shape = net.sizes(net.pick(2, 3, 4), 1, 4)
    x = net.input(net.pick(1, 50) * net.normal(*shape))
    attrs = net.pick({}, {"axis": net.choose.randrange(-len(shape) if net.opset > 7 else 0, len(shape))})
    net.assert_matches(net.Softmax(x, **attrs), net.LogSoftmax(x, **attrs), net.Hardmax(x, **attrs))


@given(nets(7, 9, 15, 21, 23))
def test_normalizations(net):
    shape = (2, 6, *net.sizes(net.pick(1, 2, 3), 2, 4))
    x, (scale, bias, mean) = net.input(net.normal(*shape) + 1), net.normal(3, 6)
    axis = net.choose.randrange(-len(shape), len(shape))
    outputs = [
        net.BatchNormalization(x, scale, bias, mean, np.abs(net.normal(6)), epsilon=0.01),
        net.InstanceNormalization(x, scale, bias, epsilon=0.01),
    ]
    if net.opset < 22:
        outputs.append(net.LpNormalization(x, axis=axis, p=net.pick(1, 2)))
    if len(shape) == 4:
        outputs.append(net.LRN(x, size=net.pick(1, 3, 5), alpha=0.5, beta=0.6, bias=2.0))
    if net.opset >= 21:
        outputs += net.LayerNormalization(
            x, *net.normal(2, *shape[axis:]), axis=axis, epsilon=0.01, outputs=3
        )
        outputs.append(net.GroupNormalization(x, scale, bias, num_groups=net.pick(1, 2, 6), epsilon=0.01))
    if net.opset >= 23:
        outputs.append(net.RMSNormalization(x, net.normal(*shape[axis:]), axis=axis))
    net.assert_matches(*outputs, tolerance=1e-4)


def recurrent(net, op_type, steps):
    gates, states, functions = {"RNN": (1, 1, 1), "GRU": (3, 1, 2), "LSTM": (4, 2, 3)}[op_type]
    batch, features, hidden = net.sizes(3, 1, 3)
    direction = net.pick("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    attrs = {"direction": direction, "hidden_size": hidden} | net.pick({}, {"clip": 0.7})
    if steps < UNROLL_LIMIT and net.pick(0, 1):
        names = [net.pick("Tanh", "Softsign", "HardSigmoid", "ScaledTanh") for _ in range(functions * count)]
        taken = (
            sum(name in ("HardSigmoid", "ScaledTanh") for name in names) if op_type != "RNN" else len(names)
        )
        attrs["activations"] = names
        if taken:
            attrs |= {"activation_alpha": [0.3] * taken, "activation_beta": [0.6] * taken}
    attrs |= {"GRU": {"linear_before_reset": net.pick(0, 1)}, "LSTM": {"input_forget": net.pick(0, 1)}}.get(
        op_type, {}
    )
    lengths = net.rng.integers(0, steps + 1, batch, np.int32)
    operands = [
        net.input(net.normal(steps, batch, features)),
        net.normal(count, gates * hidden, features),
        net.normal(count, gates * hidden, hidden) / 2,
        net.pick(None, net.normal(count, 2 * gates * hidden)),
        net.pick(lambda _: None, np.asarray, net.input)(lengths),
        *(net.input(net.normal(count, batch, hidden)) if net.pick(0, 1) else None for _ in range(states)),
        *([net.pick(None, net.normal(count, 3 * hidden) / 2)] if op_type == "LSTM" else []),
    ]
    return getattr(net, op_type)(*operands, outputs=1 + states, **attrs)


@pytest.mark.parametrize("op_type", ["RNN", "GRU", "LSTM"])
@given(net=nets(7, 14))
def test_recurrent_layers(op_type, net):
    net.assert_matches(*recurrent(net, op_type, net.pick(1, 2, 5)))


@pytest.mark.parametrize(("op_type", "seed"), [("RNN", 0), ("GRU", 1), ("LSTM", 5)])
def test_a_long_sequence_is_a_loop(op_type, seed):
    net = Net(seed, 14)
    program = net.assert_matches(*recurrent(net, op_type, UNROLL_LIMIT + 1), tolerance=1e-4)
    assert "while_loop" in program.module.graph.op_names()


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_the_batch_first(op_type, gates):
    net = Net()
    weights = net.normal(2, gates * 5, 4), net.normal(2, gates * 5, 5), net.normal(2, 2 * gates * 5)
    operands = net.input(net.normal(3, 6, 4)), *weights, None, net.input(net.normal(3, 2, 5))
    attrs = {"layout": 1, "direction": "bidirectional", "hidden_size": 5}
    net.assert_matches_onnx(*getattr(net, op_type)(*operands, outputs=2, **attrs))


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("length", [-1, 3])
def test_an_impossible_sequence_length_fails_when_run(length):
    net = Net()
    y = net.RNN(net.input(ones(2, 1, 4)), ones(1, 5, 4), ones(1, 5, 5), None, net.input(np.int32([length])))
    with pytest.raises(RunError, match="RNN"):
        tosaport.load(net.model(y)).run(net.feed)


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        ("RNN", [ones(2, 3, 4), ones(2, 5, 4), ones(2, 5, 5)], "do not fit a forward layer"),
        ("RNN", [ones(2, 3, 4), ones(1, 5, 4), ones(1, 5, 5), None, np.int32([3, 1, 1])], "from 0 to 2"),
        ("RNN", [ones(2, 3, 4), ones(1, 5, 4), ones(1, 5, 5), None, np.int32([1])], "3 sequence lengths"),
        ("RNN", [ones(2, 3, 4), ones(1, 5, 4), ones(1, 5, 5), None, None, ones(1, 1, 5)], "initial state"),
        ("LayerNormalization", [ones(1, 3), ones(2)], "does not broadcast"),
        ("Gemm", [ones(1, 3), ones(3, 1), ones(4, 5)], "does not broadcast"),
        ("LayerNormalization", [ones(1, 3), ones(4, 3)], "does not broadcast"),
    ],
)
def test_operands_that_do_not_fit_are_a_model_error(op_type, operands, message):
    net = Net()
    model = net.model(getattr(net, op_type)(net.input(operands[0]), *operands[1:]))
    with pytest.raises(tosaport.ModelError, match=message):
        tosaport.load(model)


@given(nets(23))
def test_attention(net):
    (batch, queries, keys, shared_heads, sharing), depth = net.sizes(5, 1, 3), 4
    q = net.input(net.normal(batch, shared_heads * sharing, queries, depth))
    k, v = (net.input(net.normal(batch, shared_heads, keys, depth)) for _ in range(2))
    mask = net.pick(None, net.normal(queries, keys), np.eye(queries, keys, 1) == 0)
    attrs = net.pick({}, {"scale": 0.3}, {"is_causal": 1})
    net.assert_matches(net.Attention(q, k, v, mask, **attrs))


@given(nets(23))
def test_rotary_embedding(net):
    rotated = net.pick(4, 8)
    x, positions = net.input(net.normal(2, 3, 5, 8)), net.input(net.rng.integers(0, 9, (2, 5)))
    attrs = {"interleaved": net.pick(0, 1), "rotary_embedding_dim": rotated, "num_heads": 3}
    net.assert_matches(net.RotaryEmbedding(x, *net.normal(2, 9, rotated // 2), positions, **attrs))
