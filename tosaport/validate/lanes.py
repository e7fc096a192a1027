"""Runs a program on one sample in the several ways that `check` needs, and collects its tensors."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array, SourceTensor
from tosaport.ir.interpreter import Probe
from tosaport.program import Program
from tosaport.validate.data import Sample
from tosaport.validate.ports import output_view, port_view, source_name
from tosaport.validate.rules import precision_of
from tosaport.validate.sources import Tensors
from tosaport.validate.sources.model import is_float
from tosaport.validate.stats import as_numbers, distance, identical, masked

_Override = Callable[[str, Array], Array | None]
_Play = Callable[[Probe | None], dict[str, Array]]
"""Shows a run's tensors to a probe, and gives its outputs."""


class Observation(NamedTuple):
    """The tensors of one run, by source name: as far as it got, if it ended in an `error`.

    A tensor that equals the reference's is the reference's own array, so `is` tells them apart.
    """

    tensors: dict[str, Array]
    error: str = ""


class Case:
    """One sample as source tensors, what the reference made of it, and the runs on it so far.

    `is_exact` is false if the reference had to be kernels that do not define the integer results.
    """

    def __init__(self, index: int, sample: Sample, inputs: Tensors, is_exact: bool) -> None:
        self.index, self.sample, self.inputs, self.is_exact = index, sample, inputs, is_exact
        self.expected: Tensors = {}
        self.runs: dict[Hashable, Observation] = {}
        self.run_ahead: dict[Lanes, _Play] = {}


class Lanes:
    """Each way of running has a twin of a stateful program to itself, and must then run on every case."""

    def __init__(self, program: Program, device: str, is_stateful: bool) -> None:
        self.program, self.device, self.is_stateful = program, device, is_stateful
        self.origins: dict[str, SourceTensor] = {}
        self._twins: dict[Hashable, Program] = {}

    def run_ahead(self, case: Case) -> None:
        """Makes the free run before the reference has answered, and keeps it to be compared later."""
        if self.is_stateful:  # the sample may yet be given up
            return
        shown: deque[tuple[SourceTensor, Array]] = deque()
        try:
            outputs = self._play(
                "free", case, lambda origin, array: shown.append((origin, self._kept(array)))
            )
        except ModelError:  # the free run will meet it again, and report it
            return

        def replay(probe: Probe | None) -> dict[str, Array]:
            while probe and shown:
                probe(*shown.popleft())
            return outputs

        case.run_ahead[self] = replay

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
        return all(run.tensors[name] is case.expected[name] for name in chosen)

    def _run(self, lane: Hashable, case: Case, override: _Override | None) -> Observation:
        if (self, lane) not in case.runs:
            play = case.run_ahead.pop(self, None) if lane == "free" else None
            play = play or partial(self._play, lane, case)
            case.runs[self, lane] = self._observe(play, case.expected, override)
        return case.runs[self, lane]

    def _play(self, lane: Hashable, case: Case, probe: Probe | None) -> dict[str, Array]:
        key = lane if self.is_stateful else None
        if key not in self._twins:
            self._twins[key] = self.program.twin()
        inputs = {port.name: port_view(port, case.inputs[source_name(port)]) for port in self.program.inputs}
        return self._twins[key].run(inputs, self.device, probe)

    def _kept(self, array: Array) -> Array:
        """Only kernels write over a tensor that they have shown."""
        return np.array(array) if self.program.stage == "spirv" else array

    def _observe(self, play: _Play, expected: Tensors, override: _Override | None) -> Observation:
        tensors: dict[str, Array] = {}

        def record(name: str, array: Array) -> None:
            """Several values may hold one tensor. A wrong one must not hide behind a better one."""
            theirs = expected[name]
            if identical(array, theirs):
                tensors.setdefault(name, theirs)
            elif _is_further(array, tensors.get(name, theirs), theirs):
                tensors[name] = self._kept(array)

        def probe(origin: SourceTensor, array: Array) -> Array | None:
            if override is None or origin.name not in expected:
                return None
            if origin.max_steps or origin.name not in self.origins:
                self.origins[origin.name] = origin
            record(origin.name, array)
            return override(origin.name, array) if array.shape == expected[origin.name].shape else None

        try:
            outputs = play(probe if override else None)
        except ModelError as error:
            if type(error) is ModelError and not tensors and self.device != "numpy":
                raise  # no driver, or a device that lacks a feature, says nothing about the program
            return Observation(tensors, str(error))
        for port in self.program.outputs:
            if (name := source_name(port)) in expected:
                record(name, output_view(port, outputs[port.name], expected[name]))
        return Observation(tensors)


def _is_further(array: Array, held: Array, theirs: Array) -> bool:
    """Whether `array`, which is not `theirs`, is further from that than `held` is."""
    if held is theirs or array.shape != theirs.shape:
        return True
    if held.shape != theirs.shape or identical(array, held):
        return False
    return bool(distance(array, theirs).max() > distance(held, theirs).max())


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
    is_moved = np.isfinite(as_numbers(moved))
    # A runtime may keep narrower floats in float32 between nodes, and then a mask is not exact.
    if array.itemsize > 2 and (mask := masked(array)) is not None:
        is_moved &= ~mask
    return np.where(is_moved, moved, array)
