"""How weights are stored, and files that are damaged or newer than we know."""

import contextlib
import math
import struct

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tosaport
from tests.frontends.tflite import (  # noqa: F401
    detection_cases,
    elementwise_cases,
    layer_cases,
    movement_cases,
    recurrent_cases,
    stablehlo_cases,
)
from tests.frontends.tflite.cases import CASES, Draw, assert_matches_litert, drawn
from tests.support.fuzzing import fuzz_count
from tests.support.tflite_models import ModelBuilder, Spec, table
from tests.support.tosa_judges import assert_strict_tosa
from tosaport.errors import TosaportError
from tosaport.frontends.tflite.tensors import check_size

WEIGHTS = np.float32([[0, 0, 1, 2], [0, 0, 3, 0], [0, 0, 0, 0], [0, 0, 0, 0], [4, 5, 0, 0], [0, 6, 0, 0]])
ONES = [np.ones(WEIGHTS.shape, np.float32)]


def weighing(edit=lambda m, weights: weights):
    m = ModelBuilder()
    x = m.input(WEIGHTS.shape)
    return m, m.op("MUL", [x, edit(m, m.constant(WEIGHTS))])


def test_weights_are_views_of_the_file():
    from tosaport.frontends.options import LoadOptions
    from tosaport.frontends.tflite import import_tflite

    m, y = weighing()
    data = memoryview(m.build(y))
    weights = import_tflite(data, LoadOptions()).graph.ops[0].inputs[1].data
    assert np.shares_memory(weights, np.frombuffer(data, np.uint8))


def test_buffer_after_the_flatbuffer():
    m, y = weighing()
    m.model.buffers[1] = table(schema.BufferT, offset=4096, size=WEIGHTS.nbytes)
    data = m.build(y).ljust(4096, b"\0") + WEIGHTS.tobytes()
    assert_matches_litert(data, ONES)
    with pytest.raises(tosaport.ModelError, match="cut short"):
        tosaport.load(data[:-1])


def sparse_level(segments, indices):
    vectors = {}
    for name, numbers in (("array_segments", segments), ("array_indices", indices)):
        vectors |= {
            name: table(schema.Uint8VectorT, values=numbers),
            f"{name}_type": schema.SparseIndexVector.Uint8Vector,
        }
    return table(schema.DimensionMetadataT, format=1, **vectors)


def dense_level(size):
    return table(schema.DimensionMetadataT, dense_size=size)


def sparse_model(values, levels, **layout):
    def densified(m, _):
        sparsity = table(schema.SparsityParametersT, dim_metadata=levels, **layout)
        sparse = m.constant(np.float32(values), sparsity=sparsity)
        m.graph.tensors[sparse].shape = list(WEIGHTS.shape)
        return m.op("DENSIFY", [sparse])

    m, y = weighing(densified)
    return m.build(y)


@pytest.mark.parametrize(
    ("values", "levels", "layout"),
    [
        (
            range(1, 7),
            [dense_level(6), sparse_level([0, 2, 3, 3, 3, 5, 6], [2, 3, 2, 0, 1, 1])],
            {"traversal_order": [0, 1]},
        ),
        (
            [4, 5, 6, 1, 3, 2],
            [dense_level(4), sparse_level([0, 1, 3, 5, 6], [4, 4, 5, 0, 1, 0])],
            {"traversal_order": [1, 0]},
        ),
        (
            [1, 2, 3, 0, 4, 5, 0, 6],
            [dense_level(3), sparse_level([0, 1, 1, 2], [1, 0]), dense_level(2), dense_level(2)],
            {"traversal_order": [0, 1, 2, 3], "block_map": [0, 1]},
        ),
    ],
    ids=["rows", "columns", "blocks"],
)
def test_sparse_weights(values, levels, layout):
    program = assert_matches_litert(sparse_model(values, levels, **layout), ONES)
    np.testing.assert_array_equal(*program.run({program.inputs[0].name: ONES[0]}).values(), WEIGHTS)


