"""Every command and Python call, on a small and a large model: python -m benchmarks.commands [MODEL...]"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import tosaport
from benchmarks.measure import TOSAPORT, best_time, model_path, process_cost
from tests.support.faults import plant_live
from tosaport.validate.generate import generate_inputs

MODELS = ("tiny_kws_int8", "mbv2_int8", "resnet50")
SAVED = {"m.tosa": "tosa", "m.mlir": "tosa", "l.mlir": "linalg", "kernels": "spirv", "m.vgf": "spirv-graph"}
COMMANDS = [
    "--help",
    "inspect MODEL",
    *(f"convert MODEL -o {name} --to {stage}" for name, stage in SAVED.items()),
    "opt m.mlir --pass canonicalize -o out.mlir",
    "opt l.mlir --pass generalize,specialize -o out.mlir",
    "run MODEL -o out.npz",
    "run MODEL -o out.npz --device vulkan",
    "check MODEL",
    "check MODEL --json out.json --html out.html",
    "reduce MODEL --program wrong.tosa -o small",
]


def save_wrong_program(model, path):
    program = tosaport.load(model)
    samples = [generate_inputs(program.inputs, seed=0)]
    plant_live(program, "padding", np.random.default_rng(0), samples)[0].save(path)


def python_calls(model, folder):
    program = tosaport.load(model)
    inputs = generate_inputs(program.inputs, seed=0)
    yield "load(MODEL)", lambda: tosaport.load(model)
    for name, stage in SAVED.items():
        lowered, path = program.lower(stage), folder / name
        if stage != "tosa":
            yield f"lower({stage})", lambda stage=stage: program.lower(stage)
        yield f"save({name})", lambda lowered=lowered, path=path: lowered.save(path)
        yield f"load({name})", lambda path=path: tosaport.load(path)
        device = "vulkan" if stage == "spirv" else "numpy"
        yield f"run, {stage} on {device}", lambda lowered=lowered, device=device: lowered.run(inputs, device)


def main(names):
    rows = defaultdict(dict)
    for name in names:
        model = model_path(name).absolute()
        with tempfile.TemporaryDirectory() as folder:
            save_wrong_program(model, Path(folder, "wrong.tosa"))
            for line in COMMANDS:
                words = [model if word == "MODEL" else word for word in line.split()]
                rows[f"tosaport {line}"][name] = process_cost(
                    [TOSAPORT, *words], rounds=3, cwd=folder
                ).seconds
            for label, call in python_calls(model, Path(folder)):
                rows[label][name] = best_time(call, rounds=3)
    print(f"{'seconds':62}" + "".join(f"{name:>16}" for name in names))
    for label, times in rows.items():
        print(f"{label:62}" + "".join(f"{seconds:16.4f}" for seconds in times.values()))


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
