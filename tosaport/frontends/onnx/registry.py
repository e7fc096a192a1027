"""The operator registry. An operator is a function whose signature is its schema.

After the builder, positional parameters are the inputs, and the annotation says in which form:

| Annotation | The function gets |
| --- | --- |
| `Value` | the numbers; unsigned ones as i32 |
| `Wide` | the same, with narrow floats as f32 and narrow integers as i32 |
| `Stored` | the value as the graph holds it, to move or compare; uint8 is i8 less 128 |
| `Tensor` | the stored value and its ONNX element type |
| `Tensors`, `Item` | a sequence; anything |
| `Array`, `Ints`, `int`, `float` | a constant's content. A run-time value is refused |

An input with a default is optional. Keyword parameters are the attributes, with ONNX's defaults, but for
`node` and `scope`, which get the `Node` and the `Scope`. A `Literal` lists the strings that one may hold.

A function returns one result, or a list of them. A `Tensor` states its own type. A bare `Value` goes back
to the type of the first input that came in the same form, and otherwise keeps its own.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args, get_origin

from tosaport.frontends.onnx import ops
from tosaport.frontends.onnx.nodes import Node
from tosaport.ir import Value

Stored: TypeAlias = Value
Wide: TypeAlias = Value
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

ML_DOMAIN = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
CONSTANT_FORMS = ("Array", "Ints", "int", "float")


class Input(NamedTuple):
    name: str
    form: str
    default: Any

    @property
    def is_optional(self) -> bool:
        return self.default is not inspect.Parameter.empty


@dataclass(frozen=True)
class Operator:
    """One version of an operator. `limits` tells users what it refuses."""

    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    limits: str = ""

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def inputs(self) -> list[Input]:
        return [_input(p) for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def variadic(self) -> Input | None:
        return next((_input(p) for p in self._parameters if p.kind is p.VAR_POSITIONAL), None)

    @cached_property
    def keywords(self) -> dict[str, bool]:
        """Whether each keyword parameter is required."""
        return {p.name: p.default is p.empty for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def choices(self) -> dict[str, tuple[str, ...]]:
        """The values of each attribute that is annotated as a `Literal`."""
        hints = inspect.get_annotations(self.function, eval_str=True)
        origins: dict[str, object] = {name: get_origin(hint) for name, hint in hints.items()}
        return {name: get_args(hints[name]) for name, origin in origins.items() if origin is Literal}

    @cached_property
    def takes_any_attribute(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._parameters)


def _input(parameter: inspect.Parameter) -> Input:
    return Input(parameter.name, parameter.annotation.removesuffix(" | None"), parameter.default)


_OPERATORS: dict[tuple[str, str], list[Operator]] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def onnx_op(
    *names: str, since: int = 1, domain: str = "", limits: str = ""
) -> Callable[[_Function], _Function]:
    """Enters the decorated function for opset `since` and later, up to the next version entered."""

    def enter(function: _Function) -> _Function:
        for name in names:
            versions = _OPERATORS.setdefault((domain, name), [])
            assert all(version.since != since for version in versions), f"{name}-{since} is entered twice"
            versions.append(Operator(name, domain, since, function, limits))
            versions.sort(key=lambda version: version.since)
        return function

    return enter


@cache
def operators() -> dict[tuple[str, str], list[Operator]]:
    """The versions of every operator, oldest first, by domain and name."""
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _OPERATORS


_COMMON_FAMILIES = """
    activations arithmetic casts constants indexing logic rearranging reductions shapes slicing unary
    nn.convolution nn.matmul nn.normalization nn.pooling nn.resize nn.softmax quantization.linear
"""


@cache
def _common_operators() -> frozenset[tuple[str, str]]:
    """Most models need no others, and loading them all would add a tenth to a small conversion."""
    modules = {
        importlib.import_module(f"{ops.__name__}.{name}").__name__ for name in _COMMON_FAMILIES.split()
    }
    entries = list(_OPERATORS.items())
    return frozenset(
        key for key, versions in entries if any(v.function.__module__ in modules for v in versions)
    )


def find_operator(node: Node) -> Operator | None:
    key = node.domain, node.op_type
    versions = _OPERATORS[key] if key in _common_operators() else operators().get(key, [])
    return next((version for version in reversed(versions) if version.since <= node.opset), None)
