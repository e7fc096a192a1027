"""If."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.binding import NotConstant
from tosaport.frontends.onnx.elements import Item, Tensor, Tensors
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.frontends.onnx.scope import Scope, explained
from tosaport.ir import Array, Value
from tosaport.tosa_builder import Builder


@onnx_op("If", limits="at run time, both branches must give the same shapes")
def branch(
    b: Builder, condition: Value, *, then_branch: GraphDef, else_branch: GraphDef, node: Node, scope: Scope
) -> list[Item]:
    if not len(then_branch.outputs) == len(else_branch.outputs) >= len(node.outputs):
        raise ModelError(f"both branches must give its {len(node.outputs)} outputs")
    condition, exact = b.reshape(condition, ()), scope.feeds_rounding(node)
    if condition.data is not None:
        return scope.run(then_branch if condition.data.item() else else_branch, [], exact=exact)
    results: list[list[Item]] = []

    def converting(graph: GraphDef) -> Callable[[Builder], list[Value]]:
        def convert(inner: Builder) -> list[Value]:
            results.append(scope.run(graph, [], inner, exact=exact))
            if list(map(_outline, results[-1])) != list(map(_outline, results[0])):
                found = " and ".join(str(list(map(_outline, items))) for items in results)
                raise Refusal(f"the branches give {found}; TOSA needs the same types from both")
            return [tensor.value for item in results[-1] for tensor in _tensors(item) if tensor.value.size]

        return convert

    try:
        values = iter(b.cond_if(condition, converting(then_branch), converting(else_branch)))
    except NotConstant:
        raise
    except Refusal as refusal:
        raise NotConstant(explained(refusal), condition) from None
    except ModelError as error:  # the model may never take that branch with inputs of these shapes
        raise NotConstant(f"a branch that cannot run: {error}", condition) from None
    return [_joined(first, second, values) for first, second in zip(*results, strict=True)]


def _tensors(item: Item) -> Tensors:
    return (item,) if isinstance(item, Tensor) else item or ()


def _outline(item: Item) -> object:
    if isinstance(item, Tensor):
        return item.element, item.shape
    return item and list(map(_outline, item))


def _joined(first: Item, second: Item, values: Iterator[Value]) -> Item:
    """What an If gives for these results of its branches. `values` are those of its COND_IF, in order."""
    tensors = []
    for one, other in zip(_tensors(first), _tensors(second), strict=True):
        value = next(values) if one.value.size else one.value
        tensors.append(one if _are_same_integers(one.array, other.array) else one.holding(value))
    return tensors[0] if isinstance(first, Tensor) else first and tuple(tensors)


def _are_same_integers(one: Array | None, other: Array | None) -> bool:
    """A shape that both branches give stays a constant."""
    return one is not None and other is not None and one.dtype.kind == "i" and bool((one == other).all())
