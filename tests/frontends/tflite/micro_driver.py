"""Runs models in TFLite Micro, in its environment: python micro_driver.py JOBS.pickle RESULTS.pickle"""

import pickle
import sys
from pathlib import Path

import numpy as np
from tflite_micro import runtime


def run(data, output_count, calls):
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 24)
    results = []
    for arrays in calls:
        for index, array in enumerate(arrays):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(index)) for index in range(output_count)])
    return results


if __name__ == "__main__":
    jobs, results = map(Path, sys.argv[1:])
    results.write_bytes(pickle.dumps([run(*job) for job in pickle.loads(jobs.read_bytes())]))
