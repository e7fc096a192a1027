"""The process that gives each model a process of its own, and holds it to its limits.

It imports the heavy libraries once and then forks, so a model pays for none of that. Tasks and outcomes
are pickled over its standard streams, which only the parent that started it can reach.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import pkgutil
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil

from tosaport.zoo.results import ModelResult, StageResult
from tosaport.zoo.steps import Steps
from tosaport.zoo.task import Outcome, Task, tool_versions

POLL_SECONDS = 0.05
_MEGABYTE = 1 << 20
_PRELOADED_PACKAGES = ("formats", "frontends", "lowering", "runtime", "transforms", "validate")


def _work(task: Task, steps: list[str], scratch: Path, results: Connection) -> None:
    os.setpgid(0, 0)  # so that a kill takes the user's next tool with it
    worker = Steps(task, scratch)
    for step in steps:
        result, page = worker.run(step)
        unit = 1 if sys.platform == "darwin" else 1024
        result.peak_memory_mb = round(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / _MEGABYTE, 1
        )
        results.send((result, page))


def _resident_mb(pid: int) -> float:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return (
            sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
            / _MEGABYTE
        )
    return 0.0


class _Child:
    """One process, which works through `steps` until one of them kills it or breaks a limit."""

    def __init__(self, task: Task, steps: list[str], scratch: Path) -> None:
        self.task = task
        self.results, sender = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.get_context("fork").Process(
            target=_work, args=(task, steps, scratch, sender)
        )
        self.process.start()
        self.pid = self.process.pid or 0
        sender.close()

    def next_result(self) -> tuple[StageResult, str] | StageResult:
        """The next step's result and page, or what stopped the process."""
        deadline = time.monotonic() + self.task.timeout
        limit = self.task.memory_mb
        while self.results not in (ready := wait([self.results, sys.stdin.fileno()], POLL_SECONDS)):
            if ready:  # the parent sends nothing during a task, so it has gone
                raise SystemExit
            if time.monotonic() > deadline:
                return StageResult("timeout", f"no result after {self.task.timeout:g} s")
            if limit is not None and (used := _resident_mb(self.pid)) > limit:
                return self._out_of_memory(used)
        try:
            result, page = self.results.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode or 0
            ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            return StageResult("error", f"the model's process {ending}")
        if limit is not None and result.peak_memory_mb > limit:
            return self._out_of_memory(result.peak_memory_mb)
        return result, page

    def _out_of_memory(self, used: float) -> StageResult:
        return StageResult(
            "out of memory", f"over the limit of {self.task.memory_mb:g} MB", peak_memory_mb=used
        )

    def stop(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.results.close()


def supervise(task: Task) -> Outcome:
    """After a crash or a limit, the steps that remain go on in a new process."""
    outcome = Outcome(
        ModelResult(task.name, {}, task.hashes[task.paths["model"]], versions=tool_versions()), {}
    )
    stages = outcome.result.stages
    while remaining := [step for step in task.steps if step not in stages]:
        with tempfile.TemporaryDirectory(prefix="tosaport-zoo-") as scratch:
            child = _Child(task, remaining, Path(scratch))
            try:
                for step in remaining:
                    answer = child.next_result()
                    if isinstance(answer, StageResult):
                        stages[step], outcome.is_repeatable = answer, False
                        break
                    stages[step], outcome.pages[step] = answer
            finally:
                child.stop()
    return outcome


def _preload() -> None:
    for package in (import_module(f"tosaport.{name}") for name in _PRELOADED_PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.", onerror=lambda _: None):
            # One that needs an absent extra or driver says so if a model ever uses it.
            with suppress(ImportError, OSError):
                import_module(module.name)
    gc.freeze()  # or the first collection in each child would copy every page


def main() -> None:
    outcomes = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Runtimes chatter on both streams.
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, sys.stdout.fileno())
    _preload()
    os.dup2(silence, sys.stderr.fileno())
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(supervise(pickle.load(sys.stdin.buffer)), outcomes)
            outcomes.flush()


if __name__ == "__main__":
    main()
