"""Calls an operator's function: gives it each input in the form that it asks for, and types its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import CONSTANT_FORMS, Input, Operator
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import run_time_dtype
from tosaport.tosa_builder.recipes.elementwise import widened

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope


class NotConstant(Refusal):
    """The node would convert if `values`, which the model computes at run time, were constant."""

    def __init__(self, found: str, *values: Value) -> None:
        super().__init__(found)
        self.values = values


def not_constant(names: Sequence[str], **inputs: Value) -> NotConstant:
    """For `inputs`, by their roles, of which some are known only at run time. `names` are the model's."""
    name, role = next((n, role) for n, role in zip(names, inputs, strict=False) if inputs[role].data is None)
    found = f'"{name}" ({role}) is known only at run time; TOSA needs it to be constant'
    return NotConstant(found, *(value for value in inputs.values() if value.data is None))


def unsupported_attribute(name: str) -> Refusal:
    return Refusal(f'the attribute "{name}", which is not supported')


def call(operator: Operator, scope: Scope, node: Node, items: Sequence[Item]) -> list[Item]:
    b = scope.b
    parameters = _parameters(operator, len(items))
    padding = [None] * (len(parameters) - len(items))
    given = list(zip(parameters, [*items, *padding], strict=True))
    names = [*node.inputs, *[""] * len(parameters)]
    arguments = [
        _argument(b, parameter, item, name) for (parameter, item), name in zip(given, names, strict=False)
    ]
    returned = operator.function(b, *arguments, **_keywords(operator, scope, node))
    passed = [
        (parameter.form, item, argument)
        for (parameter, item), argument in zip(given, arguments, strict=True)
        if isinstance(item, Tensor) and isinstance(argument, Value)
    ]
    results = returned if isinstance(returned, list) else [returned]
    return [_typed(b, result, passed) if isinstance(result, Value) else result for result in results]


def _parameters(operator: Operator, count: int) -> list[Input]:
    extra = count - len(operator.inputs)
    if extra <= 0:
        return operator.inputs
    if operator.variadic is None:
        raise ModelError(f"takes at most {len(operator.inputs)} inputs; found {count}")
    return [*operator.inputs, *[operator.variadic] * extra]


def _argument(b: Builder, parameter: Input, item: Item, name: str) -> Any:
    if parameter.form == "Item":
        return item
    if item is None:
        if not parameter.is_optional:
            raise ModelError(f'the input "{parameter.name}" is missing')
        return parameter.default
    if isinstance(item, tuple) != (parameter.form == "Tensors"):
        raise ModelError(f'"{name}" must {"not " * isinstance(item, tuple)}be a sequence')
    if isinstance(item, tuple) or parameter.form == "Tensor":
        return item
    if parameter.form == "Stored":
        return item.value
    if parameter.form == "Value":
        return item.numbers(b)
    if parameter.form == "Wide":
        return widened(b, item.numbers(b))
    assert parameter.form in CONSTANT_FORMS
    return _content(item, parameter, name)


def _content(tensor: Tensor, parameter: Input, name: str) -> Any:
    array = tensor.array
    if array is None:
        raise not_constant([name], **{parameter.name: tensor.value})
    if parameter.form == "Array":
        return array
    if parameter.form == "Ints":
        return tuple(map(int, array.ravel()))
    if array.size != 1:
        raise ModelError(f'"{name}" ({parameter.name}) must be one number; found shape {array.shape}')
    return {"int": int, "float": float}[parameter.form](array.ravel()[0])


def _keywords(operator: Operator, scope: Scope, node: Node) -> dict[str, Any]:
    for name, value in node.attrs.items():
        _check_attribute(operator, name, value)
    context = {"node": node, "scope": scope}
    keywords = node.attrs | {name: value for name, value in context.items() if name in operator.keywords}
    for name, is_required in operator.keywords.items():
        if is_required and name not in keywords:
            raise ModelError(f'the attribute "{name}" is missing')
    return keywords


def _check_attribute(operator: Operator, name: str, value: object) -> None:
    if isinstance(value, Refusal):
        raise value
    if name not in operator.keywords and not operator.takes_any_attribute:
        raise unsupported_attribute(name)
    if (choices := operator.choices.get(name)) and value not in choices:
        raise ModelError(f'{name} must be one of {", ".join(choices)}; found "{value}"')


def _typed(b: Builder, result: Value, passed: Sequence[tuple[str, Tensor, Value]]) -> Tensor:
    for form, tensor, argument in passed:
        if run_time_dtype(argument.dtype) is run_time_dtype(result.dtype):
            is_as_held = form == "Stored" or (argument is tensor.value and result.dtype is argument.dtype)
            return tensor.holding(result) if is_as_held else Tensor.from_numbers(b, result, tensor.element)
    return Tensor.native(result)
