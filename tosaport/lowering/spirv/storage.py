"""Elements in buffers of 32-bit words, so that no kernel needs 8- or 16-bit storage."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tosaport import ir
from tosaport.ir import DType
from tosaport.lowering.spirv.opcodes import Opcode
from tosaport.lowering.spirv.scalar import arithmetic, floats, wide
from tosaport.lowering.spirv.scalar.code import FLOAT, INT, LOAD, UINT, Code, Kind, Node, Store, Vector
from tosaport.lowering.spirv.scalar.indices import Index, combine
from tosaport.lowering.spirv.scalar.wide import Scalar, Wide

VECTOR_WORDS = 4
VECTOR_BYTES = 4 * VECTOR_WORDS


def _word_kind(dtype: DType) -> Kind:
    return FLOAT if dtype is ir.F32 else UINT if dtype.kind == "uint" else INT


def load(code: Code, binding: int, dtype: DType, addresses: Sequence[Index]) -> list[Scalar]:
    """`addresses` count elements from the start of the binding."""
    arithmetic.require_supported(dtype)
    size, kind = dtype.numpy.itemsize, _word_kind(dtype)
    if size == 8:
        words = _load_words(
            code, binding, kind, [combine([(at, 2)], half) for at in addresses for half in (0, 1)]
        )
        pairs = [
            Wide(lower.as_kind(INT), upper.as_kind(INT))
            for lower, upper in zip(words[::2], words[1::2], strict=True)
        ]
        return [pair if arithmetic.is_wide(dtype) else pair.lower for pair in pairs]
    if size == 4:
        words = _load_words(code, binding, kind, addresses)
        return [word if kind is FLOAT else word.as_kind(INT) for word in words]
    places = [_word_and_bit(code, address, size) for address in addresses]
    words = _load_words(code, binding, kind, [word for word, _ in places])
    fields = (word.as_kind(INT).field(bit, 8 * size) for word, (_, bit) in zip(words, places, strict=True))
    return [_from_bits(bits, dtype) for bits in fields]


def _from_bits(bits: Node, dtype: DType) -> Node:
    if dtype.is_float:
        return floats.decode(bits, dtype)
    if dtype is ir.BOOL:
        return ~bits.equals(0)
    return bits & dtype.max if dtype.kind == "uint" else bits


def _word_and_bit(code: Code, address: Index, size: int) -> tuple[Index, Node]:
    if exact := address.exactly_divided(4 // size):
        return exact[0], code.constant(exact[1] * 8 * size)
    word, position = address.divided(4 // size)
    return word, position.node(code) * (8 * size)


def _vector_places(addresses: Sequence[Index]) -> dict[Index, tuple[Index, int]]:
    """The vector and component of each word whose whole vector is among `addresses`."""
    places = {at: place for at in dict.fromkeys(addresses) if (place := at.exactly_divided(VECTOR_WORDS))}
    counts = Counter(vector for vector, _ in places.values())
    return {at: place for at, place in places.items() if counts[place[0]] == VECTOR_WORDS}


def _load_words(code: Code, binding: int, kind: Kind, addresses: Sequence[Index]) -> list[Node]:
    places = _vector_places(addresses)
    vectors = {
        vector: code.make(LOAD, Vector(kind, VECTOR_WORDS), (vector.node(code),), binding)
        for vector in dict.fromkeys(vector for vector, _ in places.values())
    }
    words = {
        at: vectors[places[at][0]].component(places[at][1])
        if at in places
        else code.make(LOAD, kind, (at.node(code),), binding)
        for at in dict.fromkeys(addresses)
    }
    return [words[at] for at in addresses]


def stores(code: Code, binding: int, dtype: DType, values: Mapping[Index, Any]) -> Iterator[Store]:
    """`values` are by address."""
    size, kind = dtype.numpy.itemsize, _word_kind(dtype)
    if size == 8:
        pairs = {at: wide.as_wide(value) for at, value in values.items()}
        halves = {combine([(at, 2)], half): pair[half] for at, pair in pairs.items() for half in (0, 1)}
        return _word_stores(code, binding, kind, halves)
    return (
        _word_stores(code, binding, kind, values)
        if size == 4
        else _narrow_stores(code, binding, dtype, values)
    )


def _to_bits(value: Node, dtype: DType) -> Node:
    return (
        floats.encode(value, dtype) if dtype.is_float else value.select(1, 0) if dtype is ir.BOOL else value
    )


def _narrow_stores(code: Code, binding: int, dtype: DType, values: Mapping[Index, Node]) -> Iterator[Store]:
    """A word that these elements do not fill is shared with other invocations, and so takes atomics."""
    size, kind = dtype.numpy.itemsize, _word_kind(dtype)
    fields: dict[Index, list[tuple[Node, Node]]] = defaultdict(list)
    for address, value in values.items():
        word, bit = _word_and_bit(code, address, size)
        fields[word].append((bit, _to_bits(value, dtype)))
    ones, whole = code.constant((1 << 8 * size) - 1), {}
    for word, members in fields.items():
        bits = _merged(members, ones)
        if len(members) * size == 4:
            whole[word] = bits
            continue
        kept = ~_merged([(bit, ones) for bit, _ in members], ones)
        yield Store(Opcode.AtomicAnd, binding, word.node(code), kept.as_kind(kind))
        yield Store(Opcode.AtomicOr, binding, word.node(code), bits.as_kind(kind))
    yield from _word_stores(code, binding, kind, whole)


def _merged(members: Sequence[tuple[Node, Node]], ones: Node) -> Node:
    """Each (bit, value) in its place. Fields taken from the same places of one word are that word."""
    width = ones.like(ones.low.bit_length())
    extracts = (Opcode.BitFieldSExtract, Opcode.BitFieldUExtract)
    if len(members) * width.low == 32 and all(
        v.opcode in extracts and v.args[1:] == (bit, width) for bit, v in members
    ):
        sources = {value.args[0] for _, value in members}
        if len(sources) == 1:
            return sources.pop()
    word = ones.like(0)
    for bit, value in members:
        word |= (value if bit.low + width.low == 32 else value & ones) << bit
    return word


def _word_stores(code: Code, binding: int, kind: Kind, words: Mapping[Index, Node]) -> Iterator[Store]:
    places = _vector_places(list(words))
    vectors: dict[Index, dict[int, Node]] = defaultdict(dict)
    for at, word in words.items():
        if at in places:
            vectors[places[at][0]][places[at][1]] = word.as_kind(kind)
        else:
            yield Store(Opcode.Store, binding, at.node(code), word.as_kind(kind))
    for at, components in vectors.items():
        parts = tuple(components[position] for position in range(VECTOR_WORDS))
        vector = code.make(Opcode.CompositeConstruct, Vector(kind, VECTOR_WORDS), parts)
        yield Store(Opcode.Store, binding, at.node(code), vector)
