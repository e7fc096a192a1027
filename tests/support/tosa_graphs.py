"""Small TOSA graphs written op by op, and ways to compare graphs and their results."""

import numpy as np

from tests.support.tosa_operands import random_array
from tosaport.ir import UNKNOWN, Module, Op, TensorType, Value
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa import OPS
from tosaport.tosa_builder import Builder


class RawBuilder(Builder):
    """`raw` appends an op just as given: nothing is folded or checked."""

    def typed_input(self, type):
        self.graph.inputs.append(Value(type))
        return self.graph.inputs[-1]

    def raw(self, name, *inputs, type=None, **attrs):
        attrs = OPS[name].defaults | attrs
        type = type or OPS[name].result_type([value.type for value in inputs], attrs)
        self.graph.ops.append(Op(name, list(inputs), [Value(type)], attrs, origin=self.origin))
        return self.graph.ops[-1].output


def module_of(build):
    """`build` takes a RawBuilder, and returns the outputs or the one output."""
    b = RawBuilder()
    outputs = build(b)
    return Module.of(b.finish(*([outputs] if isinstance(outputs, Value) else outputs)))


def tensor(shape, dtype):
    """None stands for an unknown size, and in place of the shape for an unknown rank."""
    if shape is None:
        return TensorType((), dtype, ranked=False)
    return TensorType(tuple(UNKNOWN if size is None else size for size in shape), dtype)


def random_inputs(module, seed=0):
    rng = np.random.default_rng(seed)
    return [random_array(rng, value.shape, value.dtype) for value in module.graph.inputs]


def execute(module, inputs, probe=None):
    return TosaExecutor(module).run(inputs, probe)


def assert_same_arrays(found, expected):
    """Equal in type and value, with NaNs and the signs of zeros in the same places."""
    assert [(a.dtype, a.shape) for a in found] == [(a.dtype, a.shape) for a in expected]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours.astype(np.float64), theirs.astype(np.float64))
        np.testing.assert_array_equal((ours == 0) & np.signbit(ours), (theirs == 0) & np.signbit(theirs))


def outline(module):
    """Everything about a module as plain data, so that == says whether two are the same."""
    numbers = {}

    def value(v):
        identity = numbers.setdefault(v, len(numbers)) if v.data is None else v.data.tobytes()
        return identity, v.type, v.quantization, v.origins

    def op(o):
        return (
            o.name,
            [*map(value, o.inputs)],
            o.attrs,
            [*map(graph, o.regions)],
            [*map(value, o.outputs)],
            o.origin,
        )

    def graph(g):
        return [*map(value, g.inputs)], [*map(op, g.ops)], [*map(value, g.outputs)]

    variables = {
        n: (v.type, v.initial is not None and v.initial.tobytes()) for n, v in module.variables.items()
    }
    return graph(module.graph), module.interface, variables
