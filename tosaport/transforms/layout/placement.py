"""Chooses a frame for every movable op, so that few transposes remain.

Transposes are not ops here. A chain of them is a view of its root, and each op that touches a root wants it
in some order: the root costs one transpose for each distinct order but the first. Wherever two ops disagree,
the search tries one's order on the other and on all that are connected with it, and keeps the part of that
change which saves most. Each op joins a bounded number of tries, so the time is linear.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from tosaport.ir import Graph, Op, Value
from tosaport.transforms.layout.frames import Frame, data_operands, frame_for, is_movable
from tosaport.transforms.layout.orders import Order, inverse, natural, permuted, significant

MAX_TRIES = 12
"""How many tries one op may join."""

_MAX_SWEEPS = 3
_MAX_IDLE_FAN_OUT = 16

# Fewer transposes come first, then fewer bits moved, then fewer reshapes, and last a later position.
_TRANSPOSE_PRICE, _BIT_PRICE, _RESHAPE_PRICE = 1 << 160, 1 << 96, 1 << 64


class View(NamedTuple):
    """The value `root.transpose(order)`."""

    root: Value
    order: Order


class Touch(NamedTuple):
    """An op reads or makes a view. With no op, the view is one of the graph's inputs or outputs."""

    view: View
    op: Op | None
    is_result: bool


def is_view(op: Op) -> bool:
    return op.name == "transpose" and op.inputs[0].type.is_static and op.inputs[0].data is None


class Placement:
    """`frames` has an entry for each movable op."""

    def __init__(self, graph: Graph) -> None:
        self.frames: dict[Op, Frame] = {}
        self.touches: dict[Value, list[Touch]] = defaultdict(list)
        self.touches_by: dict[Op | None, list[Touch]] = defaultdict(list)
        self._views: dict[Value, View] = {}
        self._wanted: dict[Value, Counter[Order]] = defaultdict(Counter)
        self._position: dict[Value, int] = {}
        self._tries: Counter[Op] = Counter()
        self._tried: set[tuple[Op, Frame]] = set()
        self._record(None, graph.inputs, is_result=True)
        for op in graph.ops:
            if is_view(op):
                root, order = self.view_of(op.inputs[0])
                self._views[op.output] = View(root, permuted(order, op.attrs["perms"]))
                continue
            if is_movable(op):
                self.frames[op] = Frame.natural(op)
            self._record(op, op.inputs[: data_operands(op) if op in self.frames else None], is_result=False)
            self._record(op, op.outputs, is_result=True)
        self._record(None, graph.outputs, is_result=False)

    def _record(self, op: Op | None, values: list[Value], *, is_result: bool) -> None:
        for value in values:
            if value.data is None:
                touch = Touch(self.view_of(value), op, is_result)
                self._position.setdefault(touch.view.root, len(self._position))
                self.touches[touch.view.root].append(touch)
                self.touches_by[op].append(touch)
                self._wanted[touch.view.root][touch.view.order] += 1

    def view_of(self, value: Value) -> View:
        return self._views.get(value) or View(value, natural(value.rank))

    def order_of(self, touch: Touch, frame: Frame | None = None) -> Order:
        """The order of the root's axes that this touch wants, in its op's present frame or in `frame`."""
        frame = frame or (self.frames.get(touch.op) if touch.op else None)
        if frame is None:
            return touch.view.order
        return permuted(touch.view.order, frame.result if touch.is_result else frame.operands)

    def frame_wanting(self, touch: Touch, order: Order) -> Frame | None:
        """The frame in which the op of `touch` would want its root in `order`."""
        if touch.op is None or touch.op not in self.frames:
            return None
        return frame_for(touch.op, permuted(inverse(touch.view.order), order), of_result=touch.is_result)

    def improve(self) -> None:
        for _ in range(_MAX_SWEEPS):
            self._tried.clear()
            if not sum(self._try(op, frame) for op, frame in self._seeds()):
                return

    def _seeds(self) -> Iterator[tuple[Op, Frame]]:
        for root, touches in self.touches.items():
            for touch in touches if len(self._wanted[root]) > 1 else ():
                for order in list(self._wanted[root])[:MAX_TRIES]:
                    frame = order != self.order_of(touch) and self.frame_wanting(touch, order)
                    if touch.op and frame and (touch.op, frame) not in self._tried:
                        yield touch.op, frame

    def _try(self, first: Op, first_frame: Frame) -> bool:
        """Spreads a change of frame breadth first, and undoes what comes after its cheapest point."""
        queue, joined, spread = deque([(first, first_frame)]), {first}, set()
        undo: list[tuple[Op, Frame]] = []
        change = best_change = best_length = 0
        while queue:
            op, frame = queue.popleft()
            if self._tries[op] >= MAX_TRIES:
                continue
            self._tries[op] += 1
            self._tried.add((op, frame))
            for touch in self.touches_by[op]:
                if touch.view.root not in spread:
                    spread.add(touch.view.root)
                    for follower, its_frame in self._followers(touch, self.order_of(touch, frame), joined):
                        joined.add(follower)
                        queue.append((follower, its_frame))
            undo.append((op, self.frames[op]))
            change += self._set_frame(op, frame)
            if change < best_change:
                best_change, best_length = change, len(undo)
        for op, frame in reversed(undo[best_length:]):
            self._set_frame(op, frame)
        return best_length > 0

    def _followers(self, touch: Touch, order: Order, joined: set[Op]) -> Iterator[tuple[Op, Frame]]:
        """The ops that would need a new transpose, or reshape, if `touch` changed to `order` alone."""
        root = touch.view.root
        before = significant(self.order_of(touch), root.shape)
        is_idle = before == significant(order, root.shape)
        if is_idle and len(self.touches[root]) > _MAX_IDLE_FAN_OUT:
            return
        for other in self.touches[root]:
            if other.op is None or other.op in joined or self._tries[other.op] >= MAX_TRIES:
                continue
            present = self.order_of(other)
            if present == order or significant(present, root.shape) != before:
                continue
            frame = self.frame_wanting(other, order)
            if frame and (not is_idle or self._moves_no_data(other.op, frame)):
                yield other.op, frame

    def _moves_no_data(self, op: Op, frame: Frame) -> bool:
        return all(
            significant(self.order_of(touch), touch.view.root.shape)
            == significant(self.order_of(touch, frame), touch.view.root.shape)
            for touch in self.touches_by[op]
        )

    def _set_frame(self, op: Op, frame: Frame) -> int:
        """Returns the change in price."""
        change = 0
        for touch in self.touches_by[op]:
            root, old, new = touch.view.root, self.order_of(touch), self.order_of(touch, frame)
            wanted = self._wanted[root]
            change -= self._price(root)
            wanted[new] += 1
            wanted[old] -= 1
            if not wanted[old]:
                del wanted[old]
            change += self._price(root)
        self.frames[op] = frame
        return change

    def _price(self, root: Value) -> int:
        orders = self._wanted[root]
        if len(orders) == 1:
            return 0
        distinct = len({significant(order, root.shape) for order in orders})
        transpose = _TRANSPOSE_PRICE + root.size * root.dtype.bits * _BIT_PRICE - self._position[root]
        return (distinct - 1) * transpose + (len(orders) - distinct) * _RESHAPE_PRICE
