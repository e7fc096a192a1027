"""ONNX's standard backend API, on tosaport's numpy executors.

    import tosaport.onnx_backend as backend
    outputs = backend.prepare(model).run([x])

The API gives shapes only with the data, and TOSA needs them first. So a model whose shapes are not all
declared, or depend on an input's values, is converted when it is run, for that call's shapes and values.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tosaport.errors import ModelError, TosaportError, refusing_whole_model, unknown_name
from tosaport.frontends.onnx.boundary import declared_element
from tosaport.frontends.onnx.decoding import declared_types
from tosaport.frontends.onnx.limits import NEWEST_OPSET
from tosaport.frontends.onnx.nodes import Declared
from tosaport.frontends.onnx.problems import NeedsConstants
from tosaport.ir import Array, Shape
from tosaport.loading import load
from tosaport.program import Program

_KEPT_PROGRAMS = 8

_Frozen = tuple[str, np.dtype[Any], Shape, bytes]


def _frozen(name: str, array: Array) -> _Frozen:
    return name, array.dtype, array.shape, array.tobytes()


class TosaportRep(BackendRep):
    """A prepared model. `stage` is the one to run, and `keywords` are options of `tosaport.load`."""

    def __init__(self, model: onnx.ModelProto, stage: str = "tosa", **keywords: Any) -> None:
        if keywords.get("inputs"):
            raise ModelError("the backend runs a model from its own inputs; cut it with tosaport.load")
        self._model, self._stage, self._keywords = model, stage, keywords
        self._fixed = dict(keywords.pop("constants", None) or {})
        self._shapes = dict(keywords.pop("shapes", None) or {})
        graph = model.graph
        stored = {
            tensor.name for tensor in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        }
        unfixed = [entry.name for entry in graph.input if entry.name not in self._fixed]
        self._names = [name for name in unfixed if name not in stored]
        self._defaulted = stored.intersection(unfixed)
        self._parameters: set[str] = set()
        self._program = lru_cache(_KEPT_PROGRAMS)(self._convert)
        declared = declared_types(graph)
        types = {name: declared.get(name, Declared()) for name in self._names}
        with refusing_whole_model():
            for name, entry in types.items():
                declared_element(name, entry)
        if all(entry.is_static for entry in types.values()):
            self._try_converting(tuple(entry.sizes for entry in types.values()), ())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is an array, a list in the model's order, or a dict by name.

        A dict may also replace an initializer that the model lists as an input.
        """
        feed = self._by_name(inputs)
        shapes = tuple(feed[name].shape for name in self._names)
        program = None
        while program is None:
            frozen = sorted(self._parameters | self._defaulted.intersection(feed))
            program = self._try_converting(shapes, tuple(_frozen(name, feed[name]) for name in frozen))
        outputs = program.run({port.name: feed[port.name] for port in program.inputs})
        names = self._keywords.get("outputs") or [entry.name for entry in self._model.graph.output]
        return namedtupledict("Outputs", names)(*(outputs[name] for name in names))

    def _try_converting(self, shapes: tuple[Shape, ...], frozen: tuple[_Frozen, ...]) -> Program | None:
        """None if more inputs have to be frozen, which are then among the parameters."""
        try:
            return self._program(shapes, frozen)
        except NeedsConstants as error:
            if self._parameters.issuperset(error.inputs):
                raise
            self._parameters.update(error.inputs)
            return None

    def _convert(self, shapes: tuple[Shape, ...], frozen: tuple[_Frozen, ...]) -> Program:
        constants = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in frozen}
        sizes = dict(zip(self._names, shapes, strict=True)) | self._shapes
        program = load(self._model, shapes=sizes, constants=self._fixed | constants, **self._keywords)
        return program.lower(self._stage)

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            arrays = list(inputs) if isinstance(inputs, Sequence) else [inputs]
            if len(arrays) != len(self._names):
                raise ModelError(f"the model takes {len(self._names)} inputs; found {len(arrays)}")
            inputs = dict(zip(self._names, arrays, strict=True))
        for name in inputs:
            if name not in self._names and name not in self._defaulted:
                raise unknown_name("input", name, self._names)
        for name in self._names:
            if name not in inputs:
                raise ModelError(f'no data for "{name}"')
        return {name: np.asarray(data) for name, data in inputs.items()}


class TosaportBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """False if the model is refused whatever its inputs, as far as its declared shapes show that."""
        try:
            cls.prepare(model, device, **kwargs)
        except TosaportError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> TosaportRep:
        if not cls.supports_device(device):
            raise ModelError(f'the backend runs on "CPU"; found "{device}"')
        # ONNX's test runner passes its tolerances along.
        keywords = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return TosaportRep(model, **keywords)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`inputs` has one array for each input that the node does not leave out."""
        names = list(filter(None, node.input))
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        feed = {name: np.asarray(data) for name, data in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else NEWEST_OPSET)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = TosaportBackend.is_compatible
prepare = TosaportBackend.prepare
run_model = TosaportBackend.run_model
run_node = TosaportBackend.run_node
supports_device = TosaportBackend.supports_device
