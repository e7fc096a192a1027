"""The versions of everything that a result depends on, for the record and for the cache."""

from __future__ import annotations

import hashlib
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import tosaport

_PACKAGES = (
    "numpy",
    "onnx",
    "onnxruntime",
    "ai-edge-litert",
    "tflite-micro",
    "ml-dtypes",
    "pillow",
    "ai-ml-sdk-vgf-library",
)
_PRINT_DRIVER = """
from tosaport.runtime.vulkan.device import open_device
print(f"{open_device().name}, driver {open_device().driver_version}")
"""
_DRIVER_TIMEOUT_SECONDS = 120


def tool_versions(on_vulkan: bool = False) -> dict[str, str]:
    return _package_versions() | ({"vulkan": _vulkan_driver()} if on_vulkan else {})


@cache
def _package_versions() -> dict[str, str]:
    """Ours ends in a digest of the source, since a checkout changes without its version changing."""
    digest = hashlib.sha256()
    for path in sorted(Path(tosaport.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    versions = {
        "tosaport": f"{tosaport.__version__}+{digest.hexdigest()[:12]}",
        "python": platform.python_version(),
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


@cache
def _vulkan_driver() -> str:
    """Asked in a process of its own, since a driver may crash, and does not survive a fork."""
    command = [sys.executable, "-P", "-c", _PRINT_DRIVER]
    try:
        printed = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_DRIVER_TIMEOUT_SECONDS
        )
    except subprocess.SubprocessError:
        return "none"
    return printed.decode(errors="replace").strip()
