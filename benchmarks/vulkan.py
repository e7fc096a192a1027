"""One inference, and compiling, by us, IREE's Vulkan back end and Arm's emulation layer.

All three start from the same TOSA file and run on conda-forge's lavapipe, with the 512-bit vectors that
IREE needs to be right. Each time is the best of several by the clock, and compiling is a whole process.
"""

import json
import os
import sys
from typing import NamedTuple

import numpy as np

import tosaport
from benchmarks.measure import TOSAPORT, best_time, process_cost
from tests.support.outside import judge, run_tool
from tests.support.scenario_runner import convert_with_arm, run_scenario
from tests.support.vulkan_drivers import driver_file
from tosaport.runtime.tosa import TosaExecutor
from tosaport.runtime.vulkan import VulkanExecutor

ROUNDS = 8


class Seconds(NamedTuple):
    compiling: float
    running: float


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


def measure(program, inputs, folder):
    """`Seconds` for us, IREE and Arm, or None for a peer that fails or is wrong."""
    os.environ.update(VK_DRIVER_FILES=str(driver_file("conda-forge")), LP_NATIVE_VECTOR_WIDTH="512")
    expected = TosaExecutor(program.module).run(inputs)
    program.save(source := folder / "model.mlir")
    for contender in (with_tosaport, with_iree, with_emulation_layer):
        try:
            compiling, running, outputs = contender(source, inputs, program.module.graph)
            assert agree(outputs, expected), "the answer is wrong"
        except AssertionError as error:
            if contender is with_tosaport:
                raise SystemExit(f"our own kernels fail: {error}") from None
            print(f"{contender.__name__}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
            yield None
        else:
            yield Seconds(compiling, running)