def test_sparse_int8_layer_rounds_twice():
    """LiteRT has only its optimized kernel for these weights, which are in blocks of 1 by 16."""
    rng, m = np.random.default_rng(0), ModelBuilder()
    levels = [dense_level(4), sparse_level([0, 1, 2, 3, 4], [0, 1, 1, 0]), dense_level(16)]
    sparsity = table(
        schema.SparsityParametersT, dim_metadata=levels, traversal_order=[0, 1, 2], block_map=[1]
    )
    stored, scales = rng.integers(-9, 10, (4, 16)), np.array([0.04, 0.03, 0.02, 0.07])
    weights = m.constant(stored, "int8", (scales, 0), sparsity=sparsity)
    m.graph.tensors[weights].shape = [4, 32]
    x = rng.integers(-128, 128, (3000, 32), np.int8)
    inputs = [
        m.input(x.shape, "int8", (0.1, 3)),
        weights,
        m.constant([5, 6, 7, 8], "int32", (0.1 * scales, 0)),
    ]
    assert_matches_litert(m.build(m.op("FULLY_CONNECTED", inputs, Spec("int8", (0.13, 1)))), [x])


@pytest.mark.parametrize("kernels", ["BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"])
def test_blockwise_weights(kernels):
    """The reference kernels have none for these."""
    rng, m = np.random.default_rng(0), ModelBuilder()
    x = rng.normal(size=(2, 3, 96)).astype(np.float32)
    # XNNPACK keeps the scales in bfloat16, which holds these exactly.
    weights = m.blockwise(rng.integers(-8, 8, (8, 96)), "int4", rng.integers(1, 256, (8, 3)) / 1024)
    inputs = [m.input(x.shape), weights, m.constant(rng.normal(size=8), "float32")]
    data = m.build(m.op("FULLY_CONNECTED", inputs, keep_num_dims=True, fused_activation_function=1))
    assert_strict_tosa(assert_matches_litert(data, [x], kernels=kernels))


def test_sparse_index_outside_the_tensor():
    data = sparse_model(
        [1], [dense_level(6), sparse_level([0, 1, 1, 1, 1, 1, 1], [4])], traversal_order=[0, 1]
    )
    with pytest.raises(tosaport.ModelError, match="sparse layout"):
        tosaport.load(data)


@pytest.mark.parametrize("kind", ["Tensor", "Operator", "MulOptions", "SubGraph", "Buffer", "Model"])
def test_field_of_a_newer_schema_is_refused(kind, monkeypatch):
    def start_with_one_more_field(builder):
        builder.StartObject(21)
        builder.PrependInt32Slot(20, 1, 0)

    monkeypatch.setattr(schema, f"{kind}Start", start_with_one_more_field)
    m, y = weighing()
    with pytest.raises(tosaport.UnsupportedError, match=f"a field of {kind} that is newer"):
        tosaport.load(m.build(y))


def with_details(kind, details):
    def edit(m):
        m.graph.tensors[1].type = schema.TensorType.INT4
        m.graph.tensors[1].quantization = table(
            schema.QuantizationParametersT, details_type=kind, details=details
        )

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (with_details(2, schema.BlockwiseQuantizationT(zeroPoints=0)), "blocks that have zero points"),
        (
            with_details(2, schema.BlockwiseQuantizationT(zeroPoints=-1, blockShape=[2, 2])),
            "shape of their own",
        ),
        (with_details(3, schema.MultiAxisQuantizationT()), "MultiAxisQuantization"),
        (lambda m: setattr(m.graph.tensors[1], "externalBuffer", 1), "data in a separate file"),
        (lambda m: setattr(m.graph.tensors[1], "type", schema.TensorType.FLOAT8_E5M2), "is float8_e5m2"),
        (lambda m: setattr(m.graph.tensors[1], "type", 99), "is type 99"),
        (lambda m: setattr(m.model.operatorCodes[0], "builtinCode", 999), "builtin 999"),
    ],
)
def test_what_cannot_be_read_is_refused(edit, message):
    m, y = weighing()
    edit(m)
    with pytest.raises(tosaport.UnsupportedError, match=message):
        tosaport.load(m.build(y))


def test_option_that_the_importer_does_not_read_is_refused():
    m = ModelBuilder()
    y = m.op("FULLY_CONNECTED", [m.input((1, 4)), m.constant(WEIGHTS), None], weights_format=1)
    with pytest.raises(tosaport.UnsupportedError, match="the option weights_format is set"):
        tosaport.load(m.build(y))


