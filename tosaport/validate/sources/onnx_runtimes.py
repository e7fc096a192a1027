"""onnxruntime, and ONNX's own evaluator for the models that onnxruntime cannot run, or runs wrongly."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tosaport.frontends.onnx.messages import pb
from tosaport.ir import Array
from tosaport.validate.sources.model import Cut, RuntimeRefusal, Tensors
from tosaport.validate.sources.onnx_departures import departure, may_trap
from tosaport.validate.sources.onnx_nans import float_choices, has_nan, let_nans_win
from tosaport.validate.sources.onnx_protos import dtype_coded, is_numpys_own, make_tensor

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

_FATAL_ONLY = 4


def override_name(name: str) -> str:
    return f"{name}::override"


def _feeds(inputs: Tensors, overrides: Tensors | None) -> dict[str, Array]:
    return {**inputs, **{override_name(name): array for name, array in (overrides or {}).items()}}


@contextmanager
def _refusing(runtime: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # neither runtime's errors share a narrower base
        raise RuntimeRefusal(f"{runtime}: {str(error).strip()[:400]}") from None


class OnnxRuntime:
    """`optimized` gives the runtime as it is deployed. Showing a tensor would stop it fusing, so that
    reports only the outputs."""

    def __init__(self, model: OnnxModel, cut: Cut, optimized: bool = False) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a user's model is nobody else's business
        import onnxruntime as ort

        self.name = f"onnxruntime {ort.__version__}, optimizations {'on' if optimized else 'off'}"
        self.is_exact = not optimized
        self._model, self._cut = model, cut
        self._nodes = model.between(cut.inputs, cut.outputs)
        self._nan_keeper: OnnxRuntime | None = None
        if not optimized and (wrong := departure(model, self._nodes)):
            raise RuntimeRefusal(f"{self.name}: {wrong}")
        options = ort.SessionOptions()
        options.enable_cpu_mem_arena = False  # it would keep twice the memory of the tensors shown
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # The default u8 x s8 kernels can saturate on x86.
            options.add_session_config_entry("session.x64quantprecision", "1")
            options.add_session_config_entry("session.disable_prepacking", "1")
        proto = model.cut(cut, exposed=not optimized)
        if folder := model.weights.locate(proto.graph.initializer):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        with _refusing(self.name):
            # Falling back would print to stdout, and then try the same provider again.
            self._session = ort.InferenceSession(
                proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
            )
        self._names = [entry.name for entry in self._session.get_outputs() if entry.type.startswith("tensor")]

    def run(
        self, inputs: Tensors, overrides: Tensors | None = None, meanwhile: Callable[[], object] | None = None
    ) -> dict[str, Array]:
        tensors = self._run(inputs, overrides)
        is_plain_reference = self.is_exact and self._cut.edit is None
        if not is_plain_reference or not has_nan(choices := float_choices(self._model, self._nodes, tensors)):
            return tensors
        if self._nan_keeper is None:
            cut = self._cut._replace(edit=partial(let_nans_win, choices=choices))
            self._nan_keeper = OnnxRuntime(self._model, cut)
        return self._nan_keeper._run(inputs, overrides)

    def _run(self, inputs: Tensors, overrides: Tensors | None) -> dict[str, Array]:
        if may_trap(self._nodes, inputs):
            raise RuntimeRefusal(f"{self.name}: it may crash as it divides the least integer")
        with _refusing(self.name):
            feeds = {name: _to_ort(array) for name, array in _feeds(inputs, overrides).items()}
            values = self._session.run_with_ort_values(self._names, feeds)
        return {**dict(zip(self._names, map(_from_ort, values), strict=True)), **inputs}

    def reset(self) -> None:
        """An ONNX model has no state."""


def _to_ort(array: Array) -> Any:
    from onnxruntime import OrtValue

    if is_numpys_own(array.dtype):
        return OrtValue.ortvalue_from_numpy(np.require(array, requirements=["C", "A"]))
    # numpy lacks the type, and onnxruntime packs the narrow ones.
    tensor = make_tensor(array)
    value = OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, min(len(tensor.raw_data), value.tensor_size_in_bytes()))
    return value


def _from_ort(value: Any) -> Array:
    code = value.element_type()
    if is_numpys_own(dtype_coded(code)):
        return np.asarray(value.numpy())
    from onnx import numpy_helper

    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(pb.TensorProto(dims=value.shape(), data_type=code, raw_data=data))


class OnnxEvaluator:
    is_exact = True

    def __init__(self, model: OnnxModel, cut: Cut) -> None:
        import onnx
        from onnx.reference import ReferenceEvaluator

        self.name = (
            f"the reference evaluator of onnx {onnx.__version__}, as onnxruntime cannot be the reference"
        )
        proto = model.cut(cut, exposed=True)
        model.weights.embed(proto.graph.initializer)
        with _refusing("onnx's reference evaluator"):
            self._evaluator = ReferenceEvaluator(proto)

    def run(
        self, inputs: Tensors, overrides: Tensors | None = None, meanwhile: Callable[[], object] | None = None
    ) -> dict[str, Array]:
        with _refusing("onnx's reference evaluator"), np.errstate(all="ignore"):
            results = self._evaluator.run(None, _feeds(inputs, overrides))
        named = zip(self._evaluator.output_names, results, strict=True)
        tensors = {name: np.asarray(r) for name, r in named if isinstance(r, np.ndarray | np.generic)}
        return {**tensors, **inputs}

    def reset(self) -> None:
        """An ONNX model has no state."""
