"""Makes the products that one trip of a loop adds to an accumulator cheaper."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tosaport.lowering.spirv.opcodes import Opcode
from tosaport.lowering.spirv.scalar.code import FLOAT, MAY_FUSE, Node

_ONE_IN_EACH_BYTE = 0x01010101


class _Byte(NamedTuple):
    """A signed byte of `word`, plus `offset`: a quantized element less its zero point."""

    word: Node
    position: int
    offset: int


def improve_sum(start: Node, total: Node, dot_products: bool) -> Node:
    """An equal of `total`, if that is `start` plus one product after another, and otherwise `total`."""
    add, multiply = (Opcode.FAdd, Opcode.FMul) if total.type is FLOAT else (Opcode.IAdd, Opcode.IMul)
    products, rest = [], total
    while rest is not start and rest.opcode == add and rest.args[1].opcode == multiply:
        rest, product = rest.args
        products.append(product)
    products.reverse()
    if total.type is FLOAT:
        for a, b in (product.args for product in products):
            rest = rest.apply(add, a.apply(multiply, b, literal=MAY_FUSE), literal=MAY_FUSE)
        return rest
    return _with_dot_products(rest, products) if dot_products else total


def _byte(node: Node) -> _Byte | None:
    offset = 0
    if node.opcode == Opcode.IAdd and node.args[1].is_constant:
        node, offset = node.args[0], node.args[1].low
    if node.opcode != Opcode.BitFieldSExtract or not node.args[1].is_constant or node.args[2].low != 8:
        return None
    return _Byte(node.args[0], node.args[1].low, offset)


def _with_dot_products(total: Node, products: list[Node]) -> Node:
    groups: dict[tuple[Node, int, Node, int], list[tuple[int, Node]]] = defaultdict(list)
    for product in products:
        a, b = map(_byte, product.args)
        if a and b and a.position == b.position:
            groups[a.word, a.offset, b.word, b.offset].append((a.position, product))
        else:
            total += product
    # Kept apart, since each depends on one operand only, and so is shared along a tile's other axis.
    from_a = from_b = total.like(0)
    for (a_word, a_offset, b_word, b_offset), members in groups.items():
        if sorted(position for position, _ in members) != [0, 8, 16, 24]:
            total = sum((product for _, product in members), total)
            continue
        total += a_word.apply(Opcode.SDot, b_word)
        from_a += a_word.apply(Opcode.SDot, _ONE_IN_EACH_BYTE) * b_offset
        from_b += b_word.apply(Opcode.SDot, _ONE_IN_EACH_BYTE) * a_offset + 4 * a_offset * b_offset
    return total + from_a + from_b
