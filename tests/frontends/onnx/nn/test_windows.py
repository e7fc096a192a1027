"""Convolutions and pools against onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given
from onnx.reference import ReferenceEvaluator

import tosaport
from tests.support.onnx_layers import Net, nets, window_attributes


def operand(net, *shape):
    """Usually a constant."""
    return net.pick(np.asarray, np.asarray, net.input)(net.normal(*shape))


@given(nets(7, 11, 22))
def test_conv(net):
    attrs, spatial = window_attributes(net, net.pick(1, 2, 2, 3))
    batch, groups, inputs, outputs = net.sizes(4, 1, 3)
    x = net.input(net.normal(batch, groups * inputs, *spatial))
    weight = operand(net, groups * outputs, inputs, *attrs["kernel_shape"])
    net.assert_matches(
        net.Conv(x, weight, net.pick(None, net.normal(groups * outputs)), group=groups, **attrs)
    )


@given(nets(7, 11, 22))
def test_conv_transpose(net):
    rank = net.pick(1, 2, 2, 3)
    attrs, _ = window_attributes(net, rank)
    (batch, inputs, outputs), groups = net.sizes(3, 1, 3), net.pick(1, 1, 2, 3)
    spatial = net.sizes(rank, 1, 6)
    attrs["output_padding"] = [net.choose.randrange(step) for step in attrs["strides"]]
    extents = (np.array(attrs["kernel_shape"]) - 1) * attrs.get("dilations", 1) + 1
    full = (np.array(spatial) - 1) * attrs["strides"] + extents + attrs["output_padding"]
    assume((full > np.reshape(attrs.get("pads", [0] * 2 * rank), (2, -1)).sum(0)).all())
    if net.pick(0, 0, 1):
        attrs["output_shape"] = np.maximum(full - net.sizes(rank, 0, 3), 1).tolist()
        attrs.pop("pads", None)
    x = net.input(net.normal(batch, groups * inputs, *spatial))
    weight = operand(net, groups * inputs, outputs, *attrs["kernel_shape"])
    net.assert_matches(net.ConvTranspose(x, weight, net.normal(groups * outputs), group=groups, **attrs))


def pool(net, dilated):
    attrs, spatial = window_attributes(net, net.pick(1, 2, 2, 3), dilated, pads_below_kernel=True)
    if net.opset >= 10 and "pads" in attrs:
        attrs["ceil_mode"] = net.pick(0, 1)
    return attrs, (*net.sizes(2, 1, 3), *spatial)


@given(nets(8, 10, 12, 22))
def test_max_pool(net):
    attrs, shape = pool(net, net.opset >= 10)
    data = net.integers(net.pick(np.int8, np.uint8), *shape) if net.opset == 12 else net.normal(*shape)
    net.assert_matches(*net.MaxPool(net.input(data), outputs=2, storage_order=net.pick(0, 1), **attrs))


@given(nets(7, 10, 19, 22))
def test_average_pool(net):
    attrs, shape = pool(net, net.opset >= 19)
    counts_padding = net.pick(0, 1) and not (attrs.get("ceil_mode") and max(attrs.get("dilations", [1])) > 1)
    net.assert_matches(
        net.AveragePool(net.input(net.normal(*shape)), count_include_pad=int(counts_padding), **attrs)
    )


@given(nets(18, 22))
def test_lp_pool(net):
    attrs, shape = pool(net, True)
    net.assert_matches(net.LpPool(net.input(net.normal(*shape)), p=net.pick(1, 2, 3), **attrs))


@pytest.mark.parametrize("stride", [2, 3, 4, 5])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_a_stride_longer_than_the_kernel(auto_pad, stride):
    net, attrs = Net(), {"kernel_shape": [2, 1], "strides": [1, stride], "auto_pad": auto_pad}
    x = net.input(net.normal(1, 2, 3, 2 * stride))
    pools = net.AveragePool(x, count_include_pad=1, **attrs), net.LpPool(x, **attrs)
    net.assert_matches(*pools, *net.MaxPool(x, outputs=2, **attrs))
    net = Net()
    y = net.Conv(net.input(net.normal(1, 2, 3, 2 * stride)), net.normal(2, 2, 2, 1), **attrs)
    if np.allclose(*net.expected(y), *ReferenceEvaluator(net.model(y)).run([y], net.feed), atol=1e-5):
        net.assert_matches(y)
    else:
        with pytest.raises(tosaport.UnsupportedError, match="explicit pads"):
            tosaport.load(net.model(y))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_counts_dilations(auto_pad):
    """onnxruntime's pools forget them, and its convolution refuses them."""
    net, attrs = Net(), {"kernel_shape": [3, 2], "dilations": [2, 3], "auto_pad": auto_pad}
    x = net.input(net.normal(1, 2, 8, 7))
    net.assert_matches_onnx(net.Conv(x, net.normal(2, 2, 3, 2), **attrs), net.AveragePool(x, **attrs))


