import os
import subprocess
import sys
from dataclasses import replace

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
from tosaport.ir import I32, SourceTensor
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
