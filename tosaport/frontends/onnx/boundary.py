"""The graph's inputs and outputs: frozen values, and the form that they cross in."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import UINT32, UINT64, Element, Item, Tensor, element_coded
from tosaport.frontends.onnx.limits import check_shape
from tosaport.frontends.onnx.nodes import Declared
from tosaport.ir import Array, Port, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import narrowed, run_time_dtype
from tosaport.tosa_builder.recipes.rescale import flip_sign_bit


def declared_element(name: str, declared: Declared) -> Element:
    if declared.kind != "tensor":
        raise Refusal(f'"{name}" is of the kind "{declared.kind}", and a TOSA graph takes only tensors')
    if not declared.code:
        raise ModelError(f'the model does not say what type "{name}" has')
    return element_coded(declared.code)


def frozen_input(name: str, element: Element, given: Array, shape: Shape) -> Tensor:
    """The constant that the user gave for an input. One number fills the whole of `shape`."""
    try:
        with np.errstate(all="ignore"):
            array = given.astype(element.numpy)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f'the constant for "{name}" must be {element}; found {given.dtype}') from None
    if not element.is_float and not np.array_equal(array, given):
        raise ModelError(f'"{name}" is {element}, which cannot hold {given[array != given].ravel()[0]}')
    if array.size == 1:
        return Tensor.from_array(np.broadcast_to(array.reshape(()), check_shape(shape)))
    if array.shape not in (shape, (math.prod(shape),)):
        raise ModelError(f'the constant for "{name}" must have the shape {shape}; found {array.shape}')
    return Tensor.from_array(array.reshape(shape))


def graph_input(b: Builder, element: Element, shape: Shape) -> Tensor:
    check_shape(shape)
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
    if item.element.offset:
        return item, flip_sign_bit(b, item.value, from_unsigned=False)
    return item, narrowed(item.value)


def port(name: str, tensor: Tensor) -> Port:
    return Port(name, tensor.shape, tensor.element.numpy, tensor.origin(name).quantization)
