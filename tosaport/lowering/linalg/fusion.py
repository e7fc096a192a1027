"""Fuses chains of elementwise generics into one, in time linear in the graph's size."""

from __future__ import annotations

from dataclasses import dataclass

from tosaport.ir import Graph, Op, Value
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.lowering.linalg.affine import AffineMap

# Each operand costs a kernel a binding, and each body op a register or a numpy temporary.
MAX_OPERANDS = 10
MAX_BODY_OPS = 128

_ROUNDINGS = {"math.floor", "math.ceil", "math.roundeven"}


@dataclass
class _Chain:
    """Generics over the same loops, producers first, of which only the last has users outside."""

    members: list[Op]
    operands: set[Value]
    body_ops: int


def fuse_elementwise(graph: Graph) -> None:
    """Takes the generics that the lowering makes: one result, into a fresh init, by the identity map."""
    users, observed = graph.users(), _observed(graph)
    chains: dict[Value, _Chain] = {}
    for op in graph.ops:
        if op.name.startswith("scf."):
            for region in op.regions:
                fuse_elementwise(region)
        if op.name != "linalg.generic" or "reduction" in op.attrs["iterator_types"]:
            continue
        chain = _Chain([op], set(op.inputs[:-1]), len(op.regions[0].ops))
        for value in dict.fromkeys(op.inputs[:-1]):
            if value in chains and value not in observed and _is_read_once(value, op, users[value]):
                before = chains[value]
                operands = chain.operands - {value} | before.operands
                if len(operands) <= MAX_OPERANDS and chain.body_ops + before.body_ops <= MAX_BODY_OPS:
                    members = chains.pop(value).members + chain.members
                    chain = _Chain(members, operands, chain.body_ops + max(before.body_ops, 1))
        chains[op.output] = chain
    for chain in chains.values():
        if len(chain.members) > 1:
            _merge_into_last(chain.members)
    remove_dead_ops(graph)


def _observed(graph: Graph) -> set[Value]:
    """The source tensors that `check` needs to judge layers one by one.

    Those are the integer ones, and each float that is about to be rounded or compared: there the least
    error before would look like a whole step.
    """
    observed: set[Value] = set()
    decisive: set[Value] = set()
    for op in reversed(graph.ops):
        for value in op.outputs:
            is_discrete = any(origin.quantization or "float" not in origin.dtype for origin in value.origins)
            if is_discrete or (value.origins and value in decisive):
                observed.add(value)
            rounds = any(inner.name in _ROUNDINGS for region in op.regions for inner in region.ops)
            if is_discrete or rounds or (value in decisive and not value.origins):
                decisive.update(op.inputs)
    return observed


def _is_read_once(value: Value, consumer: Op, users: list[Op | None]) -> bool:
    """Whether only `consumer` reads `value`, each iteration its own element."""
    uses = zip(consumer.inputs, consumer.attrs["indexing_maps"], strict=True)
    return len(users) == sum(operand is value and indexing.is_identity for operand, indexing in uses)


def _merge_into_last(members: list[Op]) -> None:
    body = Graph()
    arguments: dict[tuple[Value, AffineMap], Value] = {}
    elements: dict[Value, Value] = {}
    for member in members:
        (region,) = member.regions
        reads = zip(member.inputs[:-1], member.attrs["indexing_maps"], region.inputs, strict=False)
        renamed = {
            argument: elements.get(tensor) or arguments.setdefault((tensor, indexing), argument)
            for tensor, indexing, argument in reads
        }
        for op in region.ops:
            op.inputs = [renamed.get(value, value) for value in op.inputs]
        body.ops += region.ops
        elements[member.output] = renamed.get(region.outputs[0], region.outputs[0])
    last = members[-1]
    body.inputs, body.outputs = [*arguments.values(), last.regions[0].inputs[-1]], [elements[last.output]]
    last.inputs = [*(tensor for tensor, _ in arguments), last.inputs[-1]]
    last.attrs["indexing_maps"] = (*(indexing for _, indexing in arguments), last.attrs["indexing_maps"][-1])
    last.regions = (body,)
