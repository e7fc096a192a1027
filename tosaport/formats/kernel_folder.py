"""A kernel program as a folder: `plan.json`, `weights.bin` and one `.spv` file for each kernel."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.files import map_file, reporting, staged
from tosaport.ir import DTYPES, Interface, TensorType, Value
from tosaport.ir.annotations import annotate, check_interface, reading_metadata
from tosaport.lowering.spirv.binary import read_module
from tosaport.lowering.spirv.plan import (
    BINDING_ALIGNMENT,
    MAX_WORKGROUPS,
    Alarm,
    Branch,
    Buffer,
    Command,
    Copy,
    Dispatch,
    KernelProgram,
    Loop,
    Mark,
    Segment,
    Span,
    Step,
    Tensor,
)

FORMAT, VERSION = "tosaport-kernels", 1
PLAN, WEIGHTS = "plan.json", "weights.bin"

_KERNEL_NAME = re.compile(r"\w{1,64}", re.ASCII)
_MAX_BUFFER_BYTES = 1 << 33
_MAX_NESTING = 64
_LEFT_BY_FILE_MANAGERS = {".DS_Store", "Thumbs.db", "desktop.ini"}


def write_kernel_folder(program: KernelProgram, path: Path) -> None:
    with reporting("write", path):
        _check_replaceable(path)
    with staged(path) as draft:
        draft.mkdir()
        for name, binary in program.kernels.items():
            (draft / f"{name}.spv").write_bytes(binary)
        buffers = _write_weights(program.buffers, draft / WEIGHTS)
        plan = {
            "format": FORMAT,
            "version": VERSION,
            "features": program.features,
            "interface": program.interface.to_json(),
            "inputs": list(map(_tensor_json, program.inputs)),
            "outputs": list(map(_tensor_json, program.outputs)),
            "kernels": list(program.kernels),
            "buffers": buffers,
            "alarms": [alarm._asdict() for alarm in program.alarms],
            "steps": list(map(_step_json, program.steps)),
        }
        (draft / PLAN).write_text(json.dumps(plan) + "\n")


def _check_replaceable(path: Path) -> None:
    """Saving replaces the whole folder, so it must hold nothing but an earlier program."""
    if path.exists() and not path.is_dir():
        raise ModelError(f"{path} is a file, and kernels are saved as a folder; choose another path")
    present = {entry.name for entry in path.iterdir()} if path.exists() else set()
    try:
        ours = {PLAN, WEIGHTS, *(f"{name}.spv" for name in _read_plan(path)["kernels"])}
    except (ModelError, LookupError, TypeError):
        ours = set()
    if foreign := sorted(present - ours - _LEFT_BY_FILE_MANAGERS):
        raise ModelError(
            f'{path} holds "{foreign[0]}", which is no part of a saved program; choose another folder'
        )


def _write_weights(buffers: Sequence[Buffer], path: Path) -> list[dict[str, Any]]:
    entries = []
    with path.open("wb") as stream:
        for buffer in buffers:
            entry: dict[str, Any] = {"size": buffer.size} | ({"state": True} if buffer.is_state else {})
            if buffer.data is not None:
                entry["data"] = {"offset": stream.tell(), "size": buffer.data.size}
                stream.write(np.asarray(buffer.data).data)
                stream.write(bytes(-buffer.data.size % 16))
            entries.append(entry)
    return entries


def _tensor_json(tensor: Tensor) -> dict[str, Any]:
    return {"buffer": tensor.buffer, "shape": tensor.type.shape, "type": tensor.type.dtype.name}


def _step_json(step: Step) -> dict[str, Any]:
    if isinstance(step, Segment):
        return {"kind": "segment", "commands": list(map(_command_json, step.commands))}
    if isinstance(step, Branch):
        then, otherwise = (list(map(_step_json, steps)) for steps in (step.then, step.otherwise))
        return {"kind": "if", "condition": step.condition, "then": then, "else": otherwise}
    test, body = (list(map(_step_json, steps)) for steps in (step.test, step.body))
    return {"kind": "while", "test": test, "condition": step.condition, "body": body}


def _command_json(command: Command) -> dict[str, Any]:
    if isinstance(command, Dispatch):
        return {
            "kind": "dispatch",
            **command._asdict(),
            "bindings": [span._asdict() for span in command.bindings],
        }
    if isinstance(command, Copy):
        return {"kind": "copy", "source": command.source._asdict(), "target": command.target._asdict()}
    origins = [origin.to_json() for origin in command.origins]
    return {"kind": "mark", "tensor": _tensor_json(command.tensor), "origins": origins}


def read_kernel_folder(path: Path) -> KernelProgram:
    plan = _read_plan(path)
    if plan.get("version") != VERSION:
        raise ModelError(
            f"{PLAN} has version {plan.get('version')!r}, and this tosaport reads {VERSION}; convert again"
        )
    with reading_metadata(PLAN):
        kernels = {name: _read_kernel(path, name) for name in plan["kernels"]}
        reader = _PlanReader(plan["buffers"], _member(path, WEIGHTS), kernels)
        inputs = tuple(reader.tensor(entry, written=True) for entry in plan["inputs"])
        outputs = tuple(map(reader.tensor, plan["outputs"]))
        interface = Interface.from_json(plan["interface"])
        check_interface(interface, [Value(t.type) for t in inputs], [Value(t.type) for t in outputs])
        steps, features = reader.steps(plan["steps"], depth=0), tuple(map(str, plan["features"]))
        alarms = tuple(map(reader.alarm, plan["alarms"]))
    return KernelProgram(interface, inputs, outputs, kernels, reader.buffers, steps, features, alarms)


def _read_plan(folder: Path) -> dict[str, Any]:
    if not (folder / PLAN).is_file():
        raise ModelError(
            f"the folder has no {PLAN}, so it is not a saved kernel program; name a model file instead"
        )
    with reading_metadata(PLAN):
        plan = json.loads(bytes(_member(folder, PLAN)))
    if not isinstance(plan, dict) or plan.get("format") != FORMAT:
        raise ModelError(f'{PLAN} is not the plan of a kernel program: its "format" is not "{FORMAT}"')
    return plan


def _member(folder: Path, name: str) -> memoryview:
    path = folder / name
    with reporting("read", path):
        if not path.is_file():
            raise ModelError(f"the folder has no file {name}")
        if path.resolve().parent != folder.resolve():
            raise ModelError(f"{name} is a link to a file outside the folder")
    return map_file(path)


def _read_kernel(folder: Path, name: str) -> bytes:
    if not _KERNEL_NAME.fullmatch(name):
        raise ValueError(f"a kernel's name has only letters, digits and underscores, not {name!r}")
    binary = bytes(_member(folder, f"{name}.spv"))
    try:
        read_module(binary)
    except ModelError as error:
        raise ModelError(f"{name}.spv: {error}") from None
    return binary


def _number(value: Any, what: str, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{what} must be a whole number from {low} to {high}, not {value!r}")
    return value


class _PlanReader:
    """Checks that everything in a plan lies inside its buffers. Raises ValueError where it does not."""

    def __init__(self, buffers: Sequence[Any], weights: memoryview, kernels: Mapping[str, bytes]) -> None:
        self._weights, self._kernels = np.frombuffer(weights, np.uint8), kernels
        self.buffers = tuple(map(self._buffer, buffers))

    def _buffer(self, entry: Any) -> Buffer:
        size, data = _number(entry["size"], "a buffer's size", 1, _MAX_BUFFER_BYTES), None
        if "data" in entry:
            count = _number(entry["data"]["size"], "the size of a buffer's data", 0, size)
            start = _number(entry["data"]["offset"], "the offset of a buffer's data", 0, 1 << 62)
            if start + count > self._weights.size:
                raise ModelError(
                    f"{WEIGHTS} is cut short: it has {self._weights.size:,} bytes of {start + count:,}"
                )
            data = self._weights[start : start + count]
        return Buffer(size, data, bool(entry.get("state")))

    def _index(self, value: Any) -> int:
        return _number(value, "a buffer's number", 0, len(self.buffers) - 1)

    def _span(self, entry: Any, written: bool = False) -> Span:
        index = self._index(entry["buffer"])
        buffer = self.buffers[index]
        if written and buffer.data is not None and not buffer.is_state:
            raise ValueError(f"buffer {index} holds constants, and is written")
        offset = _number(entry["offset"], f"an offset in buffer {index}", 0, buffer.size)
        return Span(
            index, offset, _number(entry["size"], f"a size in buffer {index}", 0, buffer.size - offset)
        )

    def tensor(self, entry: Any, written: bool = False) -> Tensor:
        shape = tuple(_number(size, "a dimension", 0, _MAX_BUFFER_BYTES) for size in entry["shape"])
        _number(len(shape), "a rank", 0, 32)
        tensor = Tensor(entry["buffer"], TensorType(shape, DTYPES[entry["type"]]))
        self._span(tensor.span._asdict(), written)
        return tensor

    def alarm(self, entry: Any) -> Alarm:
        span = self._span({"buffer": entry["buffer"], "offset": 0, "size": 4}, written=True)
        return Alarm(span.buffer, str(entry["message"]))

    def steps(self, entries: Sequence[Any], depth: int) -> tuple[Step, ...]:
        _number(depth, "the nesting of steps", 0, _MAX_NESTING)
        return tuple(self._step(entry, depth + 1) for entry in entries)

    def _step(self, entry: Any, depth: int) -> Step:
        if entry["kind"] == "segment":
            return Segment(tuple(map(self._command, entry["commands"])))
        if entry["kind"] == "if":
            return Branch(
                self._index(entry["condition"]),
                self.steps(entry["then"], depth),
                self.steps(entry["else"], depth),
            )
        if entry["kind"] == "while":
            return Loop(
                self.steps(entry["test"], depth),
                self._index(entry["condition"]),
                self.steps(entry["body"], depth),
            )
        raise ValueError(f"no step is of kind {entry['kind']!r}")

    def _command(self, entry: Any) -> Command:
        if entry["kind"] == "dispatch":
            return self._dispatch(entry)
        if entry["kind"] == "copy":
            source, target = self._span(entry["source"]), self._span(entry["target"], written=True)
            if source.size != target.size or not source.size or source.buffer == target.buffer:
                raise ValueError("a copy needs two buffers, and the same number of bytes in each")
            return Copy(source, target)
        if entry["kind"] == "mark":
            tensor = self.tensor(entry["tensor"], written=True)
            holder = Value(tensor.type)
            annotate(holder, entry)
            return Mark(tensor, holder.origins)
        raise ValueError(f"no command is of kind {entry['kind']!r}")

    def _dispatch(self, entry: Any) -> Dispatch:
        if entry["kernel"] not in self._kernels:
            raise ValueError(f"no kernel is named {entry['kernel']!r}")
        bindings = tuple(map(self._span, entry["bindings"]))
        if not bindings or any(
            span.offset % BINDING_ALIGNMENT or span.size % 4 or not span.size for span in bindings
        ):
            raise ValueError(
                f"a dispatch binds whole words, from offsets that are multiples of {BINDING_ALIGNMENT}"
            )
        x, y, z = (
            _number(count, "a count of workgroups", 1, MAX_WORKGROUPS) for count in entry["workgroups"]
        )
        return Dispatch(entry["kernel"], bindings, (x, y, z), str(entry.get("label", "")))
