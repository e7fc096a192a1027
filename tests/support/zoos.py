"""Small zoos, and running them."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil

from tests.support.cli import heed_interrupts, start_tosaport, tosaport
from tests.support.onnx_small import parse

MODELS = {
    "good": "g (float[4] x) => (y) { y = Tanh(x) }",
    "fine": "g (float[4] x) => (y) { y = Sigmoid(x) }",
    "refused": "g (float[4] x) => (y) { y = NonZero(x) }",
    "greedy": """g (float[1] x) => (y) <int64[1] size = {200000000}> {
        wide = Expand(x, size) bent = Exp(wide) y = ReduceMax(bent) }""",
    "endless": """g (float[1] x) => (y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w) {
            w = Abs(v) zero = Constant<value_float = 0.0>() least = ReduceMin<keepdims = 0>(w)
            more = GreaterOrEqual(least, zero) }> }""",
}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def save_with_external_weights(path, weight):
    """They go in the file "w"."""
    model = parse("g (float[4] x) => (y) { y = Mul(x, w) }", constants={"w": np.full(4, weight, np.float32)})
    model.metadata_props.add(key="location", value="Cambridge")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("w").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="w", size_threshold=0)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def model_processes(pid):
    """The processes that run a model under `pid`: those forked by a supervisor."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if all("tosaport.zoo.supervisor" in member.cmdline() for member in (process, process.parent())):
                found.append(process)
        except (psutil.Error, AttributeError):
            continue
    return found


@dataclass
class Zoo:
    folder: Path

    @property
    def report(self):
        return self.folder / "run.json"

    def add(self, name, kind=None):
        path = self.folder / "models" / f"{name}.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(parse(MODELS[kind or name]), path)
        return path

    def manifest(self, *entries):
        """An entry is a key of MODELS, then any more lines of TOML."""
        tables = []
        for entry in entries:
            name, _, more = entry.partition("\n")
            self.add(name)
            tables.append(f'[[model]]\nname = "{name}"\npath = "models/{name}.onnx"\n{more}')
        (self.folder / "zoo.toml").write_text("\n".join(tables))
        return self.folder / "zoo.toml"

    def _arguments(self, source, more):
        return ["zoo", "run", source, "--cache-dir", self.folder / "cache", "--json", self.report, *more]

    def run(self, source, *more, status=0):
        return tosaport(*self._arguments(source, more), status=status)

    def start(self, source, *more, **options):
        return start_tosaport(*self._arguments(source, more), preexec_fn=heed_interrupts, **options)

    def models(self):
        return {model["name"]: model for model in json.loads(self.report.read_text())["models"]}

    def baseline(self):
        """The names in it."""
        baseline = json.loads((self.folder / "zoo.baseline.json").read_text())
        return [model["name"] for model in baseline["models"]]

    def statuses(self):
        return {name: model["status"] for name, model in self.models().items()}
