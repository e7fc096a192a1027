"""Pairs each sample with what the reference makes of it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from tosaport.errors import ModelError
from tosaport.validate.data import Sample
from tosaport.validate.generate import Style, example_shape, generate_inputs, styles_for
from tosaport.validate.lanes import Case
from tosaport.validate.ports import source_name, source_view
from tosaport.validate.sources import Cut, Runtime, Tensors
from tosaport.validate.sources.model import RuntimeRefusal, is_float
from tosaport.validate.stats import as_numbers
from tosaport.validate.subject import Subject


class Reference:
    """The source runtime, on the part of the model that the program covers."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        example = {port.name: np.zeros(example_shape(port), port.dtype) for port in subject.program.inputs}
        self.cut = Cut(self.inputs_of(Sample(example, "")), subject.outputs)
        self._refusals: list[str] = []
        self._runtimes = subject.source.willing_runtimes(self.cut, self._refusals)
        self.runtime = next(self._runtimes)

    def start(self, cut: Cut) -> Runtime:
        """The same runtime, for another cut."""
        runtimes = self._subject.source.willing_runtimes(cut, [])
        return next(runtime for runtime in runtimes if runtime.name == self.runtime.name)

    def inputs_of(self, sample: Sample) -> Tensors:
        ports = self._subject.program.inputs
        return {source_name(port): source_view(port, sample.arrays[port.name]) for port in ports}

    def _case(self, index: int, sample: Sample) -> Case:
        return Case(index, sample, self.runtime.run(self.inputs_of(sample)), self.runtime.is_exact)

    def _or_fall_back(self, index: int, attempt: Callable[[], Case], what: str) -> Case:
        """Some kernels refuse only when they run. One verdict has one reference, so only the first sample
        may change it."""
        while True:
            try:
                return attempt()
            except RuntimeRefusal as refusal:
                if index:
                    raise ModelError(f"the reference cannot run {what}: {refusal}") from None
                self._refusals.append(f"on {what}, {refusal}")
                self.runtime = next(self._runtimes)

    def given(self, samples: Iterable[Sample]) -> Iterator[Case]:
        for index, sample in enumerate(samples):
            yield self._or_fall_back(index, partial(self._case, index, sample), sample.label)

    def generated(
        self, index: int, seed: int, can_run: Callable[[Case], bool], unusual: bool = False
    ) -> Case:
        """The first style of input for which the model is defined: nothing out of range, and no NaN."""
        attempt = partial(self._generated, index, seed, can_run, styles_for(index, unusual))
        return self._or_fall_back(index, attempt, "the generated inputs (give others with -i)")

    def _generated(self, index: int, seed: int, can_run: Callable[[Case], bool], styles: list[Style]) -> Case:
        subject, fallback, refusals = self._subject, None, []
        for style in styles:
            arrays = generate_inputs(subject.program.inputs, seed, subject.source, index, style)
            try:
                case = self._case(index, Sample(arrays, f"generated sample {index}"))
            except RuntimeRefusal as refusal:
                refusals.append(refusal)
                if subject.source.is_stateful and index:
                    break
                self.runtime.reset()
                continue
            # A call changes a stateful model, so it gets no second try.
            if subject.source.is_stateful or (self._is_defined(case.expected) and can_run(case)):
                return case
            fallback = fallback or case
        if fallback is None:
            raise refusals[0]
        return fallback

    def _is_defined(self, tensors: Tensors) -> bool:
        floats = {name: as_numbers(array) for name, array in tensors.items() if is_float(array.dtype)}
        if any(not np.isfinite(floats[name]).all() for name in self._subject.inputs if name in floats):
            return True  # the model tests for these, so it was given some
        has_nan = any(np.isnan(array).any() for array in floats.values())
        return not has_nan and all(np.isfinite(floats[n]).all() for n in self._subject.outputs if n in floats)


class Evidence:
    """Tells which tensors follow the data, since agreeing on one that never changes proves nothing."""

    def __init__(self, subject: Subject) -> None:
        self._inputs = subject.inputs
        self._computed = subject.source.varying(subject.inputs) - set(subject.inputs)
        self._computed |= set(subject.inputs) & set(subject.outputs)
        self._first: dict[str, int] = {}
        self._changed: set[str] = set()
        self._uneven: set[str] = set()

    def add(self, case: Case) -> None:
        for name, array in case.expected.items():
            if name in self._changed or not array.size:
                continue
            # The sign of a zero or of a NaN is no change.
            plain = np.nan_to_num(as_numbers(array)) + 0 if is_float(array.dtype) else array
            digest = zlib.crc32(plain.tobytes())
            if self._first.setdefault(name, digest) != digest:
                self._changed.add(name)
            if array.size == 1 or (as_numbers(array) != as_numbers(array.flat[:1])).any():
                self._uneven.add(name)

    @property
    def telling(self) -> set[str]:
        """Those that changed with the inputs or, if the inputs never did, are not one value throughout."""
        inputs_changed = not self._changed.isdisjoint(self._inputs)
        return self._computed & (self._changed if inputs_changed else self._uneven | self._changed)
