"""The work on one model: each stage's check, then the user's next tool."""

from __future__ import annotations

import math
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tosaport.errors import Refusal, TosaportError, UnsupportedError
from tosaport.loading import load
from tosaport.program import Program
from tosaport.summary import op_counts
from tosaport.validate.checking import check
from tosaport.validate.images import ImageOptions
from tosaport.validate.report import Report
from tosaport.zoo.manifest import IMAGE_KEYS, LOAD_KEYS
from tosaport.zoo.results import StageResult
from tosaport.zoo.task import THEN, Task

MESSAGE_LIMIT = 2000
_PLACEHOLDER = re.compile(r"\{(output|model|scratch)\}")
_SAVED_AS = {"tosa": "model.tosa", "linalg": "model.mlir", "spirv": "model", "spirv-graph": "model.vgf"}


class Steps:
    def __init__(self, task: Task, scratch: Path) -> None:
        self.task, self.scratch = task, scratch
        self._program: Program | None = None

    def run(self, step: str) -> tuple[StageResult, str]:
        """The result of a stage or of "then", and its page if the task wants one."""
        seconds: dict[str, float] = {}
        page = ""
        try:
            result, page = (self._next_tool(seconds), "") if step == THEN else self._check(step, seconds)
        except (UnsupportedError, Refusal) as error:
            result = StageResult("unsupported", "\n".join(error.messages()))
        except TosaportError as error:
            result = StageResult("error", "\n".join(error.messages()))
        except MemoryError:
            result = StageResult("out of memory", "an allocation failed")
        except Exception as error:  # a fault of ours must cost one row, not the run
            result = StageResult("error", f"{type(error).__name__}: {error}")
        result.seconds, result.message = seconds, result.message[:MESSAGE_LIMIT]
        return result, page

    def _options(self, keys: Any) -> dict[str, Any]:
        return {key: value for key, value in self.task.options.items() if key in keys}

    def _converted(self) -> Program:
        if self._program is None:
            self._program = load(self.task.paths["model"], **self._options(LOAD_KEYS))
        return self._program

    def _check(self, stage: str, seconds: dict[str, float]) -> tuple[StageResult, str]:
        with _timed(seconds, "convert"):
            program = self._converted().lower(stage)
        options = {key: value for key, value in self.task.options.items() if key not in IMAGE_KEYS}
        if stage != "spirv":
            options.pop("device", None)
        files: dict[str, Any] = {role: path for role, path in self.task.paths.items() if role != "model"}
        images = ImageOptions(**self._options(IMAGE_KEYS))
        with _timed(seconds, "check"):
            report = check(self.task.paths["model"], program=program, images=images, **files, **options)
        result = _stage_result(report, stage)
        result.ops = op_counts(program)
        return result, report.to_html() if self.task.wants_pages else ""

    def _next_tool(self, seconds: dict[str, float]) -> StageResult:
        """Runs on the first stage's saved form, with no shell."""
        stage = self.task.stages[0]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            output = Path(folder, _SAVED_AS[stage])
            with _timed(seconds, "convert"):
                self._converted().lower(stage).save(output)
            places = {"{output}": str(output), "{model}": str(self.task.paths["model"]), "{scratch}": folder}
            words = [_PLACEHOLDER.sub(lambda found: places[found[0]], word) for word in self.task.then]
            with _timed(seconds, "run"):
                try:
                    done = subprocess.run(
                        words,
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.STDOUT,
                        check=False,
                    )
                except OSError as error:
                    return StageResult("error", f"cannot run {words[0]}: {error.strerror}")
        if done.returncode == 0:
            return StageResult("ok")
        said = done.stdout.decode(errors="replace").strip()[-MESSAGE_LIMIT // 2 :]
        return StageResult("error", f"{Path(words[0]).name} exited with {done.returncode}\n{said}".strip())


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
    figures = {
        "sqnr_db": min(report.against.outputs.values(), default=None) if report.against else None,
        "agreement": report.scores.agreement if report.scores else None,
        "accuracy": report.scores.accuracy if report.scores else None,
    }
    return {name: figure for name, figure in figures.items() if figure is not None and math.isfinite(figure)}
