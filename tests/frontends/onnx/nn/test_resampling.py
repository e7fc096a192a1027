"""Resize and the operators that sample at run-time positions, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given

import tosaport
from tests.support.onnx_layers import Net, nets, window_attributes

TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
SCALES = (0.05, 0.3, 0.5, 0.6, 0.75, 1, 1.3, 1.5, 2, 3, 4, 2.718)


def resized(net, x, shape, **attrs):
    rank = len(shape) - 2
    if net.pick(0, 1):
        return net.Resize(x, None, None, np.array([*shape[:2], *net.sizes(rank, 1, 30)]), **attrs)
    scales = np.float32([1, 1, *(net.pick(*SCALES) for _ in range(rank))])
    assume((scales * shape >= 1).all())
    return net.Resize(x, None, scales, **attrs)


@given(nets(19))
def test_nearest(net):
    shape = (2, 2, *net.sizes(net.pick(1, 2, 2, 3), 1, 24))
    x = net.input(net.pick(net.normal(*shape), net.integers(np.uint8, *shape)))
    rounding = net.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    transformation = net.pick(*TRANSFORMATIONS)
    net.assert_matches(
        resized(net, x, shape, nearest_mode=rounding, coordinate_transformation_mode=transformation)
    )


@given(nets(19))
def test_linear_and_cubic(net):
    mode = net.pick("linear", "linear", "cubic")
    shape = (2, 2, *net.sizes(2 if mode == "cubic" else net.pick(2, 2, 3), 1, 24))
    attrs = {"antialias": net.pick(0, 0, 1), "coordinate_transformation_mode": net.pick(*TRANSFORMATIONS)}
    if mode == "cubic":
        attrs |= {"exclude_outside": net.pick(0, 1), "cubic_coeff_a": net.pick(-0.5, -0.75)}
    net.assert_matches(resized(net, net.input(net.normal(*shape)), shape, mode=mode, **attrs))


@pytest.mark.parametrize("transformation", ["half_pixel", "align_corners"])
@pytest.mark.parametrize("attrs", [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "linear", "antialias": 1}])
def test_a_large_image_is_sampled_at_float32_positions(attrs, transformation):
    net, attrs = Net(), attrs | {"coordinate_transformation_mode": transformation}
    y = net.Resize(net.input(net.normal(1, 1, 4, 1920)), None, None, np.array([1, 1, 4, 700]), **attrs)
    net.assert_matches(y, tolerance=1e-5)


@given(nets(13))
def test_crop_and_resize(net):
    x = net.input(net.normal(1, 2, *net.sizes(2, 2, 9)))
    roi = np.float32([0, 0, *net.rng.uniform(-0.3, 0.4, 2), 1, 1, *net.rng.uniform(0.6, 1.3, 2)])
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    sizes = np.array([1, 2, *net.sizes(2, 10, 14)])
    net.assert_matches(net.Resize(x, roi, None, sizes, mode=net.pick("nearest", "linear", "cubic"), **attrs))


def test_a_crop_that_keeps_its_size():
    """onnxruntime copies such an axis."""
    net, roi = Net(), np.float32([0, 0, 0.2, 0.2, 1, 1, 0.7, 0.9])
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    net.assert_matches_onnx(
        net.Resize(net.input(net.normal(1, 1, 8, 8)), roi, None, np.array([1, 1, 8, 5]), **attrs)
    )


def test_a_region_that_is_not_read_need_not_be_constant():
    net = Net()
    net.assert_matches(net.Resize(net.input(net.normal(3, 4)), net.input(net.normal(4)), np.float32([2, 2])))


@given(nets(7, 9, 10))
def test_the_forms_before_opset_11(net):
    x, mode = net.input(net.normal(1, 2, *net.sizes(2, 4, 9))), net.pick("nearest", "linear")
    scales = np.float32([1, 1, *(net.pick(*SCALES[1 if net.opset == 10 else 5 :]) for _ in range(2))])
    if net.opset == 7:
        net.assert_matches(net.Upsample(x, scales=scales.tolist(), mode=mode))
    else:
        net.assert_matches((net.Resize if net.opset == 10 else net.Upsample)(x, scales, mode=mode))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(1, 1, 2, 2), (1, 2, 2, 1)])
def test_doubling_is_one_resize_in_either_layout(mode, scales):
    net = Net()
    program = net.assert_matches(
        net.Resize(net.input(net.normal(1, 3, 4, 5)), None, np.float32(scales), mode=mode)
    )
    assert [name for name in program.module.graph.op_names() if name != "transpose"] == ["resize"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_linear_resize_of_integers_drops_the_fraction(dtype):
    net = Net()
    x = net.input(net.integers(dtype, 1, 2, 5, 6))
    net.assert_matches(net.Resize(x, None, np.float32([1, 1, 2, 4]), mode="linear"))


@given(nets(16, 20))
def test_grid_sample(net):
    mode = net.pick("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" or net.opset < 20 else net.pick(2, 3)
    x = net.input(net.normal(2, 3, *net.sizes(rank, 2, 6)))
    grid = net.input(2 * net.normal(2, *net.sizes(rank, 1, 5), rank))
    attrs = {"padding_mode": net.pick("zeros", "border", "reflection"), "align_corners": net.pick(0, 1)}
    mode = mode if net.opset >= 20 or mode == "nearest" else f"bi{mode}"
    net.assert_matches(net.GridSample(x, grid, mode=mode, **attrs))


def roi_align(net, **attrs):
    corners = net.rng.uniform(-6, 20, (5, 2, 2)).astype(np.float32)
    operands = net.normal(2, 3, 7, 9), np.sort(corners, axis=1).reshape(5, 4), net.rng.integers(0, 2, 5)
    return net.RoiAlign(
        *map(net.input, operands), output_height=3, output_width=2, spatial_scale=0.5, **attrs
    )


@given(nets(16))
def test_roi_align(net):
    transformation = net.pick("half_pixel", "output_half_pixel")
    attrs = {"mode": net.pick("avg", "max"), "coordinate_transformation_mode": transformation}
    net.assert_matches(roi_align(net, sampling_ratio=net.pick(1, 2, 3), **attrs))


@given(nets(10, 16))
def test_adaptive_roi_align(net):
    """Whole coordinates put samples on the image's limits, and boxes may be empty or huge."""
    boxes = np.float32(net.rng.uniform(-1, 2, (40, 4)) * net.pick(1, 9, 60)).round(net.pick(0, 5))
    boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    operands = net.normal(2, 3, *net.sizes(2, 1, 12)), boxes, net.rng.integers(0, 2, 40)
    attrs = {"output_height": net.pick(1, 3, 7), "output_width": 2, "spatial_scale": net.pick(1.0, 0.25)}
    net.assert_matches(net.RoiAlign(*map(net.input, operands), **attrs))