def test_a_pool_a_little_larger_than_its_input_has_one_window():
    net, attrs = Net(), {"kernel_shape": [3, 2], "strides": [2, 2]}
    x = net.input(net.normal(1, 2, 2, 5))
    averages = (net.AveragePool(x, count_include_pad=flag, **attrs) for flag in (0, 1))
    net.assert_matches(*averages, net.MaxPool(x, **attrs), net.LpPool(x, **attrs))


@given(nets(7, 21))
def test_global_pools(net):
    x = net.input(net.normal(*net.sizes(net.pick(3, 4, 5), 1, 5)))
    net.assert_matches(
        net.GlobalAveragePool(x), net.GlobalMaxPool(x), net.GlobalLpPool(x, p=net.pick(1, 2, 3))
    )


def test_global_average_of_a_long_axis():
    net = Net()
    net.assert_matches(net.GlobalAveragePool(net.input(net.normal(1, 2, 9000))))


@given(nets(11))
def test_max_unpool(net):
    attrs = {"kernel_shape": net.sizes(2, 2, 3), "strides": net.sizes(2, 1, 2)}
    spatial = [taps + 2 * step for taps, step in zip(*attrs.values(), strict=True)]
    pooled = net.MaxPool(net.input(net.normal(2, 2, *spatial)), outputs=2, **attrs)
    net.assert_matches(net.MaxUnpool(*pooled, **attrs))


@given(nets(18))
def test_col2im(net):
    attrs, spatial = window_attributes(net, net.pick(2, 3))
    block, rank = attrs.pop("kernel_shape"), len(spatial)
    attrs.pop("auto_pad", None)
    extents = (np.array(block) - 1) * attrs.get("dilations", 1) + 1
    padded = spatial + np.reshape(attrs.get("pads", [0] * 2 * rank), (2, -1)).sum(0)
    x = net.input(net.normal(2, 2 * np.prod(block), np.prod((padded - extents) // attrs["strides"] + 1)))
    y = net.Col2Im(x, np.array(spatial), np.array(block), **attrs)
    # In three dimensions, onnxruntime disagrees with ONNX's own evaluator for some windows.
    (net.assert_matches if rank == 2 else net.assert_matches_onnx)(y)


@pytest.mark.parametrize(
    ("weight", "attrs", "message"),
    [
        ((4, 2, 3, 3), {}, "do not fit"),
        ((4, 3, 9, 9), {}, "does not fit into"),
        ((4, 3, 3, 3), {"strides": [0, 1]}, "must be positive"),
        ((4, 3, 3, 3), {"pads": [1, 1]}, "do not fit a kernel"),
        ((4, 3, 3, 3), {"auto_pad": "SAME"}, "auto_pad must be"),
    ],
)
def test_a_malformed_conv_is_a_model_error(weight, attrs, message):
    net = Net()
    model = net.model(net.Conv(net.input(net.normal(1, 3, 5, 5)), net.normal(*weight), **attrs))
    with pytest.raises(tosaport.ModelError, match=message):
        tosaport.load(model)
