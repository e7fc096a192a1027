"""A converted model at one stage, and what can be done with it."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from tosaport.errors import ModelError, refusing_whole_model, unknown_name
from tosaport.formats.files import MappedFile, writing
from tosaport.ir import Array, Interface, Module, Port, Shape, Value
from tosaport.ir.collector import collector_paused
from tosaport.ir.interpreter import Executor, Probe
from tosaport.runtime.boundary import graph_inputs, user_outputs
from tosaport.stages import DEVICES, STAGES

if TYPE_CHECKING:
    from tosaport.lowering.spirv.plan import KernelProgram, Tensor
    from tosaport.lowering.spirv_graph import SpirvGraph


class Program:
    """What `load` returns. A stateful program keeps its state between `run` calls until `reset()`."""

    stage: str
    mapped_files: tuple[MappedFile, ...] = ()

    def __init__(
        self,
        interface: Interface,
        inputs: Iterable[Value | Tensor],
        outputs: Iterable[Value | Tensor],
        notes: Iterable[str] = (),
    ) -> None:
        self.interface = interface
        self.input_types = [held.type for held in inputs]
        self.output_types = [held.type for held in outputs]
        self.notes = list(notes)
        self._executors: dict[str, Executor] = {}

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.interface.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.interface.outputs

    def run(
        self, inputs: Mapping[str, ArrayLike], device: str = "numpy", probe: Probe | None = None
    ) -> dict[str, Array]:
        """Outputs by name, in the model's order and dtypes. `probe` sees every source tensor on the way."""
        self._require_files_unchanged()
        arrays = graph_inputs(self.interface, self.input_types, inputs)
        if device not in DEVICES:
            raise unknown_name("device", device, DEVICES)
        if device not in self._executors:
            self._executors[device] = self._numpy_executor() if device == "numpy" else self._vulkan_executor()
        return user_outputs(self.interface, self._executors[device].run(arrays, probe))

    def reset(self) -> None:
        for executor in self._executors.values():
            executor.reset()

    def twin(self) -> Self:
        """The same program with fresh state of its own, which another thread may run."""
        twin = copy.copy(self)
        twin._executors = {}
        return twin

    def lower(self, stage: str, *, vulkan_features: Iterable[str] | None = None) -> Program:
        """This program at its own stage or a later one, with fresh state."""
        if stage not in STAGES:
            raise unknown_name("stage", stage, STAGES)
        self._require_files_unchanged()
        with refusing_whole_model(), collector_paused():
            lowered = self.twin() if stage == self.stage else self._lower(stage, vulkan_features)
        lowered.mapped_files = self.mapped_files
        lowered.notes = list(dict.fromkeys([*self.notes, *lowered.notes]))
        return lowered

    def save(self, path: str | os.PathLike[str], *, quant_types: bool = False) -> None:
        """Writes the whole file or folder, or nothing. `quant_types` is for TOSA in MLIR."""
        self._require_files_unchanged()
        with refusing_whole_model(), collector_paused():
            self._save(Path(path), quant_types)

    def _require_files_unchanged(self) -> None:
        for file in self.mapped_files:
            file.require_unchanged()

    def _save(self, path: Path, quant_types: bool) -> None:
        raise NotImplementedError

    def _numpy_executor(self) -> Executor:
        raise NotImplementedError

    def _vulkan_executor(self) -> Executor:
        raise ModelError(f"only the spirv stage runs on Vulkan, and this program is {self.stage}")

    def _lower(self, stage: str, vulkan_features: Iterable[str] | None) -> Program:
        raise ModelError(f"a {self.stage} program cannot become {stage}; convert the source model instead")

    def _check_suffix(self, path: Path, *allowed: str) -> str:
        if path.suffix.lower() not in allowed:
            raise ModelError(f"{path}: the {self.stage} stage is saved as {' or '.join(allowed)}")
        return path.suffix.lower()

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<{self.stage} program: {inputs} -> {outputs}>"


class _ModuleProgram(Program):
    def __init__(self, module: Module) -> None:
        super().__init__(module.interface, module.graph.inputs, module.graph.outputs, module.notes)
        self.module = module

    def _save_mlir(self, path: Path, quant_types: bool) -> None:
        from tosaport.formats.mlir import write_mlir

        with writing(path) as stream:
            write_mlir(self.module, stream, quant_types=quant_types)


class TosaProgram(_ModuleProgram):
    stage = "tosa"

    def _save(self, path: Path, quant_types: bool) -> None:
        if self._check_suffix(path, ".tosa", ".mlir") == ".mlir":
            return self._save_mlir(path, quant_types)
        from tosaport.formats.tosa_flatbuffer import write_tosa

        with writing(path) as stream:
            return write_tosa(self.module, stream)

    def _numpy_executor(self) -> Executor:
        from tosaport.runtime.tosa import TosaExecutor

        return TosaExecutor(self.module)

    def _lower(self, stage: str, vulkan_features: Iterable[str] | None) -> Program:
        if stage == "spirv-graph":
            from tosaport.lowering.spirv_graph import encode_graph

            return SpirvGraphProgram(encode_graph(self.module))
        from tosaport.lowering.linalg import lower_to_linalg

        return LinalgProgram(lower_to_linalg(self.module)).lower(stage, vulkan_features=vulkan_features)


class LinalgProgram(_ModuleProgram):
    stage = "linalg"

    def _save(self, path: Path, quant_types: bool) -> None:
        self._check_suffix(path, ".mlir")
        self._save_mlir(path, quant_types=False)

    def _numpy_executor(self) -> Executor:
        from tosaport.runtime.linalg import LinalgExecutor

        return LinalgExecutor(self.module)

    def _lower(self, stage: str, vulkan_features: Iterable[str] | None) -> Program:
        if stage != "spirv":
            return super()._lower(stage, vulkan_features)
        from tosaport.lowering.spirv import compile_kernels

        return SpirvProgram(compile_kernels(self.module, vulkan_features))


class SpirvProgram(Program):
    stage = "spirv"

    def __init__(self, kernels: KernelProgram) -> None:
        super().__init__(kernels.interface, kernels.inputs, kernels.outputs)
        self.kernels = kernels

    def _save(self, path: Path, quant_types: bool) -> None:
        from tosaport.formats.kernel_folder import write_kernel_folder

        if path.suffix.lower() in (".tosa", ".mlir", ".vgf"):
            raise ModelError(f"{path}: the spirv stage is saved as a folder")
        write_kernel_folder(self.kernels, path)

    def _numpy_executor(self) -> Executor:
        from tosaport.runtime.spirv import SpirvExecutor

        return SpirvExecutor(self.kernels)

    def _vulkan_executor(self) -> Executor:
        from tosaport.runtime.vulkan import VulkanExecutor

        return VulkanExecutor(self.kernels)


class SpirvGraphProgram(Program):
    stage = "spirv-graph"

    def __init__(self, graph: SpirvGraph, shapes: Mapping[str, Shape] | None = None) -> None:
        from tosaport.lowering.spirv_graph import decode_graph

        self.graph = graph
        self.decoded = module = decode_graph(graph, shapes)
        super().__init__(module.interface, module.graph.inputs, module.graph.outputs, module.notes)

    def _save(self, path: Path, quant_types: bool) -> None:
        from tosaport.formats.vgf import write_vgf

        self._check_suffix(path, ".vgf")
        with writing(path) as stream:
            write_vgf(self.graph, stream)

    def _numpy_executor(self) -> Executor:
        from tosaport.runtime.tosa import TosaExecutor

        return TosaExecutor(self.decoded)
