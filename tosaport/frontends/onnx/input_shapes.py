"""Settles the shapes of a model's inputs, from what it declares and what the user says."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from tosaport.errors import ModelError
from tosaport.frontends.onnx.nodes import Declared
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Shape


class InputShapes:
    """A symbol has one size in all inputs. An unknown first dimension is pinned to 1, with a note."""

    def __init__(self, declared: Mapping[str, Declared], options: LoadOptions) -> None:
        self.notes: list[str] = []
        self._symbols = dict(options.dims)
        tensors = {name: entry for name, entry in declared.items() if entry.kind == "tensor"}
        frozen = {
            name: array.shape
            for name, array in options.constants.items()
            if name in tensors and _is_whole_tensor(tensors[name], array.shape)
        }
        given = {name: shape for name, shape in {**frozen, **options.shapes}.items() if name in tensors}
        for name, shape in given.items():
            self._learn_symbols(name, tensors[name], shape)
        pinned = {name: self._pinned(name, entry) for name, entry in tensors.items() if name not in given}
        self._types = {name: self._substituted(entry) for name, entry in pinned.items()}
        self._types |= {name: tensors[name]._replace(shape=shape) for name, shape in given.items()}

    def static(self) -> dict[str, Shape]:
        return {name: entry.sizes for name, entry in self._types.items() if entry.is_static}

    def settled(self) -> dict[str, Shape]:
        """Raises one error that shows the flags for every input that stays unknown."""
        advice = [_advice(name, entry) for name, entry in self._types.items() if not entry.is_static]
        if advice:
            raise ModelError("\n".join(advice))
        return self.static()

    def _learn_symbols(self, name: str, declared: Declared, shape: Shape) -> None:
        if min(shape, default=0) < 0:
            raise ModelError(f'the shape {shape} for "{name}" has a negative size')
        if declared.shape is None:
            return
        pairs = list(zip(declared.shape, shape, strict=False))
        if len(declared.shape) != len(shape) or any(isinstance(d, int) and d != size for d, size in pairs):
            raise ModelError(f'input "{name}" has the shape {_shown(declared)}, which cannot become {shape}')
        for dim, size in pairs:
            if isinstance(dim, str) and _is_name(dim):
                self._symbols.setdefault(dim, size)

    def _pinned(self, name: str, declared: Declared) -> Declared:
        if not declared.shape or isinstance(first := declared.shape[0], int) or first in self._symbols:
            return declared
        if first is not None and _is_name(first):
            self._symbols[first] = 1
            self.notes.append(f'pinned the dimension "{first}" to 1; change it with --dim {first}=N')
        else:
            self.notes.append(f'pinned the first dimension of "{name}" to 1; change it with --shape')
        return declared._replace(shape=(1, *declared.shape[1:]))

    def _substituted(self, declared: Declared) -> Declared:
        if declared.shape is None:
            return declared
        dims = (self._symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in declared.shape)
        return declared._replace(shape=tuple(dims))


def _is_whole_tensor(declared: Declared, shape: Shape) -> bool:
    """As opposed to one number to fill the input with, or its elements in a flat list."""
    return declared.shape is None or (len(declared.shape) == len(shape) and not declared.is_static)


def _is_name(symbol: str) -> bool:
    """Exporters also write "?", "None" and formulas, which say nothing about equal sizes."""
    return symbol.replace(".", "_").isidentifier() and symbol != "None"


def _shown(declared: Declared) -> str:
    return f"({', '.join('?' if dim is None else str(dim) for dim in declared.shape or ())})"


def _advice(name: str, declared: Declared) -> str:
    if declared.shape is None:
        return f'input "{name}" has no declared shape; add --shape {shlex.quote(f"{name}=N,N,...")}'
    sizes = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in declared.shape)
    flags = f"--shape {shlex.quote(f'{name}={sizes}')}"
    symbols = list(dict.fromkeys(dim for dim in declared.shape if not isinstance(dim, int)))
    if all(symbol and _is_name(symbol) for symbol in symbols):
        flags = " ".join(f"--dim {symbol}=N" for symbol in symbols) + f" or {flags}"
    return f'input "{name}" has the shape {_shown(declared)}, and TOSA needs every size; add {flags}'
