"""What is under test: the source, the program at each stage, and the reference for their common cut."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tosaport.errors import ModelError, Refusal, UnsupportedError, unknown_name
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Interface, Port, SourceTensor
from tosaport.loading import ModelFile, load_file, naming_file, open_model
from tosaport.program import LinalgProgram, Program, TosaProgram
from tosaport.stages import DEVICES, STAGES
from tosaport.validate.ports import source_name
from tosaport.validate.sources import SourceModel, open_source
from tosaport.validate.sources.op_kinds import CONVERSIONS
from tosaport.validate.tflite_host import start_worker

SavedLike: TypeAlias = "Program | str | os.PathLike[str]"

_LOWERED_FROM = {"linalg": "tosa", "spirv": "linalg", "spirv-graph": "tosa"}


def _lineage(stage: str) -> Iterator[str]:
    """The stage, and those that it is made from."""
    while stage:
        yield stage
        stage = _LOWERED_FROM.get(stage, "")


class Subject:
    """A `saved` program stands in for its own stage, and the later ones are lowered from it."""

    def __init__(self, file: ModelFile, options: LoadOptions, saved: SavedLike | None = None) -> None:
        self.file, self.options = file, options
        if saved is not None and not isinstance(saved, Program):
            saved_file = open_model(saved)
            if saved_file.is_source:
                raise ModelError(f"{saved} is a source model; --program takes what `convert` wrote")
            saved = load_file(saved_file, LoadOptions(target=options.target))
        self._programs: dict[str, Program] = {}
        self.source: SourceModel
        if file.is_source:
            if file.format == "tflite":
                start_worker()  # it loads LiteRT while the model is being converted
            first = saved or load_file(file, options)
            with naming_file(file.path):
                self.source = open_source(file, options)
        else:
            from tosaport.validate.sources.saved_model import SavedModel, label_results

            first = load_file(file, options)
            if isinstance(first, TosaProgram):
                label_results(first.module)
            self.source = SavedModel(first)
        self._programs[first.stage], self._own_stage = first, first.stage
        if saved is not None:
            self._programs[saved.stage] = first = _adopted(saved, self.source)
        self.program, self.has_saved = first, saved is not None
        self.inputs = [source_name(port) for port in first.inputs]
        self.outputs = [source_name(port) for port in first.outputs]
        self._check_inputs()

    def _check_inputs(self) -> None:
        needed = {name for node in self.source.between(self.inputs, self.outputs) for name in node.reads}
        for name in self.source.inputs:
            if name in needed and name not in self.inputs:
                raise ModelError(
                    f'the program does not take the model\'s input "{name}"; '
                    f"if it was frozen, add the same --const {name}=VALUE"
                )

    @cached_property
    def _is_opaque(self) -> bool:
        """Whether it is a saved program that has lost, or never had, the source's names."""
        if not self.file.is_source or not isinstance(self.program, TosaProgram | LinalgProgram):
            return False
        ops = self.program.module.graph.ops
        return self.has_saved and not any(value.origins for op in ops for value in op.outputs)

    def notes(self) -> Iterator[str]:
        """The conversion's own, and what a saved program leaves unchecked."""
        yield from self.program.notes
        if self._is_opaque:
            yield (
                "the program names none of the model's tensors, so it is judged as one layer; "
                "MLIR tools keep the names with --mlir-print-debuginfo"
            )
        absent = ", ".join(f'"{name}"' for name in self.source.outputs if not self._gives(name))
        if absent and self.has_saved and not self.options.outputs:
            yield f"the program lacks the model's output {absent}"

    def _gives(self, name: str) -> bool:
        """Itself, or as the integers that it is dequantized from."""
        node = self.source.producers.get(name)
        is_dequantized = node is not None and node.op in CONVERSIONS and node.inputs[0] in self.outputs
        return name in self.outputs or is_dequantized

    def stages(self, stage: str | None, device: str) -> list[str]:
        """The stages that the user asked for."""
        if device not in DEVICES:
            raise unknown_name("device", device, DEVICES)
        if stage not in (None, "all", *STAGES):
            raise unknown_name("stage", str(stage), (*STAGES, "all"))
        if stage is None:
            own = self.program.stage if self.file.is_source or self.has_saved else "all"
            stage = "spirv" if device == "vulkan" else own
        if device == "vulkan" and stage not in ("spirv", "all"):
            raise ModelError(f"only the spirv stage runs on Vulkan; found --stage {stage}")
        if self.has_saved and stage != "all" and not self.is_from_saved(stage):
            raise ModelError(
                f"--stage {stage} would not run the saved program, which is {self.program.stage}"
            )
        stages = list(STAGES) if stage == "all" else [stage]
        if self.file.is_source:
            return stages
        own = self._own_stage
        later = [each for each in stages if own in _lineage(each)]
        if not later and stage != "all":
            raise ModelError(f"a {own} program cannot become {stage}; check the source model instead")
        differs = {self.program.stage} if self.has_saved else {"spirv"} if device == "vulkan" else set()
        return [each for each in later if each != own or each in differs]

    def is_from_saved(self, stage: str) -> bool:
        return self.has_saved and self.program.stage in _lineage(stage)

    def at(self, stage: str) -> Program:
        """Raises UnsupportedError or Refusal if the stage does not take the model."""
        if stage not in self._programs:
            with naming_file(self.file.path):
                is_first = stage == "tosa"
                self._programs[stage] = (
                    self._convert() if is_first else self.at(_LOWERED_FROM[stage]).lower(stage)
                )
        return self._programs[stage]

    def _convert(self) -> Program:
        """The source converted afresh, to go with a saved program of a later stage."""
        ports = self.program.inputs
        shapes = {source_name(port): (port.source or port).shape for port in ports}
        is_cut = (self.inputs, self.outputs) != (self.source.inputs, self.source.outputs)
        cut = replace(self.options, inputs=self.inputs, outputs=self.outputs, quantized_io=False)
        options = replace(cut if is_cut else self.options, shapes={**self.options.shapes, **shapes})
        return load_file(self.file, options)

    @cached_property
    def tosa(self) -> Program | None:
        """The TOSA stage that is judged layer by layer, if there is one, to compare the others with."""
        if not self.file.is_source:
            return self._programs.get("tosa")
        try:
            return self._convert() if self._is_opaque else self.at("tosa")
        except (UnsupportedError, Refusal):
            return None


