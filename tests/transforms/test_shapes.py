"""TOSA from other tools, with unknown sizes and unsigned types."""

import numpy as np
import pytest
from hypothesis import given

import tosaport
from tests.support.tosa_graphs import assert_same_arrays, execute, module_of, tensor
from tests.support.tosa_judges import assert_strict_tosa, tosa_bytes
from tests.support.tosa_strategies import random_graphs
from tosaport.ir import BOOL, F32, I8, I32, U8
from tosaport.tosa.target import Target
from tosaport.transforms.pipeline import accept_tosa


@given(random_graphs(12, dynamic=True, dtypes=[BOOL, I8, I32, F32]))
def test_given_the_inputs_every_size_is_worked_out(graph):
    expected = execute(graph.module, graph.inputs)
    shapes = {f"input{index}": array.shape for index, array in enumerate(graph.inputs)}
    accept_tosa(graph.module, Target(), shapes)
    assert_strict_tosa(graph.module)
    assert [port.shape for port in graph.module.interface.outputs] == [array.shape for array in expected]
    assert_same_arrays(execute(graph.module, graph.inputs), expected)


def flattening(shape):
    return tosa_bytes(module_of(lambda b: b.raw("reshape", b.typed_input(tensor(shape, F32)), shape=(-1, 2))))


def test_an_unknown_batch_is_pinned_to_1():
    program = tosaport.load(flattening((None, 4)))
    assert (program.inputs[0].shape, program.outputs[0].shape) == ((1, 4), (2, 2))
    assert program.notes == ['input "input0": the unknown batch size is pinned to 1']
    assert tosaport.load(flattening((None, 4)), shapes={"input0": (3, 4)}).outputs[0].shape == (6, 2)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "--shape input0=2,N"),
        ({"input0": (3, 4)}, r"cannot have the shape \(3, 4\)"),
        ({"input": (2, 4)}, 'did you mean "input0"'),
    ],
)
def test_other_unknown_sizes_must_be_given(shapes, message):
    with pytest.raises(tosaport.ModelError, match=message):
        tosaport.load(flattening((2, None)), shapes=shapes)


def test_unsigned_tensors_keep_their_bits():
    module = module_of(lambda b: b.op("reverse", b.input((2,), U8), axis=0))
    accept_tosa(module, Target())
    assert_strict_tosa(module)
    results = tosaport.load(tosa_bytes(module)).run({"input0": np.uint8([200, 1])})
    assert_same_arrays([results["output0"]], [np.uint8([1, 200])])


def test_unsigned_arithmetic_is_refused_rather_than_misread():
    with pytest.raises(tosaport.UnsupportedError, match="ui8"):
        accept_tosa(module_of(lambda b: b.op("reduce_max", b.input((2,), U8), axis=0)), Target())
