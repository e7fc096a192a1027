"""SPIR-V: writing and reading modules, and compiling linalg to Vulkan compute kernels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tosaport.ir import Module
    from tosaport.lowering.spirv.plan import KernelProgram


def compile_kernels(module: Module, vulkan_features: Iterable[str] | None = None) -> KernelProgram:
    """Kernels for a linalg module. `vulkan_features` says what the device has, or lacks."""
    # Imported here, since running saved kernels and encoding graphs need none of the compiler.
    from tosaport.lowering.spirv.compiler import compile_module
    from tosaport.lowering.spirv.features import Features

    return compile_module(module, Features.parse(vulkan_features or ()))
