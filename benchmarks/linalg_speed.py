"""CPU time of one inference as TOSA, as named linalg and as generalized linalg.

Usage: OPENBLAS_NUM_THREADS=1 python benchmarks/linalg_speed.py MODELS_FOLDER [NAME...]
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import tosaport
from tosaport.lowering.linalg import generalize
from tosaport.validate.generate import generate_inputs

ROUNDS = 9


def sample_inputs(program, entry):
    inputs = generate_inputs(program.inputs, seed=0)
    for name in inputs.keys() & entry.get("values", {}):
        inputs[name] = np.clip(inputs[name], *entry["values"][name]).astype(inputs[name].dtype)
    return inputs


def least_times(programs, inputs):
    """In milliseconds. The programs take turns, so that a busy machine slows them alike."""
    times = [[] for _ in programs]
    for _ in range(ROUNDS):
        for program, own in zip(programs, times, strict=True):
            start = time.process_time()
            program.run(inputs)
            own.append(time.process_time() - start)
    return [1e3 * min(own) for own in times]


def main(folder, names):
    print(f"{'model':32}{'TOSA':>9}{'linalg':>9}{'generic':>9}{'linalg/TOSA':>13}{'generic/named':>15}")
    ratios = []
    for entry in json.loads((folder / "index.json").read_text()):
        path = folder / entry["file"]
        if path.parent.name == "bad" or (names and path.stem not in names):
            continue
        program = tosaport.load(path, shapes=entry.get("shapes", {}))
        named, generic = program.lower("linalg"), program.lower("linalg")
        generalize(generic.module)
        times = least_times([program, named, generic], sample_inputs(program, entry))
        ratios.append((times[1] / times[0], times[2] / times[1]))
        print(f"{path.name:32}" + "{:9.2f}{:9.2f}{:9.2f}{:13.2f}{:15.2f}".format(*times, *ratios[-1]))
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"{label:59}" + "{:13.2f}{:15.2f}".format(*map(summary, zip(*ratios, strict=True))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
