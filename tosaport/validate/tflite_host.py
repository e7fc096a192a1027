"""Starts the TFLite worker and talks to it. It starts without numpy, and so while that loads here."""

from __future__ import annotations

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_ALIGNMENT = 64
_per_thread = threading.local()


class WorkerError(Exception):
    """Has the runtime's own words."""


class Worker:
    """One child serves every model of a thread, since starting it takes longer than most checks."""

    def __init__(self) -> None:
        self.dropped: list[int] = []
        self._owner = os.getpid()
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
        return self._stop.alive and self._owner == os.getpid()

    def ask(self, request: str, *arguments: Any, meanwhile: Callable[[], object] | None = None) -> Any:
        """Calls `meanwhile` while the worker is busy."""
        logged = self._log.seek(0, os.SEEK_END)
        try:
            self._send(request, *arguments)
            if meanwhile:
                meanwhile()
            succeeded, reply = self._receive()
        except BaseException:  # the pipes are now out of step
            self._stop()
            raise
        if succeeded:
            return reply
        self._log.seek(logged)
        said = self._log.read(300).decode(errors="replace")
        if self._process.poll() is not None:
            self._stop()
        raise WorkerError(" ".join(f"{reply} {said}".split()))

    def _send(self, *message: Any) -> None:
        assert self._process.stdin
        dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
        with suppress(OSError):  # it has crashed, which reading the reply shows
            pickle.dump((dropped, *message), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            pickled, sizes = pickle.load(self._process.stdout)
            return pickle.loads(pickled, buffers=_read_buffers(self._process.stdout, sizes))
        except (OSError, EOFError, pickle.UnpicklingError):
            return False, f"it crashed with status {self._process.wait()}"


def _read_buffers(stream: Any, sizes: list[int]) -> list[Any]:
    """Into one block, since numpy asks for huge pages for a large one, and small pages would cost more."""
    import numpy as np

    starts = list(itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))
    block = np.empty(starts.pop(), np.uint8)
    buffers = [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    if any(stream.readinto(buffer) != buffer.size for buffer in buffers):
        raise EOFError
    return buffers


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with suppress(OSError), log, process:
        pass


def start_worker() -> Worker:
    """This thread's child, which goes on starting in the background if it is new."""
    worker: Worker | None = getattr(_per_thread, "worker", None)
    if worker is None or not worker.is_usable:
        worker = _per_thread.worker = Worker()
    return worker
