"""Small ONNX models, from one node or from ONNX's text syntax, and their comparison with onnxruntime."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import strategies as st
from onnx import helper, numpy_helper, parser

import tosaport


class Const(NamedTuple):
    """An input of `one_node` that is an initializer."""

    array: np.ndarray


def ints(*values):
    return Const(np.array(values, np.int64))


def parse(text, opset=21, constants=None):
    """`text` is a graph, and then any functions, in the domain "local"."""
    imports = f'["" : {opset}, "local" : 1, "custom" : 1, "ai.onnx.ml" : 3]'
    model = parser.parse_model(f"<ir_version: 10, opset_import: {imports}>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in (constants or {}).items())
    return model


def one_node(op, *inputs, opset=21, outputs=1, domain="", **attrs):
    """The model and its feed. An input is an array, a `Const`, or None to leave it out."""
    names = ["" if given is None else f"x{index}" for index, given in enumerate(inputs)]
    named = {name: given for name, given in zip(names, inputs, strict=True) if name}
    feed = {name: np.asarray(given) for name, given in named.items() if not isinstance(given, Const)}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attrs)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(np.asarray(c.array), n) for n, c in named.items() if n not in feed],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)], ir_version=10), feed


def onnxruntime_outputs(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_same(found, expected, rtol=1e-5, atol=1e-6):
    assert list(found) == list(expected)
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, rtol, atol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name, strict=True)


def assert_like_onnxruntime(model, feed, rtol=1e-5, atol=1e-6, **keywords):
    """Returns the program. An empty output must be refused, as TOSA has none."""
    expected = onnxruntime_outputs(model, feed)
    if any(array.size == 0 for array in expected.values()):
        with pytest.raises(tosaport.UnsupportedError, match="no empty tensors"):
            tosaport.load(model, **keywords)
        return None
    program = tosaport.load(model, **keywords)
    assert_same(program.run({port.name: feed[port.name] for port in program.inputs}), expected, rtol, atol)
    return program


def refusal_of(model, **keywords):
    with pytest.raises(tosaport.UnsupportedError) as caught:
        tosaport.load(model, **keywords)
    return caught.value


def shapes(min_rank=1, max_rank=4, max_size=5):
    return st.lists(st.integers(1, max_size), min_size=min_rank, max_size=max_rank).map(tuple)


def axes_of(rank, negative=True):
    return st.integers(-rank if negative else 0, rank - 1)


generators = st.integers(0, 2**32).map(np.random.default_rng)


def sample(rng, shape, dtype="float32", span=9):
    """Numbers up to `span` in size. Floats are multiples of 1/4, so that there are ties and zeros."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.integers(-4 * span, 4 * span + 1, shape) / 4, dtype)
    return np.asarray(
        rng.integers(-span if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else span + 1, shape), dtype
    )


def maybe_const(draw, array):
    """Run-time and constant operands take different paths through the importer."""
    return Const(array) if draw(st.booleans()) else array
