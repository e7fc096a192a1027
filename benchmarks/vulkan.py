"""One inference, and compiling, against IREE's Vulkan back end and Arm's emulation layer.

Usage, from the repository's root: python -m benchmarks.vulkan [MODEL...]

All three start from the same TOSA file and run on conda-forge's lavapipe, with the 512-bit vectors that
IREE needs to be right. Each time is the best of several by the clock, and compiling is a whole process.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import tosaport
from benchmarks.measure import TOSAPORT, best_time, process_cost
from tests.support.outside import judge, run_tool, shared_model
from tests.support.scenario_runner import convert_with_arm, run_scenario
from tests.support.vulkan_drivers import driver_file
from tosaport.runtime.boundary import graph_inputs
from tosaport.runtime.tosa import TosaExecutor
from tosaport.runtime.vulkan import VulkanExecutor
from tosaport.validate.generate import generate_inputs

MODELS = (
    "tiny_kws_int8", "tiny_resnet_int8", "tiny_vww_int8", "tiny_ad_int8", "tiny_resnet_f32", "face_short",
    "dtln_1_f32", "ultraface_rfb320", "mbv2_int8", "yunet",
)  # fmt: skip
ROUNDS = 8


def with_tosaport(source, inputs, _):
    """Seconds to compile, seconds to run, and the outputs. So do the next two."""
    folder = source.with_name("kernels")
    command = (TOSAPORT, "convert", source, "--to", "spirv", "-o", folder)
    compiling = process_cost(command, rounds=2).seconds
    executor = VulkanExecutor(tosaport.load(folder).kernels)
    return compiling, best_time(lambda: executor.run(inputs), ROUNDS), executor.run(inputs)


def with_iree(source, inputs, graph):
    binary = source.with_suffix(".vmfb")
    flags = ("--iree-hal-target-device=vulkan", "--iree-vulkan-target=valhall4")
    compiler = judge("iree", "bin/iree-compile")
    compiling = process_cost([compiler, source, *flags, "-o", binary], rounds=2).seconds
    call = [f"--module={binary}", "--device=vulkan", "--function=main"]
    for number, array in enumerate(inputs):
        np.save(source.with_name(f"in{number}.npy"), array)
        call.append(f"--input=@{source.with_name(f'in{number}.npy')}")
    results = [source.with_name(f"out{number}.npy") for number in range(len(graph.outputs))]
    run_tool(judge("iree", "bin/iree-run-module"), *call, *(f"--output=@{path}" for path in results))
    options = (f"--benchmark_repetitions={ROUNDS}", "--benchmark_min_time=1x", "--benchmark_format=json")
    report = json.loads(
        run_tool(judge("iree", "bin/iree-benchmark-module"), *call, *options, "--time_unit=ms")
    )
    times = [entry["real_time"] for entry in report["benchmarks"] if entry["run_type"] == "iteration"]
    return compiling, min(times) / 1e3, list(map(np.load, results))


def with_emulation_layer(source, inputs, graph):
    container, profile = source.with_suffix(".vgf"), source.with_suffix(".json")
    convert_with_arm(source, container)
    options = ("--repeat", ROUNDS, "--profiling-dump-path", profile)
    outputs = run_scenario(container, inputs, graph.outputs, *options)
    times = [entry["Time for command [ms]"] for entry in json.loads(profile.read_text())["Timestamps"]]
    return np.nan, min(times) / 1e3, outputs


def agree(found, expected):
    return all(
        np.allclose(a, b, rtol=1e-3, atol=1e-3 * np.abs(b).max())
        if b.dtype.kind == "f"
        else np.array_equal(a, b)
        for a, b in zip(found, expected, strict=True)
    )


def measure(path):
    """For each contender, milliseconds to compile and to run (NaN if it fails), and what went wrong."""
    program = tosaport.load(path)
    types = [value.type for value in program.module.graph.inputs]
    inputs = graph_inputs(program.interface, types, generate_inputs(program.inputs, seed=0))
    expected = TosaExecutor(program.module).run(inputs)
    times, faults = [], []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.mlir")
        program.save(source)
        for contender in (with_tosaport, with_iree, with_emulation_layer):
            name = contender.__name__.removeprefix("with_")
            try:
                compiling, running, outputs = contender(source, inputs, program.module.graph)
                faults += [] if agree(outputs, expected) else [f"{name} is wrong"]
            except AssertionError as error:
                print(f"{path.stem}: {str(error)[:300]}", file=sys.stderr)
                compiling = running = np.nan
                faults.append(f"{name} fails")
            times.append((1e3 * compiling, 1e3 * running))
    return times, faults


def main(models):
    os.environ.update(VK_DRIVER_FILES=str(driver_file("conda-forge")), LP_NATIVE_VECTOR_WIDTH="512")
    print(
        f"{'ms':20}{'tosaport':>10}{'IREE':>10}{'Arm':>10}{'speed-up':>10}{'compile':>12}{'IREE':>10}{'ratio':>8}"
    )
    speedups, ratios = [], []
    for model in models:
        ((compiling, ours), (iree_compiling, iree), (_, arm)), faults = measure(
            Path(model) if Path(model).suffix else shared_model(model)
        )
        speedups.append(np.fmin(iree, arm) / ours)
        ratios.append(compiling / iree_compiling)
        running = f"{ours:10.2f}{iree:10.2f}{arm:10.2f}{speedups[-1]:10.1f}"
        print(
            f"{Path(model).stem:20}{running}{compiling:12.0f}{iree_compiling:10.0f}{ratios[-1]:8.2f}",
            *faults,
            flush=True,
        )
    speedup, ratio = (statistics.geometric_mean(filter(np.isfinite, column)) for column in (speedups, ratios))
    print(f"{'geometric mean':50}{speedup:10.1f}{ratio:30.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