def _adopted(saved: Program, source: SourceModel) -> Program:
    """A program from another converter has its own names, so its ports go by position."""
    known = {*source.inputs, *source.producers, *source.outputs}
    sides = []
    for kind, ports, names in (("in", saved.inputs, source.inputs), ("out", saved.outputs, source.outputs)):
        if not all(source_name(port) in known for port in ports):
            if len(ports) != len(names):
                found = ", ".join(f'"{port.name}"' for port in ports)
                raise ModelError(
                    f"the program is not of this model with these options: its {kind}puts are {found}"
                )
            ports = tuple(_standing_for(port, name, source) for port, name in zip(ports, names, strict=True))
        sides.append(ports)
    adopted = saved.twin()
    adopted.interface = Interface(*sides)
    if adopted.interface != saved.interface:
        adopted.notes = [
            *saved.notes,
            "the program's names are not the model's, so its ports were matched by position",
        ]
    return adopted


def _standing_for(port: Port, name: str, source: SourceModel) -> Port:
    dtype, shape = source.dtype(name), source.shape(name)
    if shape is not None and (np.prod(shape) != np.prod(port.shape) and shape[1:] != port.shape[1:]):
        raise ModelError(
            f'the program was not made from this model: "{port.name}" has shape {port.shape}, '
            f'and the model\'s "{name}" has {shape}'
        )
    dtype = port.dtype if dtype is None else dtype
    return replace(port, source=SourceTensor(name, port.shape, dtype.name, source.quantization(name)))
