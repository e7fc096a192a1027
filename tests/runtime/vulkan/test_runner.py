import os
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from tests.support.kernels import kernels_of
from tests.support.tosa_graphs import module_of
from tests.support.vulkan_drivers import (
    DRIVERS,
    driver_file,
    run_kernels,
    run_with_and_without_override,
    with_driver,
)
from tosaport import ModelError
from tosaport.ir import F32, I32, SourceTensor, TensorType, Variable
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.spirv import compile_kernels
from tosaport.lowering.spirv.features import FLOAT_MODES
from tosaport.program import SpirvProgram

X = np.arange(4, dtype=np.int32)


def increment_twice(b):
    once = b.add(b.input((4,), I32), 1)
    once.origins = (SourceTensor("once", (4,), "int32"),)
    return b.add(once, 1)


@pytest.fixture
def kernels():
    return kernels_of(module_of(increment_twice))


def run_command(kernels, folder, **environment):
    SpirvProgram(kernels).save(folder / "kernels")
    command = [
        sys.executable,
        "-m",
        "tosaport",
        "run",
        folder / "kernels",
        "--device",
        "vulkan",
        "-o",
        folder / "out.npz",
    ]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_with_no_driver_the_error_says_how_to_install_one(kernels, tmp_path):
    done = run_command(kernels, tmp_path, VK_DRIVER_FILES=str(tmp_path / "absent.json"))
    assert done.returncode == 2
    assert "apt install mesa-vulkan-drivers" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("name", "status"), [("LLVMpipe", 0), ("no such card", 2)])
def test_a_device_is_chosen_by_name(kernels, tmp_path, name, status):
    done = run_command(
        kernels, tmp_path, VK_DRIVER_FILES=str(driver_file("debian")), TOSAPORT_VULKAN_DEVICE=name
    )
    assert done.returncode == status, done.stderr
    assert ("llvmpipe" in done.stderr) == bool(status)


def test_a_lacking_feature_is_named_with_those_that_the_device_has(kernels):
    with pytest.raises(ModelError, match=r"need shaderMagic, .* --vulkan-features shaderIntegerDotProduct"):
        run_kernels("debian", replace(kernels, features=("shaderMagic",)), [X])


def test_a_malformed_kernel_never_reaches_the_driver(kernels):
    halved = {name: binary[:-8] for name, binary in kernels.kernels.items()}
    with pytest.raises(ModelError, match="not a whole compute shader"):
        run_kernels("debian", replace(kernels, kernels=halved), [X])


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_probe_reads_and_overrides_between_dispatches(kernels, driver):
    overridden, plain = with_driver(driver, run_with_and_without_override, kernels, X)
    assert (overridden.tolist(), plain.tolist()) == ([11, 21, 31, 41], [2, 3, 4, 5])


def run_on_a_device_that_lacks(feature, kernels):
    from tosaport.runtime.vulkan import VulkanExecutor, open_device

    device = open_device()
    with mock.patch.object(device, "features", [name for name in device.features if name != feature]):
        return VulkanExecutor(kernels).run([np.float32(X)])[0].tolist()


@pytest.mark.parametrize("mode", FLOAT_MODES)
def test_a_device_without_a_float_mode_is_refused_with_options_that_work(mode):
    module = lower_to_linalg(module_of(lambda b: b.add(b.input((4,), F32), 1)))
    with pytest.raises(ModelError, match=f"need {mode}, .*{mode}=false") as refusal:
        with_driver("debian", run_on_a_device_that_lacks, mode, compile_kernels(module))
    kernels = compile_kernels(module, [str(refusal.value).split()[-1]])
    assert with_driver("debian", run_on_a_device_that_lacks, mode, kernels) == [1, 2, 3, 4]


def interrupt_the_second_of_three_calls(kernels):
    from tosaport.runtime.vulkan import VulkanExecutor, vk

    def submit_then_interrupt(*arguments, submit=vk.vkQueueSubmit):
        submit(*arguments)
        raise KeyboardInterrupt

    executor = VulkanExecutor(kernels)
    executor.run([X])
    with mock.patch.object(vk, "vkQueueSubmit", submit_then_interrupt), pytest.raises(KeyboardInterrupt):
        executor.run([X])
    return executor.run([X])[0]


def test_an_interrupted_call_leaves_no_trace():
    type = TensorType((4,), I32)

    def accumulate(b):
        total = b.add(b.variable_read("total", type), b.input((4,), I32))
        b.variable_write("total", total)
        return total

    module = module_of(accumulate)
    module.variables["total"] = Variable(type, np.zeros(4, np.int32))
    assert with_driver("debian", interrupt_the_second_of_three_calls, kernels_of(module)).tolist() == [
        0,
        2,
        4,
        6,
    ]


def lose_the_device_and_start_again(kernels):
    from tosaport.runtime.vulkan import VulkanExecutor, open_device, vk

    executor, lost = VulkanExecutor(kernels), open_device()
    with (
        mock.patch.object(vk, "vkQueueSubmit", side_effect=vk.VkErrorDeviceLost),
        pytest.raises(ModelError, match="the GPU was reset"),
    ):
        executor.run([X])
    return VulkanExecutor(kernels).run([X])[0].tolist(), open_device() is lost


def test_a_lost_device_is_reported_and_opened_again(kernels):
    assert with_driver("debian", lose_the_device_and_start_again, kernels) == ([2, 3, 4, 5], False)


LOCAL, MAPPABLE, CACHED, PROTECTED, AMD_COHERENT = 1, 6, 8, 32, 192


@pytest.mark.parametrize(
    ("flags", "for_host", "for_device"),
    [
        pytest.param(
            [0, LOCAL, MAPPABLE, MAPPABLE | CACHED, LOCAL | MAPPABLE, LOCAL | MAPPABLE | AMD_COHERENT],
            [(3, True), (2, True), (4, True)],
            [(1, False), (4, True), (0, False), (2, True), (3, True)],
            id="discrete",
        ),
        pytest.param(
            [LOCAL | MAPPABLE, LOCAL | 2 | CACHED, LOCAL | PROTECTED],
            [(0, True)],
            [(0, True), (1, False)],
            id="phone, whose cached memory is not coherent",
        ),
    ],
)
def test_memory_types(flags, for_host, for_device):
    from tosaport.runtime.vulkan.memory import rank_memory_types

    assert rank_memory_types(flags, -1, for_host=True) == for_host
    assert rank_memory_types(flags, -1, for_host=False) == for_device
    assert rank_memory_types(flags, 0, for_host=False) == []
