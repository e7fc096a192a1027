"""`x[mask] = ...` as a choice between whole tensors."""

from __future__ import annotations

from tosaport.errors import Refusal
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.loops import only_tensors
from tosaport.frontends.onnx.masking import OWN_DOMAIN
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.ops.logic import where
from tosaport.frontends.onnx.registry import Stored, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import BOOL, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.scans import cumulative

_REWRITE = "write it as where(mask, new, old)"


@onnx_op(
    "MaskedAssignment", domain=OWN_DOMAIN, limits="stands for the NonZero and ScatterND of `x[mask] = y`"
)
def masked_assignment(
    b: Builder,
    data: Tensor,
    mask: Tensor,
    *operands: Tensor,
    body: GraphDef,
    pick_count: int,
    node: Node,
    scope: Scope,
) -> Tensor:
    """`operands` are a tensor and its mask for each `y[mask]` that `body` reads, and then its scalars."""
    picks, scalars = operands[: 2 * pick_count], operands[2 * pick_count :]
    rank = mask.value.rank
    _check_mask(data, mask)
    if any(x.shape != mask.shape for x in picks) or (picks and rank != data.value.rank):
        raise Refusal("an assignment of selected rows, of which TOSA cannot know the number", _REWRITE)
    if any(x.value.size != 1 for x in scalars):
        raise Refusal("an assignment of a list of values to the places that a mask selects", _REWRITE)
    if picks and not data.element.is_float and any(n.op_type in ("Div", "Pow") for n in body.nodes):
        raise Refusal("a division or power of selected integers, which the others may not survive", _REWRITE)
    inputs = [*picks[::2], *(x.holding(b.reshape(x.value, ())) for x in scalars)]
    (new,) = only_tensors(scope.run(body, inputs, exact=scope.feeds_rounding(node)))
    return _chosen(b, data, mask, new.value)


@onnx_op(
    "MaskedScatter", domain=OWN_DOMAIN, limits="stands for the NonZero and ScatterND of `masked_scatter`"
)
def masked_scatter(b: Builder, data: Tensor, mask: Tensor, values: Stored) -> Tensor:
    """The places that `mask` selects take the first of `values`, in order."""
    _check_mask(data, mask)
    if not values.rank or values.shape[1:] != data.shape[mask.value.rank :]:
        raise Refusal(f"an assignment of {values.shape} to the selected rows of {data.shape}", _REWRITE)
    if not values.size:
        return data
    counts = cumulative(b, b.cast(b.reshape(mask.value, (-1,)), I32), 0)
    spread = gather(b, values, b.maximum(b.sub(counts, 1), 0), 0, wrap=False)
    return _chosen(b, data, mask, b.reshape(spread, data.shape))


def _check_mask(data: Tensor, mask: Tensor) -> None:
    if mask.value.dtype is not BOOL or mask.shape != data.shape[: mask.value.rank]:
        found = f"an assignment to {data.shape} through a {mask.element} mask of {mask.shape}"
        raise Refusal(found, _REWRITE)


def _chosen(b: Builder, data: Tensor, mask: Tensor, new: Value) -> Tensor:
    is_new = b.reshape(mask.value, (*mask.shape, *[1] * (data.value.rank - mask.value.rank)))
    return data.holding(where(b, is_new, new, data.value))
