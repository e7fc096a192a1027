"""LiteRT's kernel sets and TFLite Micro, run in a child process."""

from __future__ import annotations

import importlib.util
import itertools
import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tosaport.ir import Array
from tosaport.validate.sources.model import Cut, RuntimeRefusal, Tensors
from tosaport.validate.tflite_host import WorkerError, start_worker

if TYPE_CHECKING:
    from tosaport.validate.sources.tflite_model import TfliteModel

KERNEL_SETS = {
    "reference": "reference kernels",
    "micro": "",
    "optimized": "optimized kernels",
    "xnnpack": "XNNPACK",
}
_ARENA_BYTES_PER_ELEMENT = 16
_keys = itertools.count()


class TfliteRuntime:
    """LiteRT's own kernels run a whole model from the user's very file. Otherwise it is rewritten with every
    tensor as an output, which is the one way that all the kernel sets keep them."""

    def __init__(self, model: TfliteModel, kernels: str, is_exact: bool, cut: Cut) -> None:
        self.is_exact, self.name = is_exact, _name(kernels)
        varying = model.varying(cut.inputs) - set(cut.inputs)
        nodes = model.between(cut.inputs, cut.outputs)
        made = [name for node in nodes for name in node.outputs]
        shown = [name for name in made if name in varying and model.dtype(name) is not None]
        self._inputs, self._overridden = list(cut.inputs), list(cut.overridden)
        self._outputs = list(dict.fromkeys((*cut.outputs, *shown)))
        if kernels in ("reference", "optimized") and model.is_whole(cut):
            with suppress(RuntimeRefusal):  # rewriting mends what LiteRT refuses in old files
                self._open(kernels, model.path_or_content, list(map(model.index, self._outputs)))
                return
        if kernels != "micro":
            self._open(kernels, model.cut(cut, shown, {}))
            return
        shapes = model.actual_shapes(cut)
        names = {name for node in nodes for name in (*node.reads, *node.outputs)}
        elements = sum(math.prod(shapes.get(name) or model.shape(name) or ()) for name in names)
        arena_size = (1 << 20) + _ARENA_BYTES_PER_ELEMENT * elements
        self._open(kernels, model.cut(cut, shown, shapes), arena_size, len(self._outputs))

    def _open(self, *model: Any) -> None:
        self._model, self._is_used = model, False
        self._worker, self._key = start_worker(), next(_keys)
        self._drop = weakref.finalize(self, self._worker.dropped.append, self._key)
        self._ask("open", *model)

    def _ask(self, request: str, *arguments: Any, meanwhile: Callable[[], object] | None = None) -> Any:
        try:
            return self._worker.ask(request, self._key, *arguments, meanwhile=meanwhile)
        except WorkerError as error:
            raise RuntimeRefusal(f"{self.name}: {error}") from None

    def run(
        self, inputs: Tensors, overrides: Tensors | None = None, meanwhile: Callable[[], object] | None = None
    ) -> dict[str, Array]:
        if not self._worker.is_usable:
            self._open(*self._model)
        given = [inputs[name] for name in self._inputs]
        given += [(overrides or {})[name] for name in self._overridden]
        self._is_used = True
        arrays = [np.require(array, requirements=["C", "A"]) for array in given]
        named = zip(self._outputs, self._ask("run", arrays, meanwhile=meanwhile), strict=True)
        return {**{name: np.asarray(array) for name, array in named if array is not None}, **inputs}

    def reset(self) -> None:
        """Starts afresh, since the interpreter's own reset leaves resource variables as they are."""
        if self._is_used:
            self._drop()
            self._open(*self._model)


def _name(kernels: str) -> str:
    if kernels == "micro":
        if importlib.util.find_spec("tflite_micro") is None:
            raise RuntimeRefusal("TFLite Micro: it is not installed; install tosaport[micro]")
        return "TFLite Micro"
    try:
        return f"LiteRT {start_worker().ask('version')}, {KERNEL_SETS[kernels]}"
    except WorkerError as error:
        raise RuntimeRefusal(f"LiteRT: {error}") from None
