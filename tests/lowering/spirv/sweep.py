"""Runs whole corpora as kernels, on every runner. spirv-val judges every module.

python -m tests.lowering.spirv.sweep models|traps|nodes|generated [PATTERN] [--runner NAME]...
"""

import re
import sys
import tomllib
import traceback
from collections import Counter
from unittest import mock

import click
import numpy as np

import tosaport
from tests.support.onnx_cases import node_cases
from tests.support.outside import ROOT, shared, shared_names
from tests.support.tosa_accuracy import judge_results
from tests.support.tosa_generated import cases
from tests.support.vulkan_drivers import DRIVERS, IN_NUMPY, RUNNERS, assert_valid, run_kernels, with_driver
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.spirv import compile_kernels
from tosaport.runtime.boundary import graph_inputs, user_outputs


def run_program(runner, program, feed):
    inputs = graph_inputs(program.interface, program.kernels.input_types, feed)
    return user_outputs(program.interface, *run_kernels(runner, program.kernels, inputs))


def _check(path, device, options):
    report = tosaport.check(path, stage="spirv", device=device, **options)
    return "" if report.ok and report.stage("spirv").ok else str(report)


def _check_on(runner, path, options):
    if runner in DRIVERS:
        return with_driver(runner, _check, path, "vulkan", options)
    with mock.patch("tosaport.runtime.spirv.SpirvExecutor", IN_NUMPY[runner]):
        return _check(path, "numpy", options)


def model_faults(relative, runners):
    """Against the source runtime, tensor by tensor. Each of these gives one text for each runner."""
    entries = tomllib.loads((ROOT / "models/zoo.toml").read_text())["model"]
    entry = next((entry for entry in entries if f"models/{entry.get('path')}" == relative), {})
    options = {key: entry[key] for key in ("shapes", "dims", "constants", "outputs") if key in entry}
    path = shared(relative)
    assert_valid(tosaport.load(path, **options).lower("spirv").kernels)
    return [_check_on(runner, path, options) for runner in runners]


def trap_faults(relative, runners):
    path = shared(relative)
    data, program = np.load(path.with_suffix(".npz")), tosaport.load(path).lower("spirv")
    assert_valid(program.kernels)
    feed = {port.name: data[f"in{number}"] for number, port in enumerate(program.inputs)}
    faults = []
    for runner in runners:
        outputs = enumerate(run_program(runner, program, feed).values())
        faults.append(", ".join(f"out{n}" for n, found in outputs if not _is_right(found, data[f"out{n}"])))
    return faults


def _is_right(found, expected):
    if (found.shape, found.dtype) != (expected.shape, expected.dtype) or found.dtype.kind != "f":
        return found.dtype == expected.dtype and np.array_equal(found, expected)
    rtol, atol = (1e-2, 1e-2) if found.dtype == np.float16 else (1e-4, 1e-5)
    return np.allclose(found, expected, rtol, atol, equal_nan=True)


def node_faults(case, runners):
    """None for a case that does not pass as TOSA."""
    try:
        program = case.load()
        if case.mismatch(program.run(case.inputs)):
            return None
    except (tosaport.UnsupportedError, tosaport.ModelError):
        return None
    program = program.lower("spirv")
    assert_valid(program.kernels)
    return [case.mismatch(run_program(runner, program, case.inputs)) for runner in runners]


def generated_faults(case, runners):
    """Against TOSA's reference model, within the specification's error bounds."""
    kernels = compile_kernels(lower_to_linalg(case.module()))
    assert_valid(kernels)
    return [judge_results(case, *run_kernels(runner, kernels, case.inputs())) for runner in runners]


def _files(folder):
    return shared_names(f"{folder}/*.onnx") + shared_names(f"{folder}/*.tflite")


CORPORA = {
    "models": (
        lambda: shared_names("models/onnx/*.onnx") + shared_names("models/tflite/*.tflite"),
        model_faults,
    ),
    "traps": (lambda: _files("traps"), trap_faults),
    "nodes": (node_cases, node_faults),
    "generated": (cases, generated_faults),
}


@click.command()
@click.argument("corpus", type=click.Choice(list(CORPORA)))
@click.argument("pattern", default="")
@click.option("--runner", "runners", type=click.Choice(RUNNERS), multiple=True, default=RUNNERS)
def main(corpus, pattern, runners):
    items, find_faults = CORPORA[corpus]
    total, right = 0, Counter()
    for item in items():
        name = getattr(item, "name", item)
        try:
            faults = find_faults(item, runners) if re.search(pattern, name) else None
        except Exception:
            faults = [traceback.format_exc(-2)] * len(runners)
        if faults is None:
            continue
        total += 1
        if corpus == "models":  # which are slow
            print(name, "is wrong" if any(faults) else "is right", file=sys.stderr)
        right.update(runner for runner, fault in zip(runners, faults, strict=True) if not fault)
        for fault, runner in {
            fault: runner for runner, fault in zip(runners, faults, strict=True) if fault
        }.items():
            print(f"{name} on {runner}: {fault[:800]}", flush=True)
    print(f"{total} cases; right:", ", ".join(f"{right[runner]} on {runner}" for runner in runners))
    sys.exit(any(right[runner] < total for runner in runners))


if __name__ == "__main__":
    main()
