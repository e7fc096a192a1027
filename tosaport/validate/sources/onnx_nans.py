"""Makes a NaN win in the nodes that choose among floats, as it does in ONNX's evaluator and in numpy.

ONNX's text is silent there, and onnxruntime keeps or drops a NaN according to where it lies.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tosaport.frontends.onnx.messages import pb
from tosaport.ir import Array
from tosaport.validate.sources.model import Node, Tensors
from tosaport.validate.sources.onnx_splicing import spliced

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

_EXTREMES = ("ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool")
_PLACES = ("ArgMax", "ArgMin", "Hardmax")
_SCATTERS = ("ScatterElements", "ScatterND")
_CHOICES_AT = {
    **dict.fromkeys((*_EXTREMES, *_PLACES), (0,)),
    **dict.fromkeys(_SCATTERS, (0, 2)),
    "Clip": (1, 2),
}


def float_choices(model: OnnxModel, nodes: Iterable[Node], tensors: Tensors) -> dict[str, list[Array]]:
    """What each such node chose among, by its first output."""
    choices = {}
    for node in (node for node in nodes if node.op in _CHOICES_AT):
        if node.op in _SCATTERS and model.attribute(node, "reduction") not in (b"max", b"min"):
            continue
        names = [name for at, name in enumerate(node.inputs) if name and at in _CHOICES_AT[node.op]]
        arrays = [tensors[name] if name in tensors else model.constant(name) for name in names]
        if floats := [array for array in arrays if array is not None and array.dtype.kind == "f"]:
            choices[node.outputs[0]] = floats
    return choices


def has_nan(choices: Mapping[str, list[Array]]) -> bool:
    return any(np.isnan(array.max(initial=0)) for arrays in choices.values() for array in arrays)


def let_nans_win(graph: pb.GraphProto, choices: Mapping[str, list[Array]]) -> None:
    nodes: list[pb.NodeProto] = []
    for proto in map(copy.copy, graph.node):
        arrays = choices.get(proto.output[0])
        nodes += _keeping_nans(proto, arrays[0].dtype) if arrays else [proto]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _keeping_nans(proto: pb.NodeProto, dtype: np.dtype[Any]) -> list[pb.NodeProto]:
    if proto.op_type == "Clip":
        bounds = [f"x{at}" for at, name in enumerate(proto.input) if at and name]
        # Unlike Clip, Max keeps a NaN.
        text = f"y = Itself(x0)  bound = Max({', '.join(bounds)})  has = IsNaN(bound)"
        return spliced(proto, f"{text}  y0 = Where(has, bound, y)")
    is_least = proto.op_type.endswith("Min") or any(entry.s == b"min" for entry in proto.attribute)
    sign = -1 if is_least else 1
    numbers = {"nan": np.nan, "best": sign * np.inf, "next": sign * np.finfo(dtype).max}
    constants = {name: np.array(number, dtype) for name, number in numbers.items()}
    return spliced(proto, _text(proto, is_least), **constants)


def _text(proto: pb.NodeProto, is_least: bool) -> str:
    """With the NaNs alone made the best, the node itself finds where they are."""
    text = ""
    for at in _CHOICES_AT[proto.op_type]:
        text += f"""
            isnan{at} = IsNaN(x{at})  capped{at} = {"Max" if is_least else "Min"}(x{at}, next)
            ranked{at} = Where(isnan{at}, best, capped{at})"""
    ranked = "ranked0, x1, ranked2" if proto.op_type in _SCATTERS else "ranked0"
    if proto.op_type in _PLACES:
        return f"{text}  y0 = Itself({ranked})"
    indices = ", unused" * (len(proto.output) - 1)
    return f"""{text}
        winners = Itself({ranked})  has = {"Less" if is_least else "Greater"}(winners, next)
        y{indices} = Itself(x0)  y0 = Where(has, nan, y)"""
