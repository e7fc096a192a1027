"""The operator registry. An importer is a function whose signature is its schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.model import Operator, Tensor
from tosaport.frontends.tflite.tensors import Complex, Held, held_dtype, held_quantization
from tosaport.ir import Array, DType, Quantization, Value
from tosaport.tosa_builder import Builder

if TYPE_CHECKING:
    from tosaport.frontends.tflite.scope import Scope

Ints: TypeAlias = tuple[int, ...]
Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT = ("float32", "float16", "bfloat16", "float64")
QUANTIZED = ("int8", "uint8", "int16")
INTEGER = ("int32", "int64")
NUMERIC = (*FLOAT, *QUANTIZED, *INTEGER)
BITS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
COMPLEX = ("complex64", "complex128")
REAL = (*NUMERIC, "uint16", "uint32", "bool", "int4")
ANY = (*REAL, *COMPLEX)

_CONSTANT_KINDS = ("Array", "Ints", "int")
_ALL_ZEROS = Quantization((0.0,), (0,))
"""What TensorFlow's converter gives an int16 constant that holds only zeros."""


class Node:
    """What an importer knows of its operator, beyond the operands and options."""

    def __init__(self, operator: Operator, scope: Scope) -> None:
        self.operator, self.scope = operator, scope
        self.inputs, self.outputs = operator.inputs, operator.outputs
        self.micro = scope.options.match == "tflite-micro"
        self.target = scope.options.target
        self.max_steps = 0
        """An importer sets this where its result may differ from the reference kernel's."""

    @property
    def dtype(self) -> DType:
        """The element type of the first output, as the graph holds it."""
        return held_dtype(self.outputs[0])

    @property
    def quantization(self) -> Quantization:
        """The scale and zero point of the first output, as the graph holds it."""
        return per_tensor(held_quantization(self.outputs[0]), self.dtype, "the output")

    @property
    def feeds_rounding(self) -> bool:
        """Whether a float result must be correctly rounded: floor(41 / 41) must not be 0."""
        return self.outputs[0] in self.scope.before_rounding

    def note(self, text: str) -> None:
        self.scope.conversion.notes.append(f'node "{self.operator.name}" ({self.operator.type}) {text}')

    def input(self, index: int) -> Tensor:
        tensor = self.inputs[index]
        assert tensor is not None
        return tensor


def per_tensor(quantization: Quantization | None, dtype: DType, what: str) -> Quantization:
    if quantization is None:
        raise Refusal(f"{what} has no scale and zero point, which this operator's integer kernel needs")
    if quantization.axis is not None:
        raise Refusal(f"{what} has a scale for each channel, which only weights may have")
    if not (0 < quantization.scale < float("inf") and dtype.min <= quantization.zero_point <= dtype.max):
        raise ModelError(f"{what} has the scale {quantization.scale:g}, or a zero point outside its type")
    return quantization


def quantization_of(x: Value) -> Quantization:
    if x.data is not None and x.quantization == _ALL_ZEROS:
        return _ALL_ZEROS
    return per_tensor(x.quantization, x.dtype, "an input")


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


