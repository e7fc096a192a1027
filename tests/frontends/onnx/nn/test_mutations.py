"""Layers with one attribute or constant changed: each converts and runs, or gets a clear error."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from onnx import numpy_helper

import tosaport
from tests.support.onnx_layers import MICROSOFT, nets

NUMBERS = (-(2**40), -7, -1, 0, 1, 2, 3, 9, 10**4, 10**7, 2**31, 2**62)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}


def image(net):
    return net.input(net.normal(1, 4, 6, 7))


def quantized_conv(net):
    w = net.DequantizeLinear(
        net.integers(np.int8, 2, 2, 3, 2), np.float32([0.01, 0.02]), np.int8([0, 0]), axis=0
    )
    return net.requantized(net.Conv(net.requantized(image(net)), w, net.normal(2), group=2, **WINDOW))


def lstm(net):
    operands = (
        net.normal(1, 8, 3),
        net.normal(1, 8, 2),
        net.normal(1, 16),
        np.int32([2, 1]),
        net.normal(1, 2, 2),
    )
    return net.LSTM(net.input(net.normal(2, 2, 3)), *operands, hidden_size=2, clip=2.0, layout=0)


LAYERS = {
    "conv": lambda net: net.Conv(image(net), net.normal(2, 2, 3, 2), net.normal(2), group=2, **WINDOW),
    "transposed": lambda net: net.ConvTranspose(
        image(net), net.normal(4, 1, 3, 2), net.normal(2), group=2, output_padding=[1, 0], **WINDOW
    ),
    "max": lambda net: net.MaxPool(image(net), outputs=2, ceil_mode=1, **WINDOW)[1],
    "average": lambda net: net.requantized(net.AveragePool(net.requantized(image(net)), **WINDOW)),
    "scales": lambda net: net.Resize(
        image(net), None, np.float32([1, 1, 0.5, 2]), mode="linear", antialias=1
    ),
    "sizes": lambda net: net.Resize(image(net), None, None, np.array([9, 3]), axes=[2, 3]),
    "col2im": lambda net: net.Col2Im(
        net.input(net.normal(1, 4, 4)), np.array([3, 3]), np.array([2, 2]), pads=[0] * 4
    ),
    "grid": lambda net: net.GridSample(image(net), net.normal(1, 2, 2, 2), align_corners=1),
    "boxes": lambda net: net.RoiAlign(
        image(net), np.float32([[0, 0, 4, 4]]), np.array([0]), sampling_ratio=2, output_height=2
    ),
    "norms": lambda net: net.GroupNormalization(net.LRN(image(net), size=3), *net.normal(2, 4), num_groups=2),
    "gemm": lambda net: net.Softmax(
        net.Gemm(net.input(net.normal(2, 3)), net.normal(4, 3), net.normal(4), transB=1), axis=1
    ),
    "nbits": lambda net: net.MatMulNBits(
        net.input(net.normal(1, 16)),
        net.integers(np.uint8, 2, 1, 8),
        net.normal(2),
        K=16,
        N=2,
        bits=4,
        block_size=16,
        domain=MICROSOFT,
    ),
    "quantized_conv": quantized_conv,
    "lstm": lstm,
}


def mutate(net):
    attributes = [
        entry for node in net.nodes for entry in node.attribute if entry.type in (entry.INT, entry.INTS)
    ]
    if net.initializers and net.pick(0, 1):
        tensor = net.pick(*net.initializers)
        array = numpy_helper.to_array(tensor).copy()
        extreme = np.array(net.pick(*NUMBERS, *((np.nan, np.inf, 1e-42) if array.dtype.kind == "f" else ())))
        array.flat[net.choose.randrange(array.size)] = extreme.astype(array.dtype)
        flat = array.ravel()
        array = net.pick(array, array, flat[:0], flat[:1], array[None], np.tile(array, 2), array.T)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    elif (entry := net.pick(*attributes)).type == onnx.AttributeProto.INT:
        entry.i = net.pick(*NUMBERS)
    elif net.pick(0, 0, 0, 1):
        entry.ints.pop()
    else:
        entry.ints[net.choose.randrange(len(entry.ints))] = net.pick(*NUMBERS)


@pytest.mark.parametrize("name", LAYERS)
@given(net=nets())
def test_a_mutated_layer_converts_or_is_refused(name, net):
    output = LAYERS[name](net)
    mutate(net)
    try:
        program = tosaport.load(net.model(output))
    except (tosaport.ModelError, tosaport.UnsupportedError) as error:
        assert "tosaport failed" not in str(error)
        program = None
    if program and max(value.size for op in program.module.graph.ops for value in op.outputs) < 10**5:
        assert program.run(net.feed)[output].shape == program.outputs[0].shape