def test_model_compiled_by_vela_is_named():
    m = ModelBuilder()
    with pytest.raises(tosaport.UnsupportedError, match=r"(?s)Ethos-U by Vela.*convert the original"):
        tosaport.load(m.build(m.op("ethos-u", [m.input((1,), "int8")], Spec("int8"), custom=b"")))


def test_stablehlo_operator_that_litert_lacks_is_named_as_such():
    m = ModelBuilder()
    with pytest.raises(
        tosaport.UnsupportedError, match=r"STABLEHLO_CBRT.*LiteRT has no kernel for it either"
    ):
        tosaport.load(m.build(m.op("STABLEHLO_CBRT", [m.input((1,))])))


def test_all_unsupported_nodes_are_listed_at_once():
    m = ModelBuilder()
    first = m.op("WHERE", [m.input((3,), "bool")], Spec("int64", shape=(1, 1)))
    y = m.op("FlexErf", [m.op("CAST", [first])], custom=b"")
    with pytest.raises(tosaport.UnsupportedError) as raised:
        tosaport.load(m.build(y))
    assert [problem.op for problem in raised.value.problems] == ["WHERE, operator 0", "FlexErf, operator 2"]


def test_subgraph_that_calls_itself_is_refused():
    m = ModelBuilder()
    x = m.input((1,))
    twice = [m.op("STABLEHLO_COMPOSITE", [x], decomposition_subgraph_index=0) for _ in range(2)]
    with pytest.raises(tosaport.UnsupportedError, match="32 deep"):
        tosaport.load(m.build(m.op("ADD", twice)))


def test_file_that_repeats_one_table_is_refused_quickly():
    builder = flatbuffers.Builder()

    def repeated(offset):
        builder.StartVector(4, 3000, 4)
        for _ in range(3000):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    tensors = repeated(schema.TensorT().Pack(builder))
    schema.SubGraphStart(builder)
    schema.SubGraphAddTensors(builder, tensors)
    subgraphs = repeated(schema.SubGraphEnd(builder))
    schema.ModelStart(builder)
    schema.ModelAddVersion(builder, 3)
    schema.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(schema.ModelEnd(builder), b"TFL3")
    with pytest.raises(tosaport.ModelError, match="unfold far past its own size"):
        tosaport.load(bytes(builder.Output()))


def test_every_truncation_is_an_error():
    m, y = weighing()
    data = m.build(y)
    for length in range(8, len(data) - 16, 3):
        with pytest.raises(tosaport.ModelError):
            tosaport.load(data[:length])


def test_an_empty_tensor_with_huge_other_axes_is_refused():
    with pytest.raises(TosaportError, match="the limit is 2147483647 elements"):
        check_size((0, 2**31 - 1, 2**31 - 1, 70_000))


def mutated(data, rng):
    """With a few words replaced by small numbers, which are what indices, sizes and options hold."""
    words = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        number = rng.choice([-1, 0, 1, 2, 3, 4, 5, 9, 255, 70_000, 2**31 - 1, -(2**31)])
        struct.pack_into("<i", words, 4 * rng.integers(2, len(data) // 4), number)
    return bytes(words)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(filter(None, case)))
def test_damaged_file_converts_or_gives_our_error(case):
    rng, types = np.random.default_rng(0), CASES[case][1] or ["int8"]
    for seed in range(math.ceil(fuzz_count(2500) / len(CASES) / 5)):
        data, _ = drawn(*case, types[seed % len(types)], seed)
        for _ in range(5):
            with contextlib.suppress(TosaportError):
                tosaport.load(mutated(data, rng))


def test_same_file_gives_the_same_bytes(tmp_path):
    draw = Draw(3, "UNIDIRECTIONAL_SEQUENCE_LSTM", "int8")
    data, _ = draw.complete(recurrent_cases.integer_lstm(draw))
    for name in "ab":
        tosaport.load(data).save(tmp_path / f"{name}.tosa")
    assert (tmp_path / "a.tosa").read_bytes() == (tmp_path / "b.tosa").read_bytes()