class OpImporter:
    """`function(b, op, *inputs, **options)` returns a value, or one for each output.

    An input annotated `Array`, `Ints` or `int` must be constant. Keyword parameters are the fields of
    the options table: an operator that sets any other field is refused. `types` are those that the
    input `x` may have. With `by_parts`, a complex `x` goes through `function` once for each part.
    """

    def __init__(self, function: Callable[..., Any], types: Sequence[str], note: str, by_parts: bool) -> None:
        self.function, self.types, self.note, self.by_parts = function, tuple(types), note, by_parts

    @cached_property
    def _parameters(self) -> tuple[list[inspect.Parameter], dict[str, inspect.Parameter]]:
        parameters = list(inspect.signature(self.function).parameters.values())[2:]
        options = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        return [p for p in parameters if p.name not in options], options

    @property
    def constant_inputs(self) -> list[str]:
        return [p.name for p in self._parameters[0] if _kind(p) in _CONSTANT_KINDS]

    def __call__(self, b: Builder, node: Node, operands: Sequence[Held | None]) -> Sequence[Held]:
        options, arguments = self._options(node.operator), self._arguments(node.operator, operands)
        if not (self.by_parts and any(isinstance(argument, Complex) for argument in arguments)):
            return _listed(self.function(b, node, *arguments, **options))

        def on_part(index: int) -> Sequence[Value]:
            parts = [argument[index] if isinstance(argument, Complex) else argument for argument in arguments]
            return _listed(self.function(b, node, *parts, **options))

        return [Complex(*parts) for parts in zip(on_part(0), on_part(1), strict=True)]

    def _options(self, operator: Operator) -> dict[str, Any]:
        known = self._parameters[1]
        for name in operator.set_options:
            if name not in known:
                raise Refusal(f"the option {name} is set, which tosaport does not support")
        for name, parameter in known.items():
            if operator.options.get(name) is None and parameter.default is parameter.empty:
                raise ModelError(f"the option {name} is missing")
        return {
            name: value for name, value in operator.options.items() if name in known and value is not None
        }

    def _arguments(self, operator: Operator, operands: Sequence[Held | None]) -> list[Any]:
        parameters = self._parameters[0]
        if parameters and parameters[-1].kind is parameters[-1].VAR_POSITIONAL:
            parameters = parameters + parameters[-1:] * (len(operands) - len(parameters))
            parameters = parameters[: max(len(operands), len(parameters) - 1)]
        if len(operands) > len(parameters):
            raise ModelError(f"it takes at most {len(parameters)} inputs, and has {len(operands)}")
        absent = [None] * (len(parameters) - len(operands))
        inputs = zip(parameters, [*operator.inputs, *absent], [*operands, *absent], strict=True)
        return [self._argument(*entry) for entry in inputs]

    def _argument(self, parameter: inspect.Parameter, tensor: Tensor | None, operand: Held | None) -> Any:
        if tensor is None:
            if not parameter.annotation.endswith("| None"):
                raise ModelError(f"the input {parameter.name} is missing")
            return None
        kind = _kind(parameter)
        if parameter.name == "x" and tensor.type not in self.types:
            raise Refusal(
                f"an input of type {tensor.type}; this operator converts in {', '.join(self.types)}"
            )
        held_as = "Value" if self.by_parts and isinstance(operand, Complex) else type(operand).__name__
        if kind != "Held" and held_as not in ("Value" if kind in _CONSTANT_KINDS else kind):
            raise Refusal(f"the input {parameter.name} is {tensor.type}")
        if kind not in _CONSTANT_KINDS:
            return operand
        assert isinstance(operand, Value)
        return _constant_argument(parameter.name, kind, tensor, operand.data)


def _kind(parameter: inspect.Parameter) -> str:
    return str(parameter.annotation).removesuffix(" | None")


def not_constant(name: str, tensor: Tensor) -> Refusal:
    return Refusal(
        f'{name} ("{tensor.name}") is known only at run time, and TOSA needs it when converting',
        "freeze the model input that it comes from with --const NAME=VALUE",
    )


def _constant_argument(name: str, kind: str, tensor: Tensor, data: Array | None) -> Any:
    if data is None:
        raise not_constant(name, tensor)
    if kind == "Array":
        return data
    if "int" not in tensor.type or (kind == "int" and data.size != 1):
        wanted = "one integer" if kind == "int" else "integers"
        raise ModelError(f"{name} must be {wanted}; found {tensor.type} of shape {data.shape}")
    return int(data.item()) if kind == "int" else tuple(data.ravel().tolist())


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, list) else [results]


OPERATORS: dict[str, OpImporter] = {}
CUSTOM_OPERATORS: dict[str, OpImporter] = {}


def tflite_op(
    *names: str, types: Sequence[str] = (), note: str = "", custom: bool = False, by_parts: bool = False
) -> Callable[[Function], Function]:
    """Registers an importer. `note` is for the operator table: any limit, or bound on exactness."""

    def register(function: Function) -> Function:
        registry = CUSTOM_OPERATORS if custom else OPERATORS
        registry.update(dict.fromkeys(names, OpImporter(function, types, note, by_parts)))
        return function

    return register


def movement_op(*names: str, note: str = "") -> Callable[[Function], Function]:
    """Registers an operator that only moves elements, and so takes every type."""
    return tflite_op(*names, types=ANY, note=note, by_parts=True)
