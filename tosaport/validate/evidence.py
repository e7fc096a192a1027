"""Tells which tensors follow the data, since agreeing on one that never changes proves nothing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tosaport.ir import Array
from tosaport.validate.sources import Tensors
from tosaport.validate.stats import as_numbers, identical
from tosaport.validate.subject import Subject


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self._inputs = subject.inputs
        self.passed_through = set(subject.inputs) & set(subject.outputs)
        self.computed = subject.source.varying(subject.inputs) - set(subject.inputs) | self.passed_through
        self._unchanged: dict[str, Array] = {}
        self._changed: set[str] = set()

    def add(self, tensors: Tensors) -> None:
        for name, array in tensors.items():
            if name not in self._changed and not identical(self._unchanged.setdefault(name, array), array):
                self._changed.add(name)
                del self._unchanged[name]

    def any_telling(self, names: Iterable[str]) -> bool:
        """Whether one changed with the inputs or, if the inputs never did, is not one value throughout."""
        names = [name for name in names if name in self.computed]
        if not self._changed.isdisjoint(names):
            return True
        steady = (self._unchanged[name] for name in names if name in self._unchanged)
        return self._changed.isdisjoint(self._inputs) and any(map(_is_uneven, steady))


def _is_uneven(array: Array) -> bool:
    """A lone value gets the benefit of the doubt."""
    values = as_numbers(array)
    return array.size == 1 or not identical(values, np.broadcast_to(values.flat[:1].sum(), values.shape))
