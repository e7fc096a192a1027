"""Timing a call or a process, and the models that the benchmarks share."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.outside import run_tool, shared_model, system_tool

TOSAPORT = Path(sys.executable).with_name("tosaport")
EXPORTED = Path(os.environ.get("TOSAPORT_EXPORTS", "exported"))
"""Where models/export_hugging_face.py and models/quantize_onnx.py wrote their models."""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def model_path(name):
    exported = EXPORTED / f"{name}.onnx"
    return exported if exported.exists() else shared_model(name)


def best_time(action, rounds=5, budget=6.0):
    """The best of `rounds`, or of as many as start within `budget` seconds."""
    times = []
    while len(times) < rounds and sum(times) < budget:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def process_cost(*commands, rounds=5, cwd=None):
    """The best time for `commands` one after another, and the most memory that any of them held."""
    peaks = []

    def run_all():
        for command in commands:
            run_tool(system_tool("time"), "-f", "%M", "-o", log.name, *command, cwd=cwd)
            peaks.append(int(Path(log.name).read_text()) / 1024)

    with tempfile.NamedTemporaryFile() as log:
        return Cost(best_time(run_all, rounds), max(peaks))
