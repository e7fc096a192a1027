"""Measures the figures in docs/validation.md: python -m benchmarks.validation faults|seeds|speed|memory"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import tosaport
from tests.support.faults import FAULTS, plant_live
from tests.support.outside import shared, shared_model
from tosaport.validate import reduce
from tosaport.validate.generate import generate_inputs

_ALL = list(FAULTS)
# Another rounding mode moves only values at a boundary, which quantized ONNX allows.
_ONNX = [kind for kind in FAULTS if kind != "rounding mode"]
PLANTED = {
    "tiny_kws_int8": _ALL,
    "tiny_resnet_int8": _ALL,
    "tiny_vww_int8": _ALL,
    "mbv1_025_u8": _ALL,
    "mbv2_int8": _ALL,
    "yunet_qdq_i8": _ONNX,
    "yunet_qop_u8": _ONNX,
    "ultraface_rfb320": ["weight", "padding"],
    "tiny_resnet_f32": ["weight", "padding"],
}


def faults() -> None:
    """Two of each kind in each model, saved as .tosa and found again from the file."""
    for name, kinds in PLANTED.items():
        path, rng, tally = shared_model(name), np.random.default_rng(0), Counter[str]()
        program = tosaport.load(path)
        samples = [generate_inputs(program.inputs, index=index) for index in range(3)]
        for kind in kinds * 2:
            damaged, node, redraws = plant_live(program, kind, rng, samples)
            with tempfile.TemporaryDirectory() as folder:
                damaged.save(saved := Path(folder, "damaged.tosa"))
                wrong = tosaport.check(path, program=saved, data=samples).stages[0].first_wrong
                tally.update(planted=1, redrawn=redraws, named=int(bool(wrong and node in wrong.nodes)))
                if wrong is None or node not in wrong.nodes:
                    print(f"  missed: {kind} in {node}; found {wrong and wrong.name}")
                    continue
                small = reduce(path, program=saved, data=samples)
            tally["most ops"] = max(tally["most ops"], len(small.ops))
            tally["most nodes"] = max(tally["most nodes"], len(small.nodes))
        print(name, dict(tally), flush=True)


def seeds() -> None:
    """Every model of the test data, on ten seeds. Further arguments name the models."""
    for entry in json.loads(shared("models/index.json").read_text()):
        if entry["file"].startswith("bad/") or entry["name"] not in (sys.argv[2:] or [entry["name"]]):
            continue
        path = shared(f"models/{entry['file']}")
        reports = [tosaport.check(path, seed=seed, shapes=entry.get("shapes")) for seed in range(10)]
        print(entry["name"], f"{sum(report.ok for report in reports)} of 10 pass", flush=True)
        for report in (report for report in reports if not report.ok):
            print(f"  seed {report.seed}: {report.problems[0]}")


def _cpu_seconds() -> float:
    """Of this process and of the one that hosts LiteRT."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def speed() -> None:
    """The first figure includes conversion and starting LiteRT."""
    for count in (1, 20):
        wall, cpu = time.perf_counter(), _cpu_seconds()
        assert tosaport.check(shared_model("mbv2_int8"), samples=count).ok
        wall, cpu = (time.perf_counter() - wall) / count, (_cpu_seconds() - cpu) / count
        print(f"mbv2_int8, {count} samples: {wall:.2f} s a sample, {cpu:.2f} s of CPU")


_PEAK = """
import sys, psutil, tosaport
assert tosaport.check(sys.argv[1], data=sys.argv[2]).ok
for process in [psutil.Process(), *psutil.Process().children()]:
    print(open(f"/proc/{process.pid}/status").read().split("VmHWM:")[1].split()[0])
"""


def memory() -> None:
    """Peak memory, in a fresh process and in the one that hosts LiteRT, on a file of samples."""
    for count in (10, 1000):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "samples.npy")
            np.save(data, np.random.default_rng(0).integers(256, size=(count, 224, 224, 3), dtype=np.uint8))
            command = [sys.executable, "-c", _PEAK, str(shared_model("mbv2_int8")), str(data)]
            peaks = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
        print(f"mbv2_int8, {count} samples:", " + ".join(f"{int(peak) / 1024:.0f}" for peak in peaks), "MiB")


if __name__ == "__main__":
    {"faults": faults, "seeds": seeds, "speed": speed, "memory": memory}[sys.argv[1]]()
