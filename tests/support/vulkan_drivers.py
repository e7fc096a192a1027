"""Runs kernels in numpy, plain and loose, and on two builds of lavapipe, and has spirv-val judge them."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

from tests.support.loose_gpu import loose_executor
from tests.support.outside import judge, missing, run_tool
from tosaport.runtime.spirv import SpirvExecutor

DRIVERS = ("debian", "conda-forge")
RUNNERS = ("numpy", "loose", *DRIVERS)

IN_NUMPY = {"numpy": SpirvExecutor, "loose": loose_executor}
_workers = {}


def driver_file(name):
    folder = Path("/usr/share/vulkan/icd.d") if name == "debian" else judge("conda", "share/vulkan/icd.d")
    found = next(folder.glob("lvp_icd*.json"), None)
    return found or missing(f"{name}'s lavapipe is missing; run .ci/install-judges")


def _environment(name):
    """The driver "validated" is conda-forge's, under Khronos's validation layer."""
    if name != "validated":
        return {"VK_DRIVER_FILES": str(driver_file(name))}
    return _environment("conda-forge") | {
        "VK_LAYER_PATH": str(judge("conda", "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")),
        "LD_LIBRARY_PATH": str(judge("conda", "lib")),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_VALIDATE_SYNC": "1",
        "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
        "VK_LAYER_REPORT_FLAGS": "error,warn",
    }


def with_driver(name, function, *arguments):
    """Calls `function` in a process that has only this driver. One process cannot hold both LLVMs."""
    if name not in _workers:
        _workers[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    try:
        with mock.patch.dict(os.environ, _environment(name)):  # the first call starts the process
            call = _workers[name].submit(function, *arguments)
        return call.result()
    except BrokenProcessPool:
        del _workers[name]
        raise


def _run_calls(executor, calls):
    return [executor.reset() if inputs is None else executor.run(inputs) for inputs in calls]


def _run_on_vulkan(kernels, calls):
    from tosaport.runtime.vulkan import VulkanExecutor

    return _run_calls(VulkanExecutor(kernels), calls)


def run_kernels(runner, kernels, *calls):
    """The outputs of each call, all on one executor. None in place of a call's inputs resets the state."""
    if runner in IN_NUMPY:
        return _run_calls(IN_NUMPY[runner](kernels), calls)
    return with_driver(runner, _run_on_vulkan, kernels, calls)


def assert_valid(*programs):
    with tempfile.TemporaryDirectory() as folder:
        for number, kernels in enumerate(programs):
            for name, binary in kernels.kernels.items():
                Path(folder, f"{number}_{name}.spv").write_bytes(binary)
        run_tool(judge("conda", "bin/spirv-val"), "--target-env", "vulkan1.1", folder)


def disassemble(kernels):
    """The text of all the kernels."""
    with tempfile.NamedTemporaryFile(suffix=".spv") as file:
        texts = []
        for binary in kernels.kernels.values():
            Path(file.name).write_bytes(binary)
            texts.append(run_tool(judge("conda", "bin/spirv-dis"), file.name))
    return "".join(texts)


def run_with_and_without_override(kernels, *inputs):
    """For `with_driver`. The first output with every source tensor multiplied by ten, then as it is."""
    from tosaport.runtime.vulkan import VulkanExecutor

    executor = VulkanExecutor(kernels)
    return executor.run(inputs, lambda _, array: array * 10)[0], executor.run(inputs)[0]
