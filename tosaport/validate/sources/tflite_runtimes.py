"""LiteRT's kernel sets and TFLite Micro, run in a child process."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import itertools
import math
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tosaport.ir import Array
from tosaport.validate.sources.model import Cut, RuntimeRefusal, Tensors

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
_per_thread = threading.local()


class _Worker:
    """One child serves every model of a thread, since starting it takes longer than most checks."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.dropped: list[int] = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("tflite_worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # It multiplies no matrices in numpy, and idle BLAS threads would spin against ours.
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        )
        self._stop = weakref.finalize(self, _stop, self._process, self._log)

    @property
    def is_usable(self) -> bool:
        return self._stop.alive and self.owner == os.getpid()

    def ask(self, action: str, key: int, *arguments: Any) -> Any:
        """Raises RuntimeError, with the runtime's own words."""
        assert self._process.stdin and self._process.stdout
        dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
        logged = self._log.seek(0, os.SEEK_END)
        try:
            pickle.dump((action, key, dropped, *arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            succeeded, reply = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            succeeded, reply = False, f"it crashed with status {self._process.wait()}"
        except BaseException:  # an interrupt leaves the pipes out of step
            self._stop()
            raise
        if succeeded:
            return reply
        self._log.seek(logged)
        said = self._log.read(300).decode(errors="replace")
        if self._process.poll() is not None:
            self._stop()
        raise RuntimeError(" ".join(f"{reply} {said}".split()))


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with suppress(OSError), log, process:
        pass


def start_worker() -> _Worker:
    """This thread's child, which goes on starting in the background if it is new."""
    worker: _Worker | None = getattr(_per_thread, "worker", None)
    if worker is None or not worker.is_usable:
        worker = _per_thread.worker = _Worker()
    return worker


class TfliteRuntime:
    """Every tensor is made an output, which is the one way that all the kernel sets keep it."""

    def __init__(self, model: TfliteModel, kernels: str, is_exact: bool, cut: Cut) -> None:
        self.is_exact = is_exact
        self.name = _name(kernels)
        varying = model.varying(cut.inputs) - set(cut.inputs)
        made = [name for node in model.between(cut.inputs, cut.outputs) for name in node.outputs]
        shown = [name for name in made if name in varying and model.dtype(name) is not None]
        self._inputs, self._overridden = list(cut.inputs), list(cut.overridden)
        self._outputs = list(dict.fromkeys((*cut.outputs, *shown)))
        file = model.cut(cut, shown)
        elements = sum(math.prod(model.shape(name.partition("::")[0]) or ()) for name in file.indices)
        arena_size = (1 << 20) + _ARENA_BYTES_PER_ELEMENT * elements
        self._model = (kernels, file.data, arena_size, len(self._outputs))
        self._open()

    def _open(self) -> None:
        self._host, self._key = start_worker(), next(_keys)
        self._drop = weakref.finalize(self, self._host.dropped.append, self._key)
        self._is_used = False
        self._ask("open", *self._model)

    def _ask(self, action: str, *arguments: Any) -> Any:
        try:
            return self._host.ask(action, self._key, *arguments)
        except RuntimeError as error:
            raise RuntimeRefusal(f"{self.name}: {error}") from None

    def run(self, inputs: Tensors, overrides: Tensors | None = None) -> dict[str, Array]:
        if not self._host.is_usable:
            self._open()
        arrays = [inputs[name] for name in self._inputs] + [
            (overrides or {})[name] for name in self._overridden
        ]
        self._is_used = True
        results = self._ask("run", [np.require(array, requirements=["C", "A"]) for array in arrays])
        named = zip(self._outputs, results, strict=True)
        return {**{name: np.asarray(array) for name, array in named if array is not None}, **inputs}

    def reset(self) -> None:
        """Starts afresh, since the interpreter's own reset leaves resource variables as they are."""
        if self._is_used:
            self._drop()
            self._open()


def _name(kernels: str) -> str:
    if kernels != "micro":
        return f"LiteRT {importlib.metadata.version('ai-edge-litert')}, {KERNEL_SETS[kernels]}"
    if importlib.util.find_spec("tflite_micro") is None:
        raise RuntimeRefusal("TFLite Micro is not installed; install tosaport[micro]")
    return "TFLite Micro"
