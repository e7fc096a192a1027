"""ONNX's node cases, with their parameters frozen as real models hold them.

for case in node_cases("conv"):             # by a regular expression over names
    program = case.load()                   # may raise UnsupportedError
    assert not case.mismatch(program.lower("linalg").run(case.inputs))
"""

import pickle
import re
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import tosaport
from tests.support.outside import JUDGES
from tosaport.formats.files import writing

# The suite passes axes, shapes and scales as graph inputs. These positions are frozen, and never the data.
_PARAMETERS = [
    ("Reshape|Squeeze|Unsqueeze|Expand|Tile|TopK|Split|CumSum|CumProd|Trilu|CenterCropPad", [1]),
    ("AffineGrid|Upsample|ReverseSequence|Reduce.*", [1]),
    ("Slice", [1, 2, 3, 4]),
    ("Pad|Resize", [1, 2, 3]),
    ("ConstantOfShape|.*Window|Loop", [0]),
    ("Range", [0, 1, 2]),
    ("OneHot|Clip|Dropout|Col2Im|DFT|QuantizeLinear|DequantizeLinear", [1, 2]),
    ("STFT", [1, 3]),
    ("MelWeightMatrix", [0, 1, 2, 3, 4]),
    ("MaxUnpool", [2]),
    ("NonMaxSuppression", [2, 3, 4]),
    ("QLinearConv|QLinearMatMul", [1, 2, 4, 5, 6, 7]),
    ("ConvInteger|MatMulInteger", [2, 3]),
    ("LSTM|GRU|RNN", [4]),
]


@dataclass(frozen=True)
class NodeCase:
    name: str
    model: bytes
    constants: dict
    inputs: dict
    outputs: dict
    rtol: float
    atol: float

    def load(self, **keywords):
        shapes = {name: array.shape for name, array in self.inputs.items() if isinstance(array, np.ndarray)}
        return tosaport.load(self.model, shapes=shapes, constants=self.constants, **keywords)

    def mismatch(self, outputs, strict=False):
        """What is wrong with `outputs`, or "" if nothing is.

        `strict` allows only the case's own tolerance, which for a few is finer than their arithmetic:
        onnxruntime misses it too. Otherwise a float may also be off by a rounding of the largest output.
        """
        if list(outputs) != list(self.outputs):
            return f"outputs {list(outputs)}, not {list(self.outputs)}"
        faults = (self._fault(outputs[name], expected, strict) for name, expected in self.outputs.items())
        return "; ".join(f"{name}: {fault}" for name, fault in zip(outputs, faults, strict=True) if fault)

    def _fault(self, found, expected, strict):
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return f"{found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
        if "float" in expected.dtype.name:
            wide = expected.astype(np.float64)
            # ONNX's own runner gives bfloat16 this much, whatever the case says.
            rtol = max(self.rtol, 2**-6 if expected.dtype.name == "bfloat16" else 0)
            atol = self.atol + (0 if strict else _rounding_of_largest(expected))
            wrong = ~np.isclose(found.astype(np.float64), wide, rtol, atol, equal_nan=True)
        else:
            wrong = found != expected
        return f"{wrong.sum()} differ: {found[wrong][:3]}, not {expected[wrong][:3]}" if wrong.any() else ""


def _rounding_of_largest(array):
    wide = np.abs(array.astype(np.float64))
    epsilon = {"float16": 2**-10, "float32": 2**-23, "float64": 2**-23}.get(array.dtype.name, 0)
    return epsilon * wide[np.isfinite(wide)].max(initial=1)


def node_cases(pattern=""):
    return [case for case in _cached() if re.search(pattern, case.name)]


@cache
def _cached():
    path = JUDGES.parent / f"node-cases-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        with writing(path) as stream:
            pickle.dump([vars(case) for case in _collect()], stream)
    return [NodeCase(**fields) for fields in pickle.loads(path.read_bytes())]


def _collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    for case in cases:
        graph = case.model.graph
        inputs, outputs = (
            {entry.name: _plain(data) for entry, data in zip(entries, arrays, strict=False)}
            for entries, arrays in zip((graph.input, graph.output), case.data_sets[0], strict=True)
        )
        frozen = _parameter_names(graph)
        constants = {
            n: inputs.pop(n) for n in list(inputs) if n in frozen and isinstance(inputs[n], np.ndarray)
        }
        name = case.name.removeprefix("test_")
        yield NodeCase(name, case.model.SerializeToString(), constants, inputs, outputs, case.rtol, case.atol)


def _plain(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic | int | float) else data


def _parameter_names(graph):
    return {
        node.input[position]
        for node in graph.node
        for ops, positions in _PARAMETERS
        if re.fullmatch(ops, node.op_type)
        for position in positions
        if position < len(node.input)
    }
