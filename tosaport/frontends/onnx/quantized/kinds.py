"""Which float operators do what to the values of a quantized tensor."""

from __future__ import annotations

from tosaport.frontends.onnx.nodes import Node

_FIRST, _ALL = slice(0, 1), slice(None)

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")

_SELECTING = {
    **dict.fromkeys(
        (
            *RESHAPES, "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "GlobalMaxPool",
            "MaxPool", "Pad", "ReduceMax", "ReduceMin", "Resize", "ReverseSequence", "Slice", "SpaceToDepth",
            "Split", "Tile", "Transpose", "Upsample",
        ),
        _FIRST,
    ),
    **dict.fromkeys(("Concat", "Max", "Min"), _ALL),
    "Where": slice(1, 3),
}  # fmt: skip

POINTWISE = frozenset((
    "Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil", "Celu", "Clip", "Cos",
    "Cosh", "Div", "Elu", "Equal", "Erf", "Exp", "Expm1", "FastGelu", "Floor", "Gelu", "Greater",
    "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less", "LessOrEqual", "Log",
    "Log1p", "Max", "Min", "Mish", "Mul", "Neg", "PRelu", "Pow", "QuickGelu", "Reciprocal", "Relu", "Round",
    "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish",
    "Tan", "Tanh", "ThresholdedRelu", "Where",
))  # fmt: skip
"""Each element of the result depends only on the same element of each operand."""

CLAMPS = ("Clip", "Relu")


def selected_inputs(node: Node) -> range | None:
    """For an operator whose result only picks among the elements of some inputs, their positions.

    Rounding keeps the order of values, so such an operator may work on the integers instead.
    """
    if node.op_type not in _SELECTING:
        return None
    if node.op_type in ("Resize", "Upsample") and (
        node.attrs.get("mode", "nearest") != "nearest"
        or node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    ):
        return None
    return range(len(node.inputs))[_SELECTING[node.op_type]]
