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
import threading
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil

from tosaport.validate import page
from tosaport.zoo.results import ModelResult, StageResult
from tosaport.zoo.steps import StepOutcome, Steps, ending
from tosaport.zoo.task import Outcome, Task

POLL_SECONDS = 0.05
_MEGABYTE = 1 << 20
_PRELOADED_LIBRARIES = ("numpy.random", "onnxruntime")
_PRELOADED_PACKAGES = ("formats", "frontends", "lowering", "runtime", "transforms", "validate")


def _work(task: Task, steps: list[str], scratch: Path, results: Connection) -> None:
    os.setpgid(0, 0)  # so that a kill takes the user's next tool with it
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)  # and leaves no files behind
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    worker = Steps(task)
    for step in steps:
        outcome = worker.run(step)
        outcome.result.peak_memory_mb = _peak_mb()
        results.send(outcome)


def _end_with_supervisor() -> None:
    """With none, nothing would hold this process to its limits."""
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.killpg(0, signal.SIGKILL)


def _peak_mb() -> float:
    """Of this process so far, or of the user's next tool."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    unit = 1 if sys.platform == "darwin" else 1024
    return round(peak * unit / _MEGABYTE, 1)


def _resident_mb(pid: int) -> float:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [process, *process.children(recursive=True)]
        return round(sum(member.memory_info().rss for member in family) / _MEGABYTE, 1)
    return 0.0


class _Child:
    """One process, which works through `steps` until one of them kills it or breaks a limit."""

    def __init__(self, task: Task, steps: list[str], scratch: Path) -> None:
        self.task = task
        self.results, sender = multiprocessing.Pipe(duplex=False)
        fork = multiprocessing.get_context("fork")
        self.process = fork.Process(target=_work, args=(task, steps, scratch, sender))
        self.process.start()
        self.pid = self.process.pid or 0
        sender.close()

    def next_outcome(self) -> StepOutcome:
        started = time.monotonic()
        outcome = self._received(deadline=started + self.task.timeout)
        if isinstance(outcome, StepOutcome):
            return outcome
        outcome.seconds = {"check": round(time.monotonic() - started, 4)}
        return StepOutcome(outcome, is_repeatable=False)

    def _received(self, deadline: float) -> StepOutcome | StageResult:
        """What the process sent, or else what stopped it."""
        limit = self.task.memory_mb
        while self.results not in (ready := wait([self.results, sys.stdin.fileno()], POLL_SECONDS)):
            if ready:  # the parent sends nothing during a task, so it has gone
                raise SystemExit
            if time.monotonic() > deadline:
                return StageResult("timeout", f"no result after {self.task.timeout:g} s")
            if limit is not None and (used := _resident_mb(self.pid)) > limit:
                return self._out_of_memory(used)
        try:
            outcome: StepOutcome = self.results.recv()
        except (EOFError, OSError):  # the latter, halfway through a message
            self.process.join()
            return StageResult("error", f"the model's process {ending(self.process.exitcode or 0)}")
        if limit is not None and (peak := outcome.result.peak_memory_mb or 0) > limit:
            return self._out_of_memory(peak)
        return outcome

    def _out_of_memory(self, used: float) -> StageResult:
        message = f"over the limit of {self.task.memory_mb:g} MB, which --memory-mb sets"
        return StageResult("out of memory", message, peak_memory_mb=used)

    def stop(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.results.close()


def supervise(task: Task) -> Outcome:
    """After a crash or a limit, the steps that remain go on in a new process."""
    if task.wants_pages:
        page.template()  # compiled once, and not in each model's process
    stages: dict[str, StageResult] = {}
    result = ModelResult(task.name, stages, task.hashes[task.paths["model"]], versions=task.versions())
    outcome = Outcome(result, {})
    while remaining := [step for step in task.steps if step not in stages]:
        with tempfile.TemporaryDirectory(prefix="tosaport-zoo-") as scratch:
            child = _Child(task, remaining, Path(scratch))
            try:
                for step in remaining:
                    stages[step], outcome.pages[step], is_repeatable, ran = child.next_outcome()
                    if not ran:
                        return Outcome.not_run(task.name, task.steps, stages[step].message)
                    if not is_repeatable:
                        outcome.is_repeatable = False
                        break
            finally:
                child.stop()
    return outcome


def _preload() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or its uploader's thread would be running at each fork
    for library in _PRELOADED_LIBRARIES:
        with suppress(ImportError):
            import_module(library)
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
