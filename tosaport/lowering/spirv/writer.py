"""What a kernel is to compute, and the loads and stores that connect its terms to buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tosaport.ir import Shape
from tosaport.lowering.spirv import storage
from tosaport.lowering.spirv.features import INTEGER_DOT_PRODUCT, Features
from tosaport.lowering.spirv.opcodes import Opcode
from tosaport.lowering.spirv.packing import BindingTooLarge, ConstantPool
from tosaport.lowering.spirv.plan import BINDING_ALIGNMENT, Span
from tosaport.lowering.spirv.scalar import arithmetic
from tosaport.lowering.spirv.scalar.code import BOOL, Code, Node, Scope, Step, Store
from tosaport.lowering.spirv.scalar.faults import OUT_OF_RANGE
from tosaport.lowering.spirv.scalar.indices import Index, Point, addresses_of, combine
from tosaport.lowering.spirv.scalar.wide import Scalar
from tosaport.lowering.spirv.terms import Constant, Term

CONSTANTS = Span(-1, 0, 0)
"""Stands for a kernel's own constants among its bindings."""

ALARM = Span(-2, 0, 0)
"""Stands for the word that a kernel sets when it meets a fault."""


class Shift(NamedTuple):
    """Moves a point's address by `stride` times an index below `size`, which `term` gives for the point's
    leading axes."""

    term: Term
    size: int
    stride: int


class Target(NamedTuple):
    """Where points are stored. `offset` and `strides` count elements. `label` names the op, if any."""

    buffer: int
    strides: Sequence[int]
    offset: int = 0
    shifts: Sequence[Shift] = ()
    label: str = ""


class Box(NamedTuple):
    start: Shape
    shape: Shape


class Page(NamedTuple):
    """Some elements of `term`, or of the target if that is None. A kernel with a page has one point for
    each invocation, and stores it only if the element that its data selects is among them."""

    term: Term | None
    start: int
    size: int


class Task(NamedTuple):
    """`moved` has the place to read a buffer from, where that is not the buffer itself."""

    term: Term
    target: Target
    box: Box
    sizes: Sequence[int]
    moved: Mapping[int, Span]
    features: Features
    page: Page | None = None


