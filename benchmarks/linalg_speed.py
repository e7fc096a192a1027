"""CPU time of one inference as TOSA, as named linalg and as generalized linalg, and of linalg's first.

Usage: OPENBLAS_NUM_THREADS=1 python -m benchmarks.linalg_speed [NAME...]
"""

import json
import statistics
import sys
import time

import numpy as np

import tosaport
from tests.support.outside import shared
from tosaport.lowering.linalg import generalize
from tosaport.validate.generate import generate_inputs

ROUNDS = 9


def sample_inputs(program, entry):
    inputs = generate_inputs(program.inputs, seed=0)
    for name in inputs.keys() & entry.get("values", {}):
        inputs[name] = np.clip(inputs[name], *entry["values"][name]).astype(inputs[name].dtype)
    return inputs


def call_times(programs, inputs):
    """Milliseconds by round and program. The programs take turns, so that a busy machine slows them alike."""
    times = np.empty((ROUNDS, len(programs)))
    for call in np.ndindex(times.shape):
        start = time.process_time()
        programs[call[1]].run(inputs)
        times[call] = 1e3 * (time.process_time() - start)
    return times


def print_row(label, times, ratios):
    print(f"{label:32}{''.join(f'{time:9.2f}' for time in times):27}" + "".join(f"{r:15.2f}" for r in ratios))


def main(names):
    print(f"{'model':32}{'TOSA':>9}{'linalg':>9}{'generic':>9}    linalg/TOSA  generic/named    first calls")
    ratios = []
    for entry in json.loads(shared("models/index.json").read_text()):
        path = shared("models") / entry["file"]
        if path.parent.name == "bad" or (names and path.stem not in names):
            continue
        program = tosaport.load(path, shapes=entry.get("shapes", {}))
        programs = [program, program.lower("linalg"), program.lower("linalg")]
        generalize(programs[2].module)
        times = call_times(programs, sample_inputs(program, entry))
        tosa, named, generic = times.min(axis=0)
        ratios.append((named / tosa, generic / named, times[0, 1] / times[0, 0]))
        print_row(path.name, (tosa, named, generic), ratios[-1])
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print_row(label, (), map(summary, zip(*ratios, strict=True)))


if __name__ == "__main__":
    main(sys.argv[1:])
