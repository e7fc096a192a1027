"""Every scalar op, on every type and on its awkward values."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

from tests.support.kernels import kernels_of, results_everywhere
from tests.support.loose_gpu import loose_executor
from tosaport import UnsupportedError
from tosaport.ir import (
    BF16,
    BOOL,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    I4,
    I8,
    I16,
    I32,
    I48,
    I64,
    Graph,
    Module,
    Op,
    TensorType,
    Value,
)
from tosaport.lowering.linalg.body import Term
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.scalars import CMPF_PREDICATES, CMPI_PREDICATES, SCALAR_OPS, scalar_type
from tosaport.runtime.linalg import LinalgExecutor

SMALLEST_NORMAL = 2.0**-126


def elementwise(dtype, size, arity, *functions):
    """A linalg module with one output for each function."""
    graph = Graph([Value(TensorType((1, size), dtype)) for _ in range(arity)])
    emitter = LinalgEmitter(graph)
    graph.outputs = [emitter.map(function, *graph.inputs) for function in functions]
    module = Module.of(graph)
    module.stage = "linalg"
    return module


def assert_exact(dtype, operands, functions):
    """`functions` are by name. The linalg executor, which MLIR judges, gives the answers."""
    arrays = [np.array(column, dtype.numpy).reshape(1, -1) for column in operands]
    module = elementwise(dtype, arrays[0].size, len(arrays), *functions.values())
    expected = LinalgExecutor(module).run(arrays)
    for runner, outputs in results_everywhere(kernels_of(module), arrays).items():
        for name, found, wanted in zip(functions, outputs, expected, strict=True):
            with np.errstate(invalid="ignore"):
                found, wanted = (a if a.dtype.kind in "ib" else a.astype(np.float64) for a in (found, wanted))
            np.testing.assert_array_equal(found, wanted, f"{name} on {runner}")


def awkward_integers(dtype):
    near_powers = [
        sign * (1 << bit) + step
        for bit in (0, 7, 15, 24, 31, 32, 40)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    drawn = np.random.default_rng(0).integers(dtype.min, dtype.max, 8).tolist()
    return sorted(
        {n for n in (dtype.min, dtype.max, 3, -7, *near_powers, *drawn) if dtype.min <= n <= dtype.max}
    )


def pairs(left, right):
    return list(zip(*itertools.product(left, right), strict=True))


def ops(*names):
    return {name: lambda first, *rest, name=name: first.op(name, *rest) for name in names}


def comparisons(predicates):
    """All in one kernel, each as a bit."""

    def bits(a, b):
        each = (
            a.compare(predicate, b).to(I32, unsigned=True) << bit for bit, predicate in enumerate(predicates)
        )
        return sum(each, a.body.constant(0, I32))

    return {"comparisons": bits}


@pytest.mark.parametrize("dtype", [I8, I32, I48, I64], ids=str)
def test_integer_arithmetic(dtype):
    numbers = awkward_integers(dtype)
    stems = ("addi", "subi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui")
    assert_exact(
        dtype,
        pairs(numbers, numbers),
        ops(*(f"arith.{stem}" for stem in stems)) | comparisons(CMPI_PREDICATES),
    )
    assert_exact(dtype, [numbers], ops("math.absi", "math.ctlz"))
    assert_exact(dtype, pairs(numbers, range(dtype.bits)), ops("arith.shli", "arith.shrsi", "arith.shrui"))


@pytest.mark.parametrize("dtype", [I16, I32, I64], ids=str)
def test_integer_division(dtype):
    numbers = awkward_integers(dtype)
    defined = [(a, b) for a in numbers for b in numbers if b and (a, b) != (dtype.min, -1)]
    names = ("arith.divsi", "arith.remsi", "arith.floordivsi", "arith.divui", "arith.remui")
    assert_exact(dtype, zip(*defined, strict=True), ops(*names))


@pytest.mark.parametrize("dtype", [I16, I32], ids=str)
def test_extended_products(dtype):
    def half(number, a, b):
        halves = [Value(scalar_type(dtype)) for _ in range(2)]
        a.body.ops.append(Op("arith.mulsi_extended", [a.body.value(a), a.body.value(b)], halves))
        return Term(a.body, dtype, halves[number])

    halves = {f"half {number}": partial(half, number) for number in (0, 1)}
    assert_exact(dtype, pairs(*[awkward_integers(dtype)] * 2), halves)


@pytest.mark.parametrize("dtype", [I8, I32, I64], ids=str)
def test_integer_casts(dtype):
    targets = itertools.product((BOOL, I4, I16, I48, F32), (False, True))
    casts = {
        f"{target} {unsigned}": lambda x, t=target, u=unsigned: x.to(t, u) for target, unsigned in targets
    }
    assert_exact(dtype, [awkward_integers(dtype)], casts)


def test_floats_to_integers_drop_the_fraction():
    numbers = [0.0, 0.99, -0.99, 1.5, -2.5, 2.0**24, 2.0**31 - 128, -(2.0**31)]
    assert_exact(F32, [numbers], {"i32": lambda x: x.to(I32)})
    assert_exact(F32, [[*numbers, 2.0**40 + 2.0**20, -(2.0**62)]], {"i64": lambda x: x.to(I64)})


AWKWARD_FLOATS = [0.0, 0.5, 1.0, 1.5, 2.5, 3.0, 0.1, 1000.7, 60000.0, math.inf]
AWKWARD_FLOATS += [-number for number in AWKWARD_FLOATS] + [math.nan]


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_float_arithmetic(dtype):
    stems = ("addf", "subf", "mulf", "divf", "maximumf", "minimumf", "maxnumf", "minnumf")
    binary = ops(*(f"arith.{stem}" for stem in stems)) | comparisons(CMPF_PREDICATES)
    assert_exact(dtype, pairs(AWKWARD_FLOATS, AWKWARD_FLOATS), binary)
    stems = ("absf", "ceil", "floor", "roundeven", "round", "trunc")
    clamps = {
        "clamp": lambda x: x.op("arith.maximumf", 0).op("arith.minimumf", 2),
        "times zero": lambda x: x * 0,
        "zero over": lambda x: 0 / x,
        "less itself": lambda x: x - x,
        "over itself": lambda x: x / x,
    }
    assert_exact(dtype, [AWKWARD_FLOATS], ops("arith.negf", *(f"math.{stem}" for stem in stems)) | clamps)


@pytest.mark.parametrize("dtype", [F16, BF16, F8E4M3, F8E5M2], ids=str)
def test_narrow_floats_convert_exactly(dtype):
    every = np.arange(1 << dtype.bits).astype(f"u{dtype.bits // 8}").view(dtype.numpy)
    assert_exact(dtype, [every], {"widen": lambda x: x.to(F32)})
    with np.errstate(all="ignore"):
        values = np.sort(every.astype(np.float32))
        ties = values[:-1] / 2 + values[1:] / 2
        near = [np.nextafter(ties, np.float32(limit)) for limit in (-np.inf, np.inf)]
    beyond = np.float32([464, 465, 61439, 61440, 65519.99, 65520, 3.4e38, -1e9, 1e-30])
    assert_exact(F32, [np.concatenate([values, ties, *near, beyond])], {"narrow": lambda x: x.to(dtype)})


def spread(low, high, count=4000):
    return np.random.default_rng(0).uniform(low, high, count)


EVERY_SCALE = np.concatenate(
    [2 ** spread(-125, 127.9), -(2 ** spread(-125, 127.9)), spread(-10, 10), AWKWARD_FLOATS]
)
FUNCTIONS = {
    "math.exp": (np.exp, 2, [np.concatenate([EVERY_SCALE, spread(-104, 89)])]),
    "math.log": (np.log, 3, [np.concatenate([EVERY_SCALE, spread(0.9, 1.1), [1e-45, 1e-40]])]),
    "math.tanh": (np.tanh, 4, [EVERY_SCALE]),
    "math.erf": (np.vectorize(math.erf), 8, [EVERY_SCALE]),
    "math.sin": (np.sin, 4, [EVERY_SCALE]),
    "math.cos": (np.cos, 4, [EVERY_SCALE]),
    "math.sqrt": (np.sqrt, 2, [np.append(EVERY_SCALE, [1e-45, 1e-40])]),
    "math.rsqrt": (lambda x: 1 / np.sqrt(x), 2, [np.append(EVERY_SCALE, [1e-45, 1e-40])]),
    "math.powf": (
        np.power,
        16,
        pairs(
            [*AWKWARD_FLOATS, *2 ** spread(-20, 20, 99)],
            [*AWKWARD_FLOATS[:7], *AWKWARD_FLOATS[9:17], -math.inf, math.nan, *spread(-8, 8, 20)],
        ),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_a_few_units_in_the_last_place(name):
    exact, bound, operands = FUNCTIONS[name]
    arrays = [np.array(column, np.float32).reshape(1, -1) for column in operands]
    module = elementwise(F32, arrays[0].size, len(arrays), *ops(name).values())
    with np.errstate(all="ignore"):
        expected = exact(*(array.astype(np.float64) for array in arrays)).astype(np.float32)
    for runner, (found,) in results_everywhere(kernels_of(module), arrays).items():
        np.testing.assert_allclose(found, expected, bound * 2.0**-23, SMALLEST_NORMAL, err_msg=runner)


def test_division_is_rounded_to_nearest():
    rng = np.random.default_rng(0)
    anywhere = rng.choice([-1, 1], (2, 20_000)) * 2 ** rng.uniform(-60, 60, (2, 20_000))
    extreme = pairs([3e38, 1.7e38, 1e30], [3.3e38, 1.7e38, 41])
    operands = np.hstack([anywhere, pairs(range(1, 130), range(1, 130)), extreme])
    quotients = {"any": lambda a, b: a / b, "by 41": lambda a, _: a / 41, "by -8": lambda a, _: a / -8}
    assert_exact(F32, operands, quotients)


@pytest.mark.parametrize("dtype", [F16, BF16, F8E4M3, F8E5M2], ids=str)
def test_narrowing_rounds_to_nearest_on_a_device_that_rounds_toward_zero(dtype):
    x = (2 ** spread(-26, 8)).astype(np.float32).reshape(1, -1)
    kernels = kernels_of(elementwise(F32, x.size, 1, lambda x: x.to(dtype)))
    (found,) = loose_executor(kernels, toward_zero=True).run([x])
    assert found.tobytes() == x.astype(dtype.numpy).tobytes()


def test_powers_of_two_are_exact():
    exponents = np.arange(-100, 100, dtype=np.float32).reshape(1, -1)
    module = elementwise(F32, exponents.size, 1, lambda y: y.like(2).op("math.powf", y))
    for (found,) in results_everywhere(kernels_of(module), [exponents]).values():
        np.testing.assert_array_equal(found, np.exp2(exponents))


@pytest.mark.parametrize(
    "name",
    [name for name, op in SCALAR_OPS.items() if not op.is_cast and op.takes != "any" and op.results == 1],
)
def test_no_scalar_op_is_missing(name):
    op = SCALAR_OPS[name]

    def function(*operands):
        if op.gives == "bool":
            return operands[0].compare("ugt", operands[1])
        return operands[0].body.apply(name, *operands)

    assert kernels_of(elementwise(I32 if op.takes == "int" else F32, 4, op.arity, function)).kernels


def test_f64_is_refused():
    with pytest.raises(UnsupportedError, match="f64"):
        kernels_of(elementwise(F64, 4, 1, lambda x: x + 1))
