"""What a zoo run costs beyond its checks, and how it scales: python -m benchmarks.zoo_speed [COUNT]"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.measure import TOSAPORT, process_cost
from tests.support.onnx_small import parse
from tests.support.outside import shared

SMALL = "g (float[1, 4, 8, 8] x) => (y) { c = Conv(x, w) y = Relu(c) }"


def run(zoo, cache, *options):
    """Seconds for the whole run, and those that the models' own conversions and checks took."""
    report = cache / "run.json"
    command = [TOSAPORT, "zoo", "run", zoo, "--cache-dir", cache, "--json", report, *options]
    seconds = process_cost([*command, "--baseline", cache / "baseline.json", "--update"], rounds=1).seconds
    stages = [
        stage for model in json.loads(report.read_text())["models"] for stage in model["stages"].values()
    ]
    return seconds, sum(sum(stage["seconds"].values()) for stage in stages)


def main(count):
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch, "models"), Path(scratch, "cache")
        folder.mkdir()
        for seed in range(count):
            weights = {"w": np.random.default_rng(seed).standard_normal((4, 4, 3, 3), np.float32)}
            onnx.save(parse(SMALL, constants=weights), folder / f"{seed}.onnx")
        whole, own = run(folder, cache)
        each, overhead = whole / count, (whole - own) / count
        print(f"{count} small models: {each:.3f} s each, {overhead:.3f} s of it outside the check")
        print(f"again, with nothing changed: {run(folder, cache)[0]:.2f} s in all", flush=True)
        for label, zoo in (("small models", folder), ("shared models", shared("models"))):
            one, two = (run(zoo, cache, "--no-cache", "--jobs", jobs)[0] for jobs in (1, 2))
            print(f"{label}: {one:.1f} s with one job, {two:.1f} s with two: {one / two:.2f}x", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
