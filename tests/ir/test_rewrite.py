import numpy as np

from tosaport.ir import BOOL, F32, Module, SourceTensor, Variable
from tosaport.ir.rewrite import Declined, remove_dead_ops, rewrite_ops
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder


def test_a_replacement_inherits_origins_and_reaches_into_regions():
    b = Builder()
    x = b.input((2,), F32)
    copied = b.op("identity", x)
    copied.origins = (SourceTensor("copied", (2,), "float32"),)
    graph = b.finish(*b.cond_if(b.input((), BOOL), lambda b: [b.op("identity", copied)], lambda b: [x]))
    assert rewrite_ops(graph, lambda _, op: op.inputs if op.name == "identity" else None) == 2
    assert graph.op_names() == ["cond_if"]
    assert [origin.name for origin in x.origins] == ["copied"]


def test_a_rewrite_that_declines_leaves_no_trace():
    def tries_then_declines(graph, op):
        Builder(graph).variable_write("state", op.inputs[0])
        return Declined("not after all")

    b = Builder()
    graph = b.finish(b.op("exp", b.input((2,), F32)))
    assert (rewrite_ops(graph, tries_then_declines), graph.op_names()) == (0, ["exp"])


def test_dead_ops_go_but_writes_to_state_stay():
    b = Builder()
    x = b.input((2,), F32)
    b.op("exp", x)
    b.variable_write("state", b.op("abs", x))
    graph = b.finish(x)
    remove_dead_ops(graph)
    assert graph.op_names() == ["abs", "variable_write"]


def test_a_probe_sees_and_overrides_a_tensor():
    b = Builder()
    doubled = b.mul(b.input((2,), F32), 2)
    doubled.origins = (SourceTensor("doubled", (2,), "float32"),)
    seen = {}

    def probe(tensor, array):
        seen[tensor.name] = array.tolist()
        return np.array([10, 20], np.float32)

    (result,) = TosaExecutor(Module.of(b.finish(b.add(doubled, 1)))).run([np.ones(2, np.float32)], probe)
    assert (seen, result.tolist()) == ({"doubled": [2, 2]}, [11, 21])


def test_state_lasts_until_reset_and_is_not_the_callers_array():
    b = Builder()
    x = b.input((1,), F32)
    previous = b.variable_read("last", x.type)
    b.variable_write("last", x)
    module = Module.of(b.finish(previous))
    module.variables["last"] = Variable(x.type, np.array([7], np.float32))
    executor, given = TosaExecutor(module), np.array([1], np.float32)
    assert executor.run([given])[0].tolist() == [7]
    given[0] = 2
    assert executor.run([given])[0].tolist() == [1]
    executor.reset()
    assert executor.run([given])[0].tolist() == [7]
