"""ONNX's experimental operators of opsets up to 9. Old exporters wrote them, and onnxruntime runs them."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.registry import Floats, Ints, Stored, Wide, onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.activations import softplus


@onnx_op("Affine")
def affine(b: Builder, x: Wide, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(b.mul(x, alpha), beta)


@onnx_op("Scale")
def scale(b: Builder, x: Wide, *, scale: float = 1.0) -> Value:
    return b.mul(x, scale)


@onnx_op("ImageScaler")
def image_scaler(b: Builder, x: Wide, *, bias: Floats = (0.0,), scale: float = 1.0) -> Value:
    return b.add(b.mul(x, scale), np.reshape(bias, (-1, 1, 1)))


@onnx_op("ParametricSoftplus")
def parametric_softplus(b: Builder, x: Wide, *, alpha: float, beta: float) -> Value:
    return b.mul(softplus(b, b.mul(x, beta)), alpha)


@onnx_op("ScaledTanh")
def scaled_tanh(b: Builder, x: Wide, *, alpha: float, beta: float) -> Value:
    return b.mul(b.op("tanh", b.mul(x, beta)), alpha)


@onnx_op("Crop")
def crop(b: Builder, x: Stored, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the height and width to keep, and overrides the bottom and right of `border`."""
    if x.rank != 4 or len(border) != 4:
        raise ModelError(f"it takes an image of rank 4 and 4 borders; found {x.shape} and {border}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return b.slice(x, (0, 0, top, left), (*x.shape[:2], height, width))
