"""Canonicalization changes neither results nor result types, on random graphs."""

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from tests.support.tosa_graphs import assert_same_arrays, execute, outline
from tests.support.tosa_judges import run_reference
from tests.support.tosa_strategies import OPERATORS, random_graph
from tosaport.errors import RunError
from tosaport.ir import BOOL, F32, I8, I16, I32, SourceTensor
from tosaport.tosa.target import Target
from tosaport.tosa.validation import validate
from tosaport.tosa.verifier import verify
from tosaport.transforms.canonicalize import canonicalize

FAMILIES = {
    "all": {"operators": OPERATORS},
    "movement": {
        "operators": ["concat", "pad", "reshape", "reverse", "slice", "tile", "transpose", "identity"]
    },
    "slices": {"operators": ["concat", "pad", "slice"], "ranks": (1, 2)},
    "clamps": {
        "operators": ["abs", "cast", "clamp", "max_pool2d", "table", "transpose"],
        "dtypes": [I8, I16, F32],
    },
    "casts": {"operators": ["cast", "rescale", "negate", "floor", "ceil"]},
    "neutral": {
        "operators": ["add", "sub", "mul", "intdiv", "select", "logical_not", "logical_and", "bitwise_or"]
    },
    "windows": {
        "operators": ["pad", "conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d", "resize"],
        "ranks": (4,),
    },
}
SEEDS = st.integers(0, 2**32)


def check_canonicalized(graph):
    module = graph.module.copy()
    canonicalize(module)
    verify(module)
    assert [v.type for v in module.graph.outputs] == [v.type for v in graph.module.graph.outputs]
    assert [v.type for v in module.graph.inputs] == [v.type for v in graph.module.graph.inputs]
    assert_same_arrays(execute(module, graph.inputs), execute(graph.module, graph.inputs))
    return module


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=SEEDS)
def test_static_graphs_keep_their_results_and_stay_legal(family, seed):
    for offset in range(4):
        module = check_canonicalized(random_graph(seed + offset, 10, **FAMILIES[family]))
        validate(module, Target())
        settled = outline(module)
        canonicalize(module)
        assert outline(module) == settled


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=SEEDS)
def test_dynamic_and_unranked_graphs_keep_their_results(family, seed):
    for offset in range(4):
        check_canonicalized(random_graph(seed + offset, 10, dynamic=True, **FAMILIES[family]))


def with_edge_values(array, dtype, rng):
    if dtype is BOOL:
        return array
    edges = (
        [np.nan, np.inf, -np.inf, -0.0, 0.0, 448] if dtype.is_float else [-dtype.max, dtype.max, dtype.min]
    )
    replacements = np.asarray(rng.choice(edges, array.shape)).astype(array.dtype)
    return np.where(rng.random(array.shape) < 0.3, replacements, array)


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=SEEDS)
def test_nans_infinities_signed_zeros_and_extreme_integers_keep_their_results(family, seed):
    graph, rng = random_graph(seed, 6, **FAMILIES[family]), np.random.default_rng(seed)
    pairs = zip(graph.inputs, graph.module.graph.inputs, strict=True)
    graph.inputs = [with_edge_values(array, value.dtype, rng) for array, value in pairs]
    try:
        execute(graph.module, graph.inputs)
    except RunError:
        reject()  # TOSA leaves the result unpredictable
    check_canonicalized(graph)


@given(seed=SEEDS)
def test_the_reference_model_gets_the_same_from_the_result(seed):
    graph = random_graph(seed, 12, dtypes=[BOOL, I8, I16, I32])
    module = graph.module.copy()
    canonicalize(module)
    assert_same_arrays(run_reference(module, graph.inputs), run_reference(graph.module, graph.inputs))


@given(seed=SEEDS)
def test_every_origin_that_is_left_still_gives_its_tensor(seed):
    graph = random_graph(seed, 12, **FAMILIES["movement"])
    for index, op in enumerate(graph.module.graph.ops):
        op.output.origins = (SourceTensor(f"t{index}", op.output.shape, op.output.dtype.numpy.name),)
    output_names = [value.origins[0].name for value in graph.module.graph.outputs]
    before, after = {}, {}
    execute(graph.module, graph.inputs, lambda origin, array: before.update({origin.name: array}))
    canonicalize(graph.module)
    execute(graph.module, graph.inputs, lambda origin, array: after.update({origin.name: array}))
    assert_same_arrays(list(after.values()), [before[name] for name in after])
    outputs = zip(output_names, graph.module.graph.outputs, strict=True)
    assert all(name in after or value.data is not None for name, value in outputs)
