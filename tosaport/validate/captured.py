"""Judges tensors that were captured on another device."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tosaport.errors import ModelError, unknown_name
from tosaport.ir import Array, Port
from tosaport.validate.cases import Reference
from tosaport.validate.data import DataLike, count_samples
from tosaport.validate.lanes import Case
from tosaport.validate.ledger import Ledger
from tosaport.validate.ports import output_view, source_name
from tosaport.validate.report import StageReport
from tosaport.validate.rules import Rule, find_fault
from tosaport.validate.sources import Cut, Runtime, Tensors
from tosaport.validate.sources.model import is_float
from tosaport.validate.stats import distance, finite_sizes, identical
from tosaport.validate.stored import Stored, in_memory, open_npy, open_npz, open_tensor_proto
from tosaport.validate.subject import Subject
from tosaport.validate.trial import StageTrial

_POSITIONAL = ("out{}", "output{}", "output_{}", "arr_{}")
_DRIFT_MARGIN = 2


def read_captured(actual: DataLike) -> dict[str, Stored]:
    """A mapping, a .npz, one output as a .npy, or a folder of NAME.npy or output_N.pb files."""
    if isinstance(actual, Mapping):
        return {name: in_memory(array) for name, array in actual.items()}
    if not isinstance(actual, str | os.PathLike):
        return {"out0": in_memory(np.asarray(actual))}
    path = Path(actual)
    if not path.is_dir():
        return {"out0": open_npy(path)} if path.suffix.lower() == ".npy" else open_npz(path)
    protos = {file.stem: open_tensor_proto(file)[1] for file in sorted(path.glob("output_*.pb"))}
    return protos | {file.stem: open_npy(file) for file in sorted(path.glob("*.npy"))}


class CapturedTrial:
    """The device cannot be fed the reference's tensors, so here the reference is fed the device's."""

    def __init__(
        self,
        subject: Subject,
        reference: Reference,
        tosa: StageTrial | None,
        stored: Mapping[str, Stored],
        count: int,
        notes: list[str],
    ) -> None:
        self.report = StageReport("actual")
        self._subject, self._reference, self._tosa = subject, reference, tosa
        self._stored, self._count, self._notes = stored, count, notes
        self._ledger = Ledger(subject.source, subject.program, self.report, figures=True)
        self._streams: dict[str, Iterator[Array]] = {}
        self._forced: Runtime | None = None

    def _open(self, case: Case) -> None:
        expected = case.expected
        ports: dict[str, Port] = {}
        for index, port in enumerate(self._subject.program.outputs):
            names = (port.name, *(pattern.format(index) for pattern in _POSITIONAL))
            if key := next((name for name in names if name in self._stored), None):
                ports[key] = port
        for key, stored in self._stored.items():
            name = source_name(ports[key]) if key in ports else key
            if name in expected and name not in self._subject.inputs:
                self._streams[name] = self._stream(key, stored, expected[name], ports.get(key))
        if not self._streams:
            raise unknown_name("tensor", next(iter(self._stored), ""), expected)
        self._ledger.open(self._streams, case, self._tosa.lanes.origins if self._tosa else {})
        known = {*ports, *expected, *(port.name for port in self._subject.program.inputs)}
        if strays := [key for key in self._stored if key not in known]:
            listed = ", ".join(f'"{key}"' for key in strays[:3]) + (", ..." if len(strays) > 3 else "")
            self._notes.append(f"not compared, since the reference has no such tensor: captured {listed}")

    def _stream(self, key: str, stored: Stored, like: Array, port: Port | None) -> Iterator[Array]:
        shape = port.shape if port else like.shape
        count = count_samples(shape, stored.shape)
        if count is None and stored.shape == (self._count * like.size,):  # a raw buffer
            count = self._count
        if count is None or count < self._count:
            raise ModelError(
                f'the captured "{key}" must hold {self._count} of shape {shape}; found {stored.shape}'
            )
        for run in stored.parts(count):
            array = _in_type(key, run.reshape(shape), port.dtype if port else like.dtype)
            yield output_view(port, array, like) if port else array

    def judge(self, case: Case) -> bool:
        if not self._streams:
            self._open(case)
        captured = {name: next(stream) for name, stream in self._streams.items()}
        local = self._local_reference(case, captured)
        self._ledger.measure(case, captured, captured, local)
        witness = self._tosa.witness(case, captured) if self._tosa else {}
        rules = self._ledger.rules.items()
        found = ((name, self._fault(case, rule, captured, local, witness)) for name, rule in rules)
        faults = {name: fault for name, fault in found if fault}
        self._ledger.blame(case, faults)
        return not faults

    def _local_reference(self, case: Case, captured: Tensors) -> dict[str, Array]:
        source, cut = self._subject.source, self._reference.cut
        overrides = {name: array for name, array in captured.items() if name in source.readers}
        if not overrides:
            return dict(case.expected)
        self._forced = self._forced or self._reference.start(Cut(cut.inputs, cut.outputs, overrides))
        return self._forced.run(case.inputs, overrides)

    def _fault(
        self, case: Case, rule: Rule, captured: Tensors, local: dict[str, Array], witness: Tensors
    ) -> str:
        name = rule.layer.tensor
        ours, theirs = captured[name], local[name]
        if identical(ours, theirs):
            return ""
        seen = ChainMap({read: captured[read] for read in rule.layer.inputs if read in captured}, local)
        allowance = rule.allowance(ours, seen)
        fault = find_fault(ours, theirs, allowance)
        if not fault or self._tosa is None or not self._tosa.passed_last:
            return fault
        # The TOSA stage is right layer by layer, so how far it drifts shows what mere rounding does here.
        right = witness.get(name)
        if right is None or not (self._tosa.spans_layers(rule) or rule.is_sensitive):
            return fault
        drift = float(finite_sizes(distance(right, case.expected[name])).max(initial=0))
        return find_fault(ours, theirs, allowance + _DRIFT_MARGIN * drift)


def _in_type(key: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """A device that runs TOSA gives unsigned tensors as the signless ones with the same bits."""
    if array.dtype.kind == "i" and dtype.kind == "u" and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    if array.dtype.kind in "biufc" or array.dtype == dtype:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if is_float(dtype) or np.array_equal(converted, array):
            return converted
    raise ModelError(f'the captured "{key}" must hold {dtype} values; found others, as {array.dtype}')
