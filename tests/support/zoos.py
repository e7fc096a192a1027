"""Small zoos, and running them."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import onnx
import psutil

from tests.support.cli import start_tosaport, tosaport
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
        return [
            "zoo",
            "run",
            source,
            "--cache-dir",
            self.folder / "cache",
            "--json",
            self.folder / "run.json",
            *more,
        ]

    def run(self, source, *more, status=0):
        return tosaport(*self._arguments(source, more), status=status)

    def start(self, source, *more):
        return start_tosaport(*self._arguments(source, more))

    def models(self):
        return {
            model["name"]: model for model in json.loads((self.folder / "run.json").read_text())["models"]
        }

    def statuses(self):
        return {name: model["status"] for name, model in self.models().items()}