class Writer:
    """The `Reader` that terms write their code through. `faults` are the messages of its checks."""

    def __init__(self, task: Task, unroll: int) -> None:
        self.task, self.unroll = task, unroll
        self.dot_products = INTEGER_DOT_PRODUCT in task.features.flags
        self.code = Code()
        self.pool = ConstantPool(task.features.max_binding_bytes)
        self.bindings: dict[Span, int] = {}
        self.faults: dict[str, None] = {}
        self.inspected: set[Constant] = set()
        self._failed = self.code.constant(False, BOOL)
        self._on_page: Node | None = None
        self._values: dict[tuple[Term, tuple[Point, ...], Scope], list[Scalar]] = {}

    def write(self, points: Sequence[Point], conditions: Sequence[Node | None]) -> None:
        target = self.task.target
        values = self.read(self.task.term, points)
        addresses: Sequence[Index] = addresses_of(points, target.strides, target.offset)
        for term, size, stride in target.shifts:
            indices = self.read(term, [point[: term.type.rank] for point in points])
            addresses = [
                combine([(at, 1), (self.index(i, size, target.label), stride)])
                for at, i in zip(addresses, indices, strict=True)
            ]
        addresses = self._paged(None, addresses)
        self.store(addresses, values, [self._on_page] if self.task.page else conditions)
        if self.faults:
            # Off the page, what was loaded means nothing.
            failed = self._failed & self._on_page if self._on_page else self._failed
            alarm = self.bindings.setdefault(ALARM, len(self.bindings))
            signal = Store(Opcode.AtomicOr, alarm, *map(self.code.constant, (0, 1)))
            self.code.stores.setdefault(failed, []).append(signal)

    def index(self, value: Scalar, size: int, label: str) -> Index:
        node = value if isinstance(value, Node) else value.lower
        self.report(~node.below(size), label, OUT_OF_RANGE)
        return Index.of(node).clamped(size)

    def report(self, fault: Node, label: str, reason: str) -> None:
        if fault.high:
            self._failed |= fault
            self.faults[f"{label}: {reason}"] = None

    def loop(self, trips: int, initial: Sequence[Node], step: Step) -> list[Node]:
        def watched(counter: Node, values: list[Node]) -> list[Node]:
            self._failed = self.code.constant(False, BOOL)
            following = step(counter, values[:-1])
            return [*following, values[-1] | self._failed]

        *results, failed = self.code.loop(trips, [*initial, self._failed], watched)
        self._failed = failed if self.faults else self.code.constant(False, BOOL)
        return results

    def _paged(self, term: Term | None, addresses: Sequence[Index]) -> Sequence[Index]:
        page = self.task.page
        if page is None or page.term is not term:
            return addresses
        (address,) = (at.plus(-page.start) for at in addresses)
        self._on_page = address.node(self.code).below(page.size)
        return [address.clamped(page.size).plus(page.start)]

    def store(
        self, addresses: Sequence[Index], values: Sequence[Scalar], conditions: Sequence[Node | None]
    ) -> None:
        dtype = self.task.term.type.dtype
        binding, addresses = self._bind(self.task.target.buffer, dtype.numpy.itemsize, addresses)
        for condition in dict.fromkeys(conditions):
            entries = zip(addresses, values, conditions, strict=True)
            chosen = {at: value for at, value, own in entries if own is condition}
            self.code.stores[condition] = list(storage.stores(self.code, binding, dtype, chosen))

    def read(self, term: Term, points: Sequence[Point]) -> list[Scalar]:
        if isinstance(term, Constant) and term.is_uniform:
            return [self._immediate(term, 0)] * len(points)
        numbers: dict[Point, int] = {}
        order = [numbers.setdefault(point, len(numbers)) for point in points]
        distinct = tuple(numbers)
        key = (term, distinct, self.code.innermost)
        if key in self._values:
            values = self._values[key]
        elif term.is_loaded:
            values = self._values[key] = self.load(term, addresses_of(distinct, term.strides))
        else:
            values = self._values[key] = term.compute(self, distinct)
        return [values[number] for number in order]

    def load(self, term: Term, addresses: Sequence[Index]) -> list[Scalar]:
        dtype, addresses = term.type.dtype, self._paged(term, addresses)
        if not isinstance(term, Constant):
            assert term.buffer is not None
            binding, addresses = self._bind(term.buffer, dtype.numpy.itemsize, addresses)
            return storage.load(self.code, binding, dtype, addresses)
        if not any(at.terms for at in addresses):
            self.inspected.add(term)
            return [self._immediate(term, at.offset) for at in addresses]
        low, high = min(at.low for at in addresses), max(at.high for at in addresses)
        extent = range(max(low, 0), min(high + 1, term.flat.size))
        binding, bounds = self.bindings.setdefault(CONSTANTS, len(self.bindings)), term.bounds(extent)
        values = storage.load(self.code, binding, dtype, self.pool.place(term, addresses, extent))
        if bounds is None:
            return values
        self.inspected.add(term)
        return [value.within(*bounds) if isinstance(value, Node) else value for value in values]

    def _immediate(self, term: Constant, position: int) -> Scalar:
        return arithmetic.constant(self.code, term.flat[position] if term.flat.size else 0, term.type.dtype)

    def _bind(self, buffer: int, itemsize: int, addresses: Sequence[Index]) -> tuple[int, Sequence[Index]]:
        """The binding that has these elements, and their addresses in it."""
        buffer, offset, _ = self.task.moved.get(buffer, Span(buffer, 0, 0))
        span, limit = Span(buffer, 0, self.task.sizes[buffer]), self.task.features.max_binding_bytes
        if span.size > limit:
            start = offset + max(min(at.low for at in addresses), 0) * itemsize
            end = min(offset + (max(at.high for at in addresses) + 1) * itemsize, span.size)
            start -= start % BINDING_ALIGNMENT
            span = Span(buffer, start, end + -end % storage.VECTOR_BYTES - start)
            if span.size > limit:
                raise BindingTooLarge
        if offset != span.offset:
            addresses = [at.plus((offset - span.offset) // itemsize) for at in addresses]
        return self.bindings.setdefault(span, len(self.bindings)), addresses
