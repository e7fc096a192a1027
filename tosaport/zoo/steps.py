"""The work on one model: each stage's check, then the user's next tool."""

from __future__ import annotations

import errno
import math
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import Refusal, TosaportError, UnsupportedError
from tosaport.formats.files import reporting
from tosaport.loading import load
from tosaport.program import Program
from tosaport.summary import op_counts
from tosaport.validate.checking import check
from tosaport.validate.images import ImageOptions
from tosaport.validate.report import Report
from tosaport.zoo.keys import IMAGE_KEYS, LOAD_KEYS
from tosaport.zoo.results import StageResult
from tosaport.zoo.task import THEN, Task

MESSAGE_LIMIT = 2000
SQNR_LIMIT_DB = 300.0
"""Stands in for an infinite figure, which JSON cannot hold and a baseline must still compare."""

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PLACEHOLDER = re.compile(r"\{(output|model|scratch)\}")
_SAVED_AS = {"tosa": "model.tosa", "linalg": "model.mlir", "spirv": "model", "spirv-graph": "model.vgf"}


class StepOutcome(NamedTuple):
    """One step's part of an `Outcome`."""

    result: StageResult
    page: str = ""
    is_repeatable: bool = True
    ran: bool = True


class Steps:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._program: Program | None = None

    def run(self, step: str) -> StepOutcome:
        """`step` is a stage, or "then"."""
        seconds: dict[str, float] = {}
        try:
            outcome = self._next_tool(seconds) if step == THEN else self._check(step, seconds)
        except Exception as error:  # even a fault of ours must cost one row, not the run
            causes = list(_causes(error))
            outcome = StepOutcome(
                _failure(error),
                is_repeatable=not any(isinstance(cause, OSError | MemoryError) for cause in causes),
                ran=not any(isinstance(cause, OSError) and cause.errno in _DISK_FULL for cause in causes),
            )
        outcome.result.seconds = seconds
        outcome.result.message = outcome.result.message[:MESSAGE_LIMIT]
        return outcome

    def _options(self, keys: Container[str]) -> dict[str, Any]:
        return {key: value for key, value in self.task.options.items() if key in keys}

    def _converted(self) -> Program:
        if self._program is None:
            self._program = load(self.task.paths["model"], **self._options(LOAD_KEYS))
        return self._program

    def _check(self, stage: str, seconds: dict[str, float]) -> StepOutcome:
        with _timed(seconds, "convert"):
            program = self._converted().lower(stage)
        options = {key: value for key, value in self.task.options.items() if key not in IMAGE_KEYS}
        if stage != "spirv":
            options.pop("device", None)
        files: dict[str, Any] = {role: path for role, path in self.task.paths.items() if role != "model"}
        options |= {"images": ImageOptions(**self._options(IMAGE_KEYS)), "figures": self.task.wants_pages}
        with _timed(seconds, "check"):
            report = check(self.task.paths["model"], program=program, **files, **options)
        result = _stage_result(report, stage)
        result.ops = op_counts(program)
        return StepOutcome(result, report.to_html() if self.task.wants_pages else "")

    def _next_tool(self, seconds: dict[str, float]) -> StepOutcome:
        """Runs on the first stage's saved form, with no shell."""
        stage = self.task.stages[0]
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, _SAVED_AS[stage])
            with _timed(seconds, "convert"):
                self._converted().lower(stage).save(output)
            places = {"{output}": str(output), "{model}": str(self.task.paths["model"]), "{scratch}": folder}
            words = [_PLACEHOLDER.sub(lambda found: places[found[0]], word) for word in self.task.then]
            with _timed(seconds, "run"), reporting("run", Path(words[0])):
                done = subprocess.run(words, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, check=False)
        if done.returncode == 0:
            return StepOutcome(StageResult("ok"))
        said = done.stdout.decode(errors="replace").strip()[-MESSAGE_LIMIT // 2 :]
        message = f"{Path(words[0]).name} {ending(done.returncode)}\n{said}".strip()
        return StepOutcome(StageResult("error", message), is_repeatable=done.returncode > 0)


def ending(status: int) -> str:
    """How a process ended, by its exit status."""
    if status >= 0:
        return f"exited with {status}"
    names = {number.value: number.name for number in signal.Signals}
    hint = ", as happens when the machine runs out of memory" if -status == signal.SIGKILL else ""
    return f"was killed by {names.get(-status, f'signal {-status}')}{hint}"


def _failure(error: Exception) -> StageResult:
    if isinstance(error, UnsupportedError | Refusal):
        return StageResult("unsupported", "\n".join(error.messages()))
    if isinstance(error, TosaportError):
        return StageResult("error", "\n".join(error.messages()))
    if isinstance(error, MemoryError):
        return StageResult("out of memory", "an allocation failed")
    return StageResult("error", f"{type(error).__name__}: {error}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[name] = round(time.perf_counter() - start, 4)


def _stage_result(report: Report, stage: str) -> StageResult:
    checked = report.stage(stage)
    if checked.refused:
        return StageResult("unsupported", checked.refused)
    status = "ok" if report.ok else "error" if checked.error else "mismatch"
    max_error = max((output.max_error for output in checked.outputs.values()), default=math.nan)
    return StageResult(
        status,
        "\n".join(report.problems),
        max_error if math.isfinite(max_error) else None,
        checked.bit_exact,
        report.reference,
        _quality(report),
    )


def _quality(report: Report) -> dict[str, float]:
    figures = {}
    if report.against and report.against.outputs:
        least = np.min(list(report.against.outputs.values()))  # a NaN, if there is one
        limit = SQNR_LIMIT_DB
        figures["sqnr_db"] = float(np.nan_to_num(least, nan=-limit, posinf=limit, neginf=-limit))
    if report.scores:
        shares = {"agreement": report.scores.agreement, "accuracy": report.scores.accuracy}
        figures |= {
            name: share for name, share in shares.items() if share is not None and math.isfinite(share)
        }
    return figures
