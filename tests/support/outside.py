"""Finds the outside tools and data that tests use. A missing one skips the test, or fails it in CI."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TEST_DATA = Path(os.environ.get("TOSAPORT_TEST_DATA", ROOT.parent / "shared"))
JUDGES = Path(os.environ.get("TOSAPORT_JUDGES", Path.home() / ".cache/tosaport/judges"))


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    """A file or folder of the test data, such as "models/tflite/mbv2_int8.tflite"."""
    path = TEST_DATA / relative
    if not path.exists():
        missing(f"{path} is missing; set TOSAPORT_TEST_DATA")
    return path


def shared_names(pattern):
    """Paths for `shared`, to parametrize over. With no data, the pattern, so that the test reports it."""
    return sorted(str(path.relative_to(TEST_DATA)) for path in TEST_DATA.glob(pattern)) or [pattern]


def shared_model(name):
    """A model by its name in the index, such as "yunet"."""
    return shared(next(iter(shared_names(f"models/*/{name}.*"))))


def judge(environment, relative="bin/python"):
    """A file in one of the environments that .ci/install-judges makes."""
    path = JUDGES / environment / relative
    if not path.exists():
        missing(f"{path} is missing; run .ci/install-judges")
    return path


def system_tool(name):
    return shutil.which(name) or missing(f"{name} is not on PATH; run .ci/install-judges")


def run_tool(*command, **options):
    """Runs a command to success and returns its standard output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout
