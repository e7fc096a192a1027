"""Each scalar op's numpy function, against MLIR's constant folder."""

import itertools

import numpy as np
import pytest

from tests.support.linalg_judges import assert_same, functions_from_text, mlir_opt, to_text
from tosaport.errors import VerifyError
from tosaport.ir import BF16, BOOL, F16, F32, F64, I4, I8, I32, I48, I64, INDEX, Graph, Module, Op, Value
from tosaport.lowering.linalg import verify_linalg
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.scalars import PREDICATES, SCALAR_OPS, scalar, scalar_type
from tosaport.runtime.linalg import LinalgExecutor

TYPES = (BOOL, I4, I8, I32, I48, I64, F16, BF16, F32, F64)


def operand_rows(name, dtype):
    """Operands on which the op is defined."""
    if name == "arith.select":
        return [(True, 1, 0), (False, 1, 0)]
    if dtype.is_float:
        special = [-2.5, 0.5, np.nan] if name.startswith("arith.") or "round" in name else [0.5]
        numbers = [0.75, 1.5] if "fpto" in name else [3.0, *special]
    else:
        numbers = sorted({dtype.min + 1, dtype.max, 0, 1 if dtype is BOOL else -3})
    seconds = numbers
    if ".sh" in name:
        seconds = {0, dtype.bits - 1}
    elif "div" in name or "rem" in name:
        seconds = [number for number in numbers if number and dtype is not BOOL]
    return list(itertools.product(*[numbers, seconds][: SCALAR_OPS[name].arity]))


def module_for(name, dtype, result, predicate):
    """Applies the op to each row of constants. Each result fills a tensor."""
    b, attrs = LinalgEmitter(Graph()), {"predicate": predicate} if predicate else {}
    for row in operand_rows(name, dtype):
        operands = [scalar(number, BOOL if type(number) is bool else dtype) for number in row]
        outputs = [Value(scalar_type(result)) for _ in range(SCALAR_OPS[name].results)]
        for output in b.append(Op(name, operands, outputs, attrs)):
            b.graph.outputs.append(b.structured("linalg.fill", output, b.empty((1,), result)))
    module = Module.of(b.graph)
    module.stage = "linalg"
    return module


def modules_for(name):
    op = SCALAR_OPS[name]
    pairs = (
        itertools.product(TYPES, TYPES)
        if op.is_cast
        else ((t, BOOL if op.gives == "bool" else t) for t in TYPES)
    )
    if "index" in name:
        pairs = [(I8, INDEX), (I32, INDEX), (INDEX, I8)]
    for (dtype, result), predicate in itertools.product(pairs, PREDICATES.get(name, [""])):
        module = module_for(name, dtype, result, predicate)
        try:
            verify_linalg(module)
        except VerifyError:
            continue
        if module.graph.ops and not (name == "arith.fptosi" and result is BOOL):
            yield module


# MLIR does not fold rsqrt. The generated RSQRT graphs judge it.
@pytest.mark.parametrize("name", [name for name in SCALAR_OPS if name != "math.rsqrt"])
def test_a_scalar_op_gives_what_mlir_folds_it_to(name):
    modules = list(modules_for(name))
    folded = functions_from_text(mlir_opt(to_text(*modules), "--canonicalize"))
    judged = [pair for pair in zip(modules, folded, strict=True) if name not in pair[1].graph.op_names()]
    assert judged
    for ours, theirs in judged:
        assert_same(LinalgExecutor(ours).run([]), LinalgExecutor(theirs).run([]), repr(ours.graph.ops[0]))
