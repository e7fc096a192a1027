"""Random TOSA graphs that are legal on the default target, each with inputs that give defined results.

Ops are appended as drawn, never folded, and often repeat or do nothing, so that rewrites find work.
"""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests.support.tosa_operands import DRAWERS, random_array
from tosaport.errors import RunError, VerifyError
from tosaport.ir import BOOL, F16, F32, I8, I32, UNKNOWN, Graph, Module, Op, TensorType, Value, Variable
from tosaport.tosa import OPS
from tosaport.tosa.signatures import SIGNATURES, TENSOR_NEEDS
from tosaport.tosa.verifier import verify_op

STRUCTURED = ("cond_if", "while_loop", "variable")
OPERATORS = (*DRAWERS, *STRUCTURED)
DTYPES = tuple(TENSOR_NEEDS)
_MOST_ELEMENTS = 2000


@dataclass
class RandomGraph:
    module: Module
    inputs: list

    def __repr__(self):
        return "\n".join(
            ["RandomGraph(", *(f"  {op!r} -> {op.outputs}" for op in self.module.graph.walk()), ")"]
        )


def random_graphs(max_ops=8, **options):
    """A hypothesis strategy. `options` are those of `random_graph`."""
    return st.builds(
        random_graph,
        st.integers(0, 2**32),
        st.integers(1, max_ops),
        **{k: st.just(v) for k, v in options.items()},
    )


def random_graph(
    seed, op_count=8, *, operators=OPERATORS, dtypes=DTYPES, dynamic=False, ranks=(0, 1, 2, 3, 4)
):
    """About `op_count` of `operators`, on `dtypes`, with reshapes between them where ranks demand it.

    With `dynamic`, some sizes and ranks are hidden, so the graph is well formed but not legal.
    """
    grower = _Grower(np.random.default_rng(seed), list(operators), set(dtypes), ranks)
    grower.grow(op_count)
    graph = grower.graph
    used = {value for op in graph.ops for value in op.inputs}
    graph.outputs = [
        value for op in graph.ops for value in op.outputs if value not in used or grower.chance(0.1)
    ]
    graph.outputs = graph.outputs or [grower.new_input((2,), next(iter(dtypes)))]
    if dynamic:
        _hide_sizes(graph, grower)
    module = Module.of(graph)
    module.variables = grower.variables
    return RandomGraph(module, [grower.arrays[value] for value in graph.inputs])


def _hide_sizes(graph, grower):
    for value in [*graph.inputs, *(value for op in graph.ops for value in op.outputs)]:
        if grower.chance(0.15):
            value.type = TensorType((), value.dtype, ranked=False)
        elif grower.chance(0.5):
            value.type = value.type.with_shape(UNKNOWN if grower.chance(0.5) else n for n in value.shape)


