"""The graph's inputs and outputs: their shapes, frozen values, and the form that they cross in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import UINT32, UINT64, Element, Item, Tensor, element_coded
from tosaport.frontends.onnx.limits import check_shape
from tosaport.frontends.onnx.nodes import Declared
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array, Port, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import narrowed, run_time_dtype
from tosaport.tosa_builder.recipes.rescale import flip_sign_bit


class InputShapes:
    """Settles each input's shape from the model and the options. A symbol has one size in all inputs."""

    def __init__(self, declared: Mapping[str, Declared], options: LoadOptions, notes: list[str]) -> None:
        self._declared, self._options, self._notes = declared, options, notes
        self._symbols = dict(options.dims)
        given = {name: array.shape for name, array in options.constants.items() if name in declared}
        for name, shape in {**given, **options.shapes}.items():
            dims = declared[name].shape
            if dims is not None and len(dims) == len(shape):
                for dim, size in zip(dims, shape, strict=True):
                    if isinstance(dim, str) and dim.isidentifier():
                        self._symbols.setdefault(dim, size)

    def resolve(self, names: Iterable[str]) -> dict[str, Shape]:
        """Raises one error that shows the flags for every input that stays unknown."""
        names = list(names)
        for name in names:
            self._pin_batch(name)
        dims = {name: self._dims(name) for name in names}
        unknown = [name for name, shape in dims.items() if shape is None or not _is_static(shape)]
        if unknown:
            raise ModelError("\n".join(self._advice(name, dims[name]) for name in unknown))
        return {name: tuple(map(int, shape)) for name, shape in dims.items()}  # type: ignore[arg-type]

    def _pin_batch(self, name: str) -> None:
        dims = self._declared[name].shape
        if dims and name not in self._options.shapes and dims[0] not in self._symbols:
            if isinstance(dims[0], str) and dims[0].isidentifier():
                self._symbols[dims[0]] = 1
                self._notes.append(f'pinned the dimension "{dims[0]}" to 1; change it with --dim {dims[0]}=N')
            elif not isinstance(dims[0], int):
                self._notes.append(f'pinned the first dimension of "{name}" to 1; change it with --shape')

    def _dims(self, name: str) -> tuple[int | str | None, ...] | None:
        dims = self._declared[name].shape
        if name in self._options.shapes:
            return _checked(name, dims, self._options.shapes[name])
        if dims is None:
            return None
        sizes = tuple(self._symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in dims)
        return (1, *sizes[1:]) if sizes and not isinstance(sizes[0], int) else sizes

    @staticmethod
    def _advice(name: str, dims: tuple[int | str | None, ...] | None) -> str:
        if dims is None:
            return f'input "{name}" has no declared shape; add --shape {name}=SIZE,SIZE,...'
        symbols = list(dict.fromkeys(dim for dim in dims if not isinstance(dim, int)))
        found = ", ".join("?" if dim is None else str(dim) for dim in dims)
        flags = f"--shape {name}=" + ",".join(str(dim) if isinstance(dim, int) else "N" for dim in dims)
        if all(symbol and symbol.isidentifier() for symbol in symbols):
            flags = " ".join(f"--dim {symbol}=N" for symbol in symbols) + f" or {flags}"
        return f'input "{name}" has the shape ({found}), and TOSA needs every size; add {flags}'


def _is_static(dims: Iterable[int | str | None]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def _checked(name: str, dims: tuple[int | str | None, ...] | None, shape: Shape) -> Shape:
    if dims is not None and (
        len(dims) != len(shape)
        or any(isinstance(d, int) and d != size for d, size in zip(dims, shape, strict=True))
    ):
        found = ", ".join("?" if dim is None else str(dim) for dim in dims)
        raise ModelError(f'input "{name}" has the shape ({found}), which cannot become {shape}')
    return shape


def declared_element(name: str, declared: Declared) -> Element:
    if declared.kind != "tensor":
        raise Refusal(f'"{name}" is of the kind "{declared.kind}", and a TOSA graph takes only tensors')
    return element_coded(declared.code)


def frozen_input(name: str, declared: Declared, given: Array, shape: Shape | None) -> Tensor:
    """The constant that the user gave for an input. One number fills the whole of `shape`."""
    element = declared_element(name, declared)
    try:
        with np.errstate(all="ignore"):
            array = given.astype(element.numpy)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f'the constant for "{name}" must be {element}; found {given.dtype}') from None
    if not element.is_float and not np.array_equal(array, given):
        raise ModelError(f'"{name}" is {element}, which cannot hold {given[array != given].ravel()[0]}')
    if shape is None:
        return Tensor.from_array(array.reshape(_checked(name, declared.shape, array.shape)))
    return Tensor.from_array(np.broadcast_to(array.reshape(()), check_shape(shape)))


def graph_input(b: Builder, name: str, element: Element, shape: Shape) -> Tensor:
    if 0 in check_shape(shape):
        raise Refusal(f"the shape {shape}, and TOSA has no empty tensors", f"add --const {name}=0")
    value = b.input(shape, run_time_dtype(element.held))
    if element in (UINT32, UINT64):
        return Tensor.from_numbers(b, value, element)
    return Tensor(flip_sign_bit(b, value, from_unsigned=True) if element.offset else value, element)


def graph_output(b: Builder, item: Item) -> tuple[Tensor, Value]:
    """The tensor, and the value that leaves the graph for it."""
    if not isinstance(item, Tensor):
        raise Refusal("a sequence or an empty optional, and a TOSA graph returns only tensors")
    if 0 in item.shape:
        raise Refusal(f"the shape {item.shape}, and TOSA has no empty tensors")
    if item.element is UINT64:
        return item, narrowed(item.numbers(b))
    if item.element is UINT32:
        return item, b.binary("bitwise_xor", item.value, item.value.dtype.min)
    return item, flip_sign_bit(b, item.value, from_unsigned=False) if item.element.offset else narrowed(
        item.value
    )


def port(name: str, tensor: Tensor) -> Port:
    return Port(name, tensor.shape, tensor.element.numpy, tensor.origin(name).quantization)
