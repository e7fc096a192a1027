"""What we write comes back the same, from our own reader and through both versions of MLIR."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tosaport
from tests.support.linalg_judges import run_on_iree
from tests.support.mlir_text import parsed, reprinted, structure, written
from tests.support.outside import shared_model
from tests.support.tosa_generated import cases
from tests.support.tosa_judges import assert_strict_tosa
from tests.support.tosa_strategies import random_graph, random_graphs
from tosaport.formats.mlir import read_functions
from tosaport.ir import (
    BOOL,
    DTYPES,
    F32,
    I8,
    I32,
    INDEX,
    Graph,
    Interface,
    Module,
    Port,
    Quantization,
    SourceNode,
    SourceTensor,
    TensorType,
    Variable,
    constant,
)  # fmt: skip
from tosaport.tosa import OPS
from tosaport.tosa_builder import Builder

HEX = "--mlir-print-elementsattrs-with-hex-if-larger"
TENSOR_DTYPES = [dtype for dtype in DTYPES.values() if dtype is not INDEX]


def functions(text):
    return list(read_functions(memoryview(text.encode())).values())


def random_bits(rng, shape, dtype):
    """Every bit pattern of `dtype` is as likely, so floats include subnormals and infinities."""
    if not dtype.is_float:
        return np.asarray(rng.integers(dtype.min, dtype.max, shape, dtype.numpy, endpoint=True))
    unsigned = np.dtype(f"u{dtype.numpy.itemsize}")
    return np.asarray(rng.integers(0, np.iinfo(unsigned).max, shape, unsigned, endpoint=True)).view(
        dtype.numpy
    )


@pytest.fixture(scope="module")
def generated():
    return [case.module() for case in cases()]


def test_every_generated_graph_comes_back(generated):
    covered = {name for module in generated for name in module.graph.op_names()}
    assert set(OPS) - covered == {"custom", "variable_read", "variable_write"}
    for module, again in zip(generated, functions(written(*generated)), strict=True):
        assert structure(again) == structure(module)


@pytest.mark.parametrize("llvm", [22, 24])
def test_every_generated_graph_comes_back_from_the_custom_form(generated, llvm):
    text = reprinted(written(*generated), llvm)
    assert "= tosa.conv2d %" in text
    for module, again in zip(generated, functions(text), strict=True):
        assert structure(again, nodes=False) == structure(module, nodes=False)


@given(random_graphs() | random_graphs(dynamic=True))
def test_any_graph_comes_back(graph):
    assert structure(parsed(written(graph.module))) == structure(graph.module)


@pytest.mark.parametrize("llvm", [22, 24])
def test_mlir_accepts_quantized_types_wherever_values_have_scales(llvm):
    rng = np.random.default_rng(0)
    modules = [random_graph(seed).module for seed in range(300)]
    for number, module in enumerate(modules):
        module.variables = {f"{name}{number}": variable for name, variable in module.variables.items()}
        for op in module.graph.walk():
            op.attrs |= {"name": f"{op.attrs['name']}{number}"} if "name" in op.attrs else {}
            for value in (*op.inputs, *op.outputs):
                if rng.random() < 0.3:
                    value.quantization = Quantization.of(rng.choice([0.5, 0.25]), 1)
    text = reprinted(written(*modules, quant_types=True), llvm)
    assert text.count("!quant.uniform") > 1000
    assert [m.graph.op_names() for m in functions(text)] == [m.graph.op_names() for m in modules]


@pytest.mark.parametrize("llvm", [22, 24])
@pytest.mark.parametrize("hex_above", [-1, 1])
def test_constants_of_every_type_keep_their_bits(llvm, hex_above):
    rng = np.random.default_rng(0)
    shapes = [(), (1,), (3,), (8,), (2, 1, 3), (9,), (7, 41)]
    constants = [
        constant(random_bits(rng, shape, dtype), dtype) for dtype in TENSOR_DTYPES for shape in shapes
    ]
    for dtype in TENSOR_DTYPES:
        special = [np.inf, -np.inf, np.nan, -0.0] if dtype.is_float else [dtype.min, dtype.max]
        constants += [constant(np.array(special).astype(dtype.numpy) if dtype.is_float else special, dtype)]
        constants += [constant(np.full((5, 9), element), dtype) for element in constants[-1].data]
    module = Module.of(Graph([], [], constants))
    again = parsed(reprinted(written(module), llvm, f"{HEX}={hex_above}"))
    for before, after in zip(constants, again.graph.outputs, strict=True):
        assert (after.type, after.data.tobytes()) == (before.type, before.data.tobytes())


@given(st.sampled_from(TENSOR_DTYPES), arrays.array_shapes(min_dims=0, min_side=0), st.integers(0, 1 << 32))
def test_any_constant_comes_back(dtype, shape, seed):
    data = random_bits(np.random.default_rng(seed), shape[::-1], dtype).T
    module = Module.of(Graph([], [], [constant(data, dtype)]))
    assert structure(parsed(written(module))) == structure(module)


def test_a_large_strided_constant_is_written_in_order():
    data = np.arange(3_000_000, dtype=np.int32).reshape(1, 1000, 3000).transpose(0, 2, 1)
    (again,) = parsed(written(Module.of(Graph([], [], [constant(data)])))).graph.outputs
    np.testing.assert_array_equal(again.data, data)


def named_everywhere(name):
    quantization = Quantization.of([0.5, 1e-7], [3, -4], axis=1)
    b = Builder(origin=SourceNode(name, name))
    x = b.input((3, 2), I8)
    x.origins = (SourceTensor(name, (2, 3), "uint8", quantization, (((3, 2), (1, 0)),), 128, 1),)
    b.variable_write(name, x)
    y = b.variable_read(name, x.type)
    y.origins, y.quantization = x.origins, quantization
    ports = (Port(name, (3, 2), np.dtype("uint8"), quantization, x.origins[0]),)
    return Module(b.finish(y), Interface(ports, ports), {name: Variable(x.type, np.ones((3, 2), np.int8))})


@given(st.text())
def test_any_name_comes_back(name):
    module = named_everywhere(name)
    assert structure(parsed(written(module))) == structure(module)


@pytest.mark.parametrize("llvm", [22, 24])
def test_names_stay_text_in_mlir(llvm):
    module = named_everywhere('a/b:0="é\\22\n")] // -} 模型\t')
    assert structure(parsed(reprinted(written(module), llvm))) == structure(module)


@pytest.mark.parametrize("llvm", [22, 24])
def test_regions_and_variables_come_back(llvm):
    b = Builder(origin=SourceNode("loop", "Loop"))
    x, flag = b.input((2,), F32), b.input((), BOOL)
    (x,) = b.cond_if(flag, lambda b: [b.add(x, 1.5)], lambda b: [b.add(b.variable_read("sum", x.type), 1.5)])
    _, x = b.while_loop(
        [b.const(0, I32), x],
        lambda b, values: b.greater(3, values[0]),
        lambda b, values: [b.add(values[0], 1), b.mul(values[1], 1.5)],
    )
    b.variable_write("sum", x)
    module = Module.of(b.finish(x))
    module.variables = {
        "sum": Variable(x.type, np.array([1, 2], np.float32)),
        "unset": Variable(TensorType((), I8)),
    }
    assert_strict_tosa(module)
    assert structure(parsed(written(module))) == structure(module)
    assert structure(parsed(reprinted(written(module), llvm))) == structure(module)


def test_a_port_keeps_a_shape_that_its_value_lacks():
    b = Builder()
    x = b.input((3, 2), F32)
    ports = (
        (Port("z", (3,), np.dtype("complex64")),),
        (Port("deep", (1, 1, 1, 1, 1, 3, 2), np.dtype("float64")),),
    )
    module = Module(b.finish(x), Interface(*ports))
    assert parsed(written(module)).interface == module.interface


@pytest.mark.parametrize("name", ["tiny_resnet_int8", "tiny_resnet_a8w4", "mbv1_025_u8", "yunet_qdq_i8"])
def test_a_model_comes_back_with_its_origins(name):
    module = tosaport.load(shared_model(name)).module
    text = written(module)
    assert any(value.origins for op in module.graph.ops for value in op.outputs)
    assert structure(parsed(text)) == structure(module)
    assert written(parsed(text)) == text
    assert "!quant.uniform" not in text


@pytest.mark.parametrize("name", ["tiny_resnet_int8", "tiny_resnet_a16w8", "mbv1_025_u8", "yunet_qdq_i8"])
@pytest.mark.parametrize("llvm", [22, 24])
def test_quantized_types_verify_and_change_no_result(name, llvm):
    program = tosaport.load(shared_model(name))
    text = reprinted(written(program.module, quant_types=True), llvm)
    assert all("x!quant.uniform<" in line for line in text.splitlines() if "= tosa.conv2d" in line)
    rng = np.random.default_rng(0)
    inputs = {port.name: rng.uniform(0, 100, port.shape).astype(port.dtype) for port in program.inputs}
    np.testing.assert_equal(tosaport.load(text.encode()).run(inputs), program.run(inputs))


def test_iree_runs_our_tosa():
    program = tosaport.load(shared_model("hello_world_int8"))
    (port,), x = program.inputs, np.int8([[40]])
    ((result,),) = run_on_iree(written(program.module), [("main", [x])])
    np.testing.assert_array_equal(result, *program.run({port.name: x}).values())


def test_an_origin_stays_only_on_the_value_that_holds_it():
    """MLIR's lowering gives a convolution's location to its padding, its bias and the convolution itself."""
    b = Builder(origin=SourceNode("layer", "Conv"))
    x, zero = b.input((1, 4, 4, 1), F32), b.const([0], F32)
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1), "acc_type": F32}
    y = b.op("conv2d", x, b.full((1, 3, 3, 1), 1, F32), b.const([2], F32), zero, zero, **window)
    y.origins = (SourceTensor("y", y.shape, "float32"),)
    passes = "--pass-pipeline=builtin.module(func.func(tosa-to-linalg-named,tosa-to-arith,cse))"
    graph = parsed(reprinted(written(Module.of(b.finish(y))), 22, passes)).graph
    assert [op.name for op in graph.ops if op.output.origins] == ["linalg.conv_2d_nhwc_fhwc"]
    assert {op.origin for op in graph.ops} == {SourceNode("layer", "Conv")}
