"""Pairs each sample with what the reference makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from tosaport.errors import ModelError
from tosaport.validate.data import Sample
from tosaport.validate.lanes import Case
from tosaport.validate.ports import example_shape, source_name, source_view
from tosaport.validate.sources import Cut, Runtime, Tensors
from tosaport.validate.sources.model import RuntimeRefusal, is_float
from tosaport.validate.stats import as_numbers
from tosaport.validate.subject import Subject


class Reference:
    """The source runtime, on the part of the model that the program covers.

    `meanwhile` is work that may be done on a case while the runtime is busy with it.
    """

    def __init__(self, subject: Subject, meanwhile: Callable[[Case], None]) -> None:
        self._subject, self._meanwhile = subject, meanwhile
        example = {port.name: np.zeros(example_shape(port), port.dtype) for port in subject.program.inputs}
        self.cut = Cut(self._as_source(example), subject.outputs)
        self._refusals: list[str] = []
        self._runtimes = subject.source.willing_runtimes(self.cut, self._refusals)
        self.runtime = next(self._runtimes)

    def start(self, cut: Cut) -> Runtime:
        """The same runtime, for another cut."""
        runtimes = self._subject.source.willing_runtimes(cut, [])
        return next(runtime for runtime in runtimes if runtime.name == self.runtime.name)

    def _as_source(self, arrays: Tensors) -> Tensors:
        return {source_name(p): source_view(p, arrays[p.name]) for p in self._subject.program.inputs}

    def _case(self, index: int, sample: Sample) -> Case:
        case = Case(index, sample, self._as_source(sample.arrays), self.runtime.is_exact)
        case.expected = self.runtime.run(case.inputs, meanwhile=partial(self._meanwhile, case))
        return case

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

    def generated(self, index: int, seed: int, can_run: Callable[[Case], bool], unusual: bool) -> Case:
        """The first style of input for which the model is defined: nothing out of range, and no NaN."""
        attempt = partial(self._generated, index, seed, can_run, unusual)
        return self._or_fall_back(index, attempt, "the generated inputs (give others with -i)")

    def _generated(self, index: int, seed: int, can_run: Callable[[Case], bool], unusual: bool) -> Case:
        from tosaport.validate.generate import generate_inputs, styles_for

        subject, fallback, refusals = self._subject, None, []
        for style in styles_for(index, unusual):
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
        has_nan = any(np.isnan(array.max(initial=0)) for array in floats.values())
        return not has_nan and all(np.isfinite(floats[n]).all() for n in self._subject.outputs if n in floats)
