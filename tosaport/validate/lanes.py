"""Runs a program on one sample in the several ways that `check` needs, and collects its tensors."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array, SourceTensor
from tosaport.program import Program
from tosaport.validate.data import Sample
from tosaport.validate.ports import output_view, port_view, source_name
from tosaport.validate.rules import precision_of
from tosaport.validate.sources import Tensors
from tosaport.validate.sources.model import is_float
from tosaport.validate.stats import as_numbers, identical

_Override = Callable[[str, Array], Array | None]


@dataclass
class Observation:
    """The tensors of one run, by source name: as far as it got, if it ended in an `error`."""

    tensors: dict[str, Array] = field(default_factory=dict)
    error: str = ""


@dataclass(eq=False)
class Case:
    """One sample, what the reference made of it, and the runs on it so far.

    `is_exact` is false if the reference had to be kernels that do not define the integer results.
    """

    index: int
    sample: Sample
    expected: Tensors
    is_exact: bool = True
    runs: dict[Hashable, Observation] = field(default_factory=dict)


class Lanes:
    """Each way of running has a twin of a stateful program to itself, and must then run on every case."""

    def __init__(self, program: Program, device: str, is_stateful: bool) -> None:
        self.program, self.device, self.is_stateful = program, device, is_stateful
        self.origins: dict[str, SourceTensor] = {}
        self._twins: dict[Hashable, Program] = {}

    def free(self, case: Case) -> Observation:
        """As the program runs by itself, so that errors accumulate."""
        return self._run("free", case, lambda _name, _array: None)

    def unwatched(self, case: Case) -> Observation:
        """The outputs with no probe, when a device is free to overlap kernels and reuse buffers."""
        return self._run("unwatched", case, None)

    def forced(self, case: Case, only: frozenset[str] | None = None) -> Observation:
        """With each layer fed the reference's inputs: at every tensor, or at `only` those."""
        free = self.free(case)
        if not self.is_stateful and not free.error and self._agrees(case, free, only):
            return free
        if only is not None and only >= free.tensors.keys():
            only = None
        expected = case.expected
        return self._run(only, case, lambda name, _: expected[name] if only is None or name in only else None)

    def shaken(self, case: Case, sign: int) -> Observation:
        """Forced, with every float moved by a few roundings: one way for sign 1, and the other for -1."""
        return self._run(sign, case, lambda name, _: _shake(name, case.expected[name], sign))

    def drifting(self, case: Case, floors: Callable[[str], float]) -> Observation:
        """Free, with a few roundings added to every float, to see how far the model amplifies them."""
        return self._run("drifting", case, lambda name, array: _shake(name, array, 1, floors(name)))

    @staticmethod
    def _agrees(case: Case, run: Observation, names: Collection[str] | None) -> bool:
        chosen = [name for name in run.tensors if names is None or name in names]
        return all(identical(run.tensors[name], case.expected[name]) for name in chosen)

    def _run(self, lane: Hashable, case: Case, override: _Override | None) -> Observation:
        if (self, lane) not in case.runs:
            key = lane if self.is_stateful else None
            if key not in self._twins:
                self._twins[key] = self.program.twin()
            case.runs[self, lane] = self._observe(self._twins[key], case.expected, override)
        return case.runs[self, lane]

    def _observe(self, program: Program, expected: Tensors, override: _Override | None) -> Observation:
        seen = Observation()

        def record(name: str, array: Array) -> None:
            # Several values may hold one tensor. A wrong one must not hide behind a right one.
            theirs = expected[name]
            if seen.tensors.get(name, theirs) is theirs:
                seen.tensors[name] = theirs if identical(array, theirs) else np.array(array)

        def probe(origin: SourceTensor, array: Array) -> Array | None:
            if override is None or origin.name not in expected:
                return None
            if origin.max_steps or origin.name not in self.origins:
                self.origins[origin.name] = origin
            record(origin.name, array)
            return override(origin.name, array) if array.shape == expected[origin.name].shape else None

        inputs = {port.name: port_view(port, expected[source_name(port)]) for port in program.inputs}
        try:
            outputs = program.run(inputs, self.device, probe if override else None)
        except ModelError as error:
            if type(error) is ModelError and not seen.tensors and self.device != "numpy":
                raise  # no driver, or a device that lacks a feature, says nothing about the program
            seen.error = str(error)
            return seen
        for port in program.outputs:
            if (name := source_name(port)) in expected:
                record(name, output_view(port, outputs[port.name], expected[name]))
        return seen


def _shake(name: str, array: Array, sign: int, floor: float = 0.0) -> Array:
    if not is_float(array.dtype):
        return array
    signs = (
        np.random.default_rng(zlib.crc32(name.encode())).integers(2, size=array.shape, dtype=np.int8) * 2 - 1
    )
    values = as_numbers(array)
    with np.errstate(all="ignore"):
        moved = values + sign * signs * np.float32(precision_of([array.dtype]).shake) * values
        moved = np.asarray(moved + np.float32(floor) * np.sign(values)).astype(array.dtype)
    return np.where(np.isfinite(as_numbers(moved)), moved, array)
