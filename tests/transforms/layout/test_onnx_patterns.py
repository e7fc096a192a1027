"""What exporters write between the convolutions of a CNN must not pin its layout."""

import numpy as np
import pytest

import tosaport
from tests.support.onnx_layers import Net


def ints(*values):
    return np.array(values)


def conv(net, x, inputs, outputs=4, **attrs):
    return net.Relu(
        net.Conv(x, net.normal(outputs, inputs, 3, 3) / 4, net.normal(outputs), pads=[1] * 4, **attrs)
    )


def focus(net, x):
    parts = [net.Slice(x, ints(*start), ints(8, 8), ints(2, 3), ints(2, 2)) for start in np.ndindex(2, 2)]
    return conv(net, net.Concat(*parts, axis=1), 32)


def group_norm(net, x):
    groups = net.InstanceNormalization(net.Reshape(x, ints(0, 2, -1)), *net.normal(2, 2))
    return conv(net, net.Mul(net.Reshape(groups, ints(1, 8, 8, 8)), net.normal(8, 1, 1)), 8)


def channels_last_block(net, x):
    normalized = net.LayerNormalization(net.Transpose(x, perm=[0, 2, 3, 1]), net.normal(8))
    return conv(
        net, net.Add(x, net.Transpose(net.MatMul(normalized, net.normal(8, 8)), perm=[0, 3, 1, 2])), 8
    )


def two_classifiers(net, x):
    flat = net.Flatten(x)
    return net.Concat(
        net.Gemm(flat, net.normal(5, 512), transB=1), net.MatMul(flat, net.normal(512, 3)), axis=1
    )


def distribution_head(net, x):
    levels = [net.Reshape(conv(net, x, 8, 20, strides=[step] * 2), ints(1, 20, -1)) for step in (1, 2)]
    boxes, classes = net.Split(net.Concat(*levels, axis=2), ints(16, 4), axis=1, outputs=2)
    bins = net.Softmax(net.Transpose(net.Reshape(boxes, ints(1, 4, 4, -1)), perm=[0, 2, 1, 3]), axis=1)
    distances = net.Reshape(net.Conv(bins, net.normal(1, 4, 1, 1)), ints(1, 4, -1))
    return net.Concat(net.Mul(distances, net.normal(1, 80)), net.Sigmoid(classes), axis=1)


PATTERNS = {
    "focus": focus,
    "group_norm": group_norm,
    "channels_last_block": channels_last_block,
    "two_classifiers": two_classifiers,
    "distribution_head": distribution_head,
    "reflection": lambda net, x: conv(net, net.Pad(x, ints(0, 0, 2, 2, 0, 0, 2, 2), mode="reflect"), 8),
    "cubic": lambda net, x: conv(net, net.Resize(x, None, np.float32([1, 1, 2, 2]), mode="cubic"), 8),
    "dilated_pool": lambda net, x: conv(net, net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]), 8),
    "chosen_channels": lambda net, x: conv(
        net, net.Gather(x, ints(5, 1, 7, 2, 0, 6, 1, 4, 0, 7, 3), axis=1), 11
    ),
    "lrn": lambda net, x: conv(net, net.LRN(x, size=3), 8),
    "segmentation": lambda net, x: net.ArgMax(net.Softmax(x, axis=1), axis=1),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_only_the_ports_keep_a_transpose(name):
    net = Net()
    y = PATTERNS[name](net, conv(net, net.input(net.normal(1, 3, 8, 8)), 3, 8))
    assert net.assert_matches(y).module.graph.op_names().count("transpose") <= 2
    assert "transpose" not in tosaport.load(net.model(y), layout="nhwc").module.graph.op_names()
    report = tosaport.check(net.model(y), layout="nhwc", samples=1)
    assert report.ok, report