class _Grower:
    """Runs each op as it is drawn, and keeps it only if its result is defined."""

    def __init__(self, rng, operators, dtypes, ranks, takes_inputs=True):
        self.rng, self.graph, self.arrays, self.variables = rng, Graph(), {}, {}
        self._operators, self._dtypes, self._ranks, self._takes_inputs = (
            operators,
            dtypes,
            ranks,
            takes_inputs,
        )

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def constant(self, array, dtype):
        value = Value(TensorType(np.shape(array), dtype), data=np.asarray(array, dtype.numpy))
        self.arrays[value] = value.data
        return value

    def new_input(self, shape, dtype, array=None):
        self.graph.inputs.append(value := Value(TensorType(tuple(shape), dtype)))
        self.arrays[value] = random_array(self.rng, shape, dtype) if array is None else array
        return value

    def operand(self, shape, dtype):
        """An earlier value of this type, a constant or a new input."""
        earlier = [value for value in self.arrays if value.type == TensorType(tuple(shape), dtype)]
        if earlier and self.chance(0.5):
            return self.pick(earlier)
        if self._takes_inputs and dtype.bits not in (4, 48) and self.chance(0.5):
            return self.new_input(shape, dtype)
        if self.chance(0.3):
            return self.constant(np.full(shape, self.pick([0, -0.0, 1, -1])), dtype)
        return self.constant(random_array(self.rng, shape, dtype), dtype)

    def with_rank(self, x, rank):
        return (
            x
            if x.rank == rank
            else self.append("reshape", [x], {"shape": self.factors(x.size, rank)}, x.dtype)[0]
        )

    def factors(self, size, rank):
        shape = []
        for _ in range(rank - 1):
            shape.append(self.pick([n for n in range(1, min(size, 8) + 1) if size % n == 0]))
            size //= shape[-1]
        return tuple(map(int, self.rng.permutation([*shape, size]))) if rank else ()

    def append(self, name, inputs, attrs, dtype):
        definition = OPS[name]
        attrs = definition.defaults | attrs
        type = definition.result_type([value.type for value in inputs], attrs, dtype)
        op = Op(name, list(inputs), [Value(type) for _ in range(definition.results)], attrs)
        verify_op(op)
        if not 0 < type.size <= _MOST_ELEMENTS:
            raise VerifyError("too large", str(type))
        with np.errstate(all="ignore"):
            results = definition.evaluate([self.arrays[value] for value in inputs], attrs, dtype)
        return self._record(op, results)

    def _record(self, op, results):
        self.graph.ops.append(op)
        self.arrays.update(zip(op.outputs, results, strict=True))
        return op.outputs

    def grow(self, op_count):
        name, done = None, 0
        for _ in range(20 * op_count):
            name = name if name and self.chance(0.3) else self.pick(self._operators)
            try:
                getattr(self, f"_add_{name}")() if name in STRUCTURED else self._add(name)
            except (RunError, VerifyError):
                name = None
                continue
            if (done := done + 1) == op_count:
                return

    def _subject(self, dtypes):
        """The value that the next op works on: mostly the newest one that it can take."""
        dtypes = [dtype for dtype in dtypes if dtype in self._dtypes]
        if not dtypes:
            raise VerifyError("no type", "")
        usable = [value for value in self.arrays if value.data is None and value.dtype in dtypes]
        if usable and self.chance(0.9):
            return usable[-1] if self.chance(0.75) else self.pick(usable)
        shape, dtype = [self.number(1, 5) for _ in range(self.pick(self._ranks))], self.pick(dtypes)
        while math.prod(shape) > _MOST_ELEMENTS // 4:
            shape[shape.index(max(shape))] -= 1
        if self._takes_inputs and dtype.bits not in (4, 48) and self.chance(0.85):
            return self.new_input(shape, dtype)
        return self.constant(random_array(self.rng, shape, dtype), dtype)

    def _add(self, name):
        position = int(name == "select")
        rows = [row for row in SIGNATURES[name] if row[-1] in self._dtypes]
        x = self._subject([row[position] for row in rows])
        row = self.pick([row for row in rows if row[position] is x.dtype])
        rule = OPS[name].tensor_operands[position][1]
        x = self.with_rank(x, max(x.rank, rule.min_rank) if rule.rank is None else rule.rank)
        self.append(name, *DRAWERS[name](self, x, row), row[-1])

    def _branch(self, x):
        """A region that maps `x` to a value of its type, and the array that it gives."""
        inner = _Grower(
            self.rng, [name for name in self._operators if name in DRAWERS], self._dtypes, self._ranks, False
        )
        inner.new_input(x.shape, x.dtype, self.arrays[x])
        if inner._operators:
            inner.grow(self.number(1, 3))
        result = [value for value in inner.arrays if value.type == x.type][-1]
        inner.graph.outputs = [result]
        return inner.graph, inner.arrays[result]

    def _add_cond_if(self):
        x, condition = self._subject([I8, I32, F32, F16]), self.operand(self.pick([(), (1,)]), BOOL)
        (first, if_true), (second, if_false) = self._branch(x), self._branch(x)
        op = Op("cond_if", [condition, x], [Value(x.type)], {}, (first, second))
        self._record(op, [if_true if self.arrays[condition].item() else if_false])

    def _add_while_loop(self):
        from tosaport.runtime.tosa import TosaExecutor
        from tosaport.tosa_builder import Builder

        x, turns = self._subject([I8, I32, F32, F16]), self.number(0, 3)
        body, _ = self._branch(x)
        result = self.arrays[x]
        for _ in range(turns):
            (result,) = TosaExecutor(Module.of(body)).run([result])
        b, condition = Builder(body), Builder()
        b.finish(body.outputs[0], b.sub(b.input((1,), I32), 1))
        condition.input(x.shape, x.dtype)
        condition.finish(condition.greater(condition.input((1,), I32), 0))
        count = self.constant([turns], I32)
        op = Op("while_loop", [x, count], [Value(x.type), Value(count.type)], {}, (condition.graph, body))
        self._record(op, [result, np.zeros(1, np.int32)])

    def _add_variable(self):
        x, attrs = self._subject([I8, F32, F16]), {"name": f"state{len(self.variables)}"}
        initial = random_array(self.rng, x.shape, x.dtype)
        self.variables[attrs["name"]] = Variable(x.type, initial)
        self._record(Op("variable_read", [], [Value(x.type)], attrs, has_effect=True), [initial])
        self._record(Op("variable_write", [x], [], dict(attrs), has_effect=True), [])
