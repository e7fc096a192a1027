"""Runs tasks on this machine, each through a supervisor process that is kept for the next."""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
from contextlib import suppress
from typing import Protocol

from tosaport.zoo.task import Outcome, Task

# Models run side by side, so each keeps to one core. That also makes results independent of --jobs.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")


class Backend(Protocol):
    """`run` blocks, and may be called from several threads. `close` ends the calls in progress too."""

    def run(self, task: Task) -> Outcome: ...

    def close(self) -> None: ...


def lost(task: Task, reason: str) -> Outcome:
    return Outcome.not_run(task.name, task.steps, f"lost worker: {reason}")


class LocalPool:
    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._started: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def run(self, task: Task) -> Outcome:
        supervisor = self._available()
        assert supervisor.stdin is not None and supervisor.stdout is not None
        try:
            if self._is_closed:
                supervisor.stdin.close()
            pickle.dump(task, supervisor.stdin)
            supervisor.stdin.flush()
            outcome: Outcome = pickle.load(supervisor.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return lost(task, f"its supervisor ended with status {supervisor.wait()}")
        self._idle.put(supervisor)
        return outcome

    def _available(self) -> subprocess.Popen[bytes]:
        with suppress(queue.Empty):
            while True:
                supervisor = self._idle.get_nowait()
                if supervisor.poll() is None:  # on a cluster, it may have waited for days
                    return supervisor
        return self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        supervisor = subprocess.Popen(
            # -P keeps the working folder, which may be the zoo itself, off the import path.
            [sys.executable, "-P", "-m", "tosaport.zoo.supervisor"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            start_new_session=True,
        )
        self._started.append(supervisor)
        return supervisor

    def close(self) -> None:
        """A supervisor whose input ends kills its model's process and leaves."""
        self._is_closed = True
        for supervisor in self._started:
            assert supervisor.stdin is not None
            with suppress(OSError):
                supervisor.stdin.close()
        for supervisor in self._started:
            supervisor.wait()
