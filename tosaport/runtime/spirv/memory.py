"""Storage buffers, as lanes see them. Unlike a driver, these report an access that is out of bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array


class Memory:
    """The words of one binding."""

    def __init__(self, words: Array, writable: bool) -> None:
        self._words = words.view()
        self._words.flags.writeable &= writable

    def elements(self, scalar: np.dtype[Any], length: int | None) -> Array:
        """The binding as an array of scalars, or of vectors with `length` components."""
        scalars = self._words.view(scalar)
        return scalars if length is None else scalars[: scalars.size // length * length].reshape(-1, length)


class Pointer:
    """An element of an array for each lane."""

    __slots__ = ("elements", "index")

    def __init__(self, elements: Array, index: Any) -> None:
        # As unsigned, a negative index is out of bounds instead of counting from the end.
        self.elements, self.index = elements, index.view(np.uint32)

    def load(self) -> Any:
        try:
            found = self.elements.take(self.index, axis=0)
        except IndexError:
            raise self._out_of_bounds("reads") from None
        if self.elements.ndim == 1:
            return found
        return tuple(np.ascontiguousarray(np.moveaxis(found, -1, 0)))

    def store(self, value: Any) -> None:
        if isinstance(value, tuple):
            index, *components = np.broadcast_arrays(self.index, *value)
            value = np.stack(components, axis=-1)
        else:
            index, value = np.broadcast_arrays(self.index, value)
        self._check_writable()
        self.elements[index] = value

    def update(self, combine: np.ufunc, value: Any) -> None:
        self._check_writable()
        combine.at(self.elements, *np.broadcast_arrays(self.index, value))

    def _check_writable(self) -> None:
        if not self.elements.flags.writeable:
            raise RunError("it writes to a buffer that is read-only")
        if self.index.max() >= len(self.elements):
            raise self._out_of_bounds("writes")

    def _out_of_bounds(self, verb: str) -> RunError:
        return RunError(f"it {verb} element {self.index.max()} of a binding that has {len(self.elements)}")