def test_an_adaptive_maximum_is_refused():
    net = Net()
    with pytest.raises(tosaport.UnsupportedError, match="sampling_ratio"):
        tosaport.load(net.model(roi_align(net, mode="max")))


@given(nets(19))
def test_deform_conv(net):
    attrs, spatial = window_attributes(net, 2)
    attrs.pop("auto_pad", None)
    kernel, (groups, offset_groups) = attrs["kernel_shape"], net.sizes(2, 1, 2)
    extents = (np.array(kernel) - 1) * attrs.get("dilations", 1) + 1
    counts = (spatial + np.reshape(attrs.get("pads", [0] * 4), (2, 2)).sum(0) - extents) // attrs[
        "strides"
    ] + 1
    taps = offset_groups * np.prod(kernel)
    x, offsets = net.input(net.normal(2, 4, *spatial)), net.input(net.normal(2, 2 * taps, *counts))
    mask = net.input(net.normal(2, taps, *counts)) if net.pick(0, 1) else None
    operands = x, net.normal(6, 4 // groups, *kernel), offsets, net.normal(6), mask
    net.assert_matches(net.DeformConv(*operands, group=groups, offset_group=offset_groups, **attrs))


@given(nets(13))
def test_max_roi_pool(net):
    corners = np.sort(net.rng.uniform(-4, 20, (5, 2, 2)), axis=1).reshape(5, 4)
    rois = np.float32(np.column_stack([net.rng.integers(0, 2, 5), corners]))
    x = net.input(net.normal(2, 3, 7, 9))
    net.assert_matches(net.MaxRoiPool(x, net.input(rois), pooled_shape=net.sizes(2, 1, 4), spatial_scale=0.5))


@given(nets(20))
def test_affine_grid(net):
    rank = net.pick(2, 3)
    theta, size = net.input(net.normal(2, rank, rank + 1)), np.array([2, 3, *net.sizes(rank, 2, 7)])
    net.assert_matches(net.AffineGrid(theta, size, align_corners=net.pick(0, 1)))


@pytest.mark.parametrize(
    ("source", "scale", "transformation", "rounding"),
    [
        (14, 19 / 14, "half_pixel", "round_prefer_floor"),
        (7, 4 / 7, "asymmetric", "round_prefer_ceil"),
        (3, 11 / 3, "half_pixel_symmetric", "floor"),
        (4, 1.2, "half_pixel", "floor"),
    ],
)
def test_nearest_positions_on_a_boundary(source, scale, transformation, rounding):
    net, attrs = Net(), {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    net.assert_matches(net.Resize(net.input(net.normal(source)), None, np.float32([scale]), **attrs))
