"""Any generic gives what its loops say, whichever path the executor takes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.linalg_judges import assert_same, from_text, random_inputs
from tests.support.linalg_loops import run_literally
from tosaport.errors import RunError
from tosaport.ir import (
    F32,
    I4,
    I8,
    I16,
    I32,
    I48,
    I64,
    INDEX,
    Graph,
    Module,
    Op,
    TensorType,
    Value,
    constant,
)
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.linalg.affine import AffineMap, dim
from tosaport.lowering.linalg.body import Body
from tosaport.runtime.linalg import LinalgExecutor, extraction, generic, products
from tosaport.tosa_builder import Builder


def random_index(rng, extents, exotic):
    first, second = map(dim, rng.integers(len(extents), size=2).tolist())
    choices = [first, first, first * 2 + second]
    if exotic:
        choices += [first + second * 3 + 1, 5 - first, first * 0, (first + second) // 2, first % 2 + second]
    return choices[rng.integers(len(choices))]


def product(x, y, so_far, body):
    return so_far + x * y


def greatest(x, y, so_far, body):
    return x.op("arith.maximumf" if x.dtype.is_float else "arith.maxsi", so_far)


def sum_with_index(x, y, so_far, body):
    return so_far + (x - y + body.index(0).to(I32).to(x.dtype))


def order_matters(x, y, so_far, body):
    return x - so_far * y.compare("ogt" if x.dtype.is_float else "sgt", 0).select(x.like(1), -1)


def overwrites(x, y, so_far, body):
    return x + y


def random_generic(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    extents = tuple(rng.integers(1, 5, rng.integers(1, 5)).tolist())
    stored, dtype = pick(
        [(I8, I32), (I8, I8), (I16, I48), (I4, I16), (I32, I32), (I64, I64), (F32, F32), (I8, F32)]
    )
    exotic, unsigned = rng.random(2) < 0.3
    body, inputs, terms = Body(extents), [], []
    for indices in ([random_index(rng, extents, exotic) for _ in range(rng.integers(4))], body.loops[::-1]):
        shape = tuple(index.bounds(extents)[1] + 1 for index in indices)
        inputs.append(Value(TensorType(shape, stored)))
        terms.append(body.read_at(inputs[-1], indices).to(dtype, unsigned))
    so_far = body.accumulator(dtype)
    result = pick([product, product, greatest, sum_with_index, order_matters, overwrites])(
        *terms, so_far, body
    )
    kept = rng.permutation(len(extents))[: rng.integers(len(extents) + 1)].tolist()
    out_indices = [dim(loop) for loop in kept] + [random_index(rng, extents, exotic)] * int(
        rng.random() < 0.2
    )
    inputs.append(Value(TensorType(tuple(index.bounds(extents)[1] + 1 for index in out_indices), dtype)))
    op = body.finish(result, inputs[-1], so_far, reduced=(0,))
    op.attrs["indexing_maps"] = (*op.attrs["indexing_maps"][:-1], AffineMap.of(len(extents), out_indices))
    op.attrs["iterator_types"] = tuple("parallel" if n in kept else "reduction" for n in range(len(extents)))
    return Module(Graph(inputs, [op], op.outputs), None, stage="linalg")


@given(st.integers(0, 2**32), st.booleans())
@settings(max_examples=30 * settings().max_examples)
def test_a_random_generic_gives_what_its_loops_say(seed, tiny_tiles):
    module = random_generic(seed)
    inputs = random_inputs(module, seed)
    with pytest.MonkeyPatch.context() as patch:
        if tiny_tiles:
            patch.setattr(generic, "TILE_ITERATIONS", 3)
            patch.setattr(products, "_MAX_PATCH_ELEMENTS", 3)
        assert_same(LinalgExecutor(module).run(inputs), run_literally(module, inputs), slack=10)


@pytest.mark.parametrize(("dtype", "result"), [(I8, I32), (I16, I32), (I16, I48), (I32, I64)])
@pytest.mark.parametrize("depth", [100, 5000])
@pytest.mark.parametrize("constant_filter", [False, True])
def test_integer_products_stay_exact_past_what_floats_hold(dtype, result, depth, constant_filter):
    rng = np.random.default_rng(0)
    left, right = (dtype.max - rng.integers(0, 3, shape, dtype.numpy) for shape in ((3, depth), (depth, 2)))
    operands = [Value(TensorType(array.shape, dtype)) for array in (left, right)]
    operands[1].data = right if constant_filter else None
    init = Value(TensorType((3, 2), result), data=np.zeros((3, 2), result.numpy))
    op = Op("linalg.matmul", [*operands, init], [Value(init.type)])
    inputs = operands[: 2 - constant_filter]
    module = Module(Graph(inputs, [op], op.outputs), None, stage="linalg")
    exact = left.astype(object) @ right.astype(object)
    wrapped = (exact - result.min) % (1 << result.bits) + result.min
    assert LinalgExecutor(module).run([left, right][: len(inputs)])[0].tolist() == wrapped.tolist()


@given(st.integers(0, 2**32), st.booleans(), st.booleans())
@settings(max_examples=24 * settings().max_examples)
def test_a_random_extraction_gives_what_its_loops_say(seed, tiny_tiles, in_runs):
    rng = np.random.default_rng(seed)
    extents = tuple(rng.integers(1, 5, rng.integers(4)).tolist())
    body, table = Body(extents), Value(TensorType((4,) * rng.integers(4), F32))

    def index():
        if extents and rng.random() < 0.5:
            return body.index(int(rng.integers(len(extents))))
        return body.constant(rng.integers(0, 4, [rng.choice([1, 1, extent]) for extent in extents]), I32)

    init = Value(TensorType(extents, F32))
    op = body.finish(body.extract(table, *(index() for _ in table.shape)) * 2 + 1, init)
    module = Module(Graph([table, init], [op], op.outputs), None, stage="linalg")
    inputs = random_inputs(module, seed)
    inputs[0] = inputs[0].T if rng.random() < 0.3 else inputs[0]
    with pytest.MonkeyPatch.context() as patch:
        if in_runs:
            patch.setattr(extraction, "_FEW_ELEMENTS", 0)
        patch.setattr(generic, "TILE_ITERATIONS", 3 if tiny_tiles else 1000)
        assert_same(LinalgExecutor(module).run(inputs), run_literally(module, inputs), slack=0)


STEPS = [
    lambda x, y: x + y,
    lambda x, y: x * y,
    lambda x, y: x.op("arith.maxsi", y),
    lambda x, y: x.op("arith.maxsi", -50),
    lambda x, y: x.op("arith.minsi", 70),
    lambda x, y: x.clamp(-9, 9),
    lambda x, y: x >> (y & 7),
    lambda x, y: x.to(I8).to(I32),
    lambda x, y: (x.to(I64) * 3).to(INDEX).to(I32),
    lambda x, y: x.body.apply("arith.bitcast", x.body.apply("arith.bitcast", x, dtype=F32), dtype=I32),
    lambda x, y: x.compare("sgt", y).select(y, 1),
]


@given(st.integers(0, 2**32))
@settings(max_examples=12 * settings().max_examples)
def test_a_random_body_overwrites_nothing_that_is_still_needed(seed):
    rng, body = np.random.default_rng(seed), Body((2, 3))
    tensors = [Value(TensorType(shape, I32)) for shape in ((2, 3), (3,), (2, 1), (2, 3))]
    terms = [body.read(tensor) for tensor in tensors[:-1]]
    for _ in range(10):
        x, y = (terms[-min(rng.geometric(0.4), len(terms))] for _ in range(2))
        terms.append(STEPS[rng.integers(len(STEPS))](x, y))
    op = body.finish(terms[-1] + terms[rng.integers(len(terms))], tensors[-1])
    module = Module(Graph(tensors, [op], op.outputs), None, stage="linalg")
    inputs = random_inputs(module, seed)
    assert_same(LinalgExecutor(module).run(inputs), run_literally(module, random_inputs(module, seed)))
    assert_same(inputs, random_inputs(module, seed))


def test_an_elementwise_body_may_read_its_init_and_cast_a_constant():
    body, init = Body((2, 3)), Value(TensorType((2, 3), I32))
    so_far, factors = body.accumulator(I32), body.read_at(constant([1, 2, 3], I8), body.loops[1:])
    op = body.finish(so_far * factors.to(I32), init, so_far)
    module = Module(Graph([init], [op], op.outputs), None, stage="linalg")
    assert LinalgExecutor(module).run([np.full((2, 3), 5, np.int32)])[0].tolist() == [[5, 10, 15]] * 2


def test_a_reduction_with_two_results():
    module = from_text("""
    func.func @main(%x: tensor<2x9xf32>, %best: tensor<2xf32>, %at: tensor<2xi32>) -> (tensor<2xf32>, tensor<2xi32>) {
      %0:2 = linalg.generic {
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>],
        iterator_types = ["parallel", "reduction"]}
        ins(%x : tensor<2x9xf32>) outs(%best, %at : tensor<2xf32>, tensor<2xi32>) {
      ^bb0(%e: f32, %b: f32, %a: i32):
        %j = linalg.index 1 : index
        %n = arith.index_cast %j : index to i32
        %wins = arith.cmpf ogt, %e, %b : f32
        %b2 = arith.select %wins, %e, %b : f32
        %a2 = arith.select %wins, %n, %a : i32
        linalg.yield %b2, %a2 : f32, i32
      } -> (tensor<2xf32>, tensor<2xi32>)
      return %0#0, %0#1 : tensor<2xf32>, tensor<2xi32>
    }""")  # noqa: E501
    x = random_inputs(module)[0]
    found = LinalgExecutor(module).run([x, np.full(2, -np.inf, np.float32), np.zeros(2, np.int32)])
    assert_same(found, [x.max(1), x.argmax(1).astype(np.int32)])


def test_a_loop_that_is_not_a_scatter_runs_step_by_step():
    module = from_text("""
    func.func @main(%x: tensor<6xi32>) -> tensor<6xi32> {
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %0 = scf.for %i = %c1 to %c4 step %c1 iter_args(%t = %x) -> tensor<6xi32> {
        %pair = tensor.extract_slice %t[0] [2] [5] : tensor<6xi32> to tensor<2xi32>
        %next = tensor.insert_slice %pair into %t[%i] [2] [2] : tensor<2xi32> into tensor<6xi32>
        scf.yield %next : tensor<6xi32>
      }
      return %0 : tensor<6xi32>
    }""")
    x = np.arange(10, 16, dtype=np.int32)
    assert LinalgExecutor(module).run([x])[0].tolist() == [10, 10, 10, 10, 15, 15]
    assert x.tolist() == list(range(10, 16))


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_an_index_out_of_range_is_reported(name, index):
    b = Builder()
    shapes = [((1, 3, 2), F32), ((1, 1), I32), ((1, 1, 2), F32)][: 2 + (name == "scatter")]
    module = lower_to_linalg(Module.of(b.finish(b.op(name, *(b.input(*type) for type in shapes)))))
    inputs = random_inputs(module)
    inputs[1][...] = index
    with pytest.raises(RunError, match=rf"each index must lie in \[0, 2\]; found {index}"):
        LinalgExecutor(module).run(inputs)
