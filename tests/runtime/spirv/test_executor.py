"""The numpy executor on SPIR-V that our compiler did not write, or that was damaged afterwards."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.support.fuzzing import fuzz_count
from tests.support.kernels import assert_gives, kernels_of, results_everywhere
from tests.support.outside import judge, run_tool
from tests.support.tosa_graphs import module_of, random_inputs
from tosaport import ModelError
from tosaport.errors import RunError
from tosaport.ir import F32, I8, I32, Interface, TensorType
from tosaport.lowering.spirv.plan import Buffer, Dispatch, KernelProgram, Segment, Tensor
from tosaport.runtime.spirv import SpirvExecutor

SHADER = """
OpCapability Shader
%glsl = OpExtInstImport "GLSL.std.450"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %local %group
OpExecutionMode %main LocalSize 8 1 1
OpDecorate %local BuiltIn LocalInvocationId
OpDecorate %group BuiltIn WorkgroupId
OpDecorate %array ArrayStride 4
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %data DescriptorSet 0
OpDecorate %data Binding 0
%void = OpTypeVoid
%signature = OpTypeFunction %void
%bool = OpTypeBool
%int = OpTypeInt 32 1
%ids = OpTypeVector %int 3
%ids_pointer = OpTypePointer Input %ids
%array = OpTypeRuntimeArray %int
%block = OpTypeStruct %array
%block_pointer = OpTypePointer StorageBuffer %block
%pointer = OpTypePointer StorageBuffer %int
%zero = OpConstant %int 0
%one = OpConstant %int 1
%eight = OpConstant %int 8
%local = OpVariable %ids_pointer Input
%group = OpVariable %ids_pointer Input
%data = OpVariable %block_pointer StorageBuffer
%main = OpFunction %void None %signature
%entry = OpLabel
%locals = OpLoad %ids %local
%groups = OpLoad %ids %group
%lane = OpCompositeExtract %int %locals 0
%row = OpCompositeExtract %int %groups 0
%first = OpIMul %int %row %eight
%id = OpIAdd %int %first %lane
%place = OpAccessChain %pointer %data %zero %id
%x = OpLoad %int %place
{}
OpStore %place %y
OpReturn
OpFunctionEnd
"""

COUNT_HALVINGS = """
OpBranch %header
%header = OpLabel
%left = OpPhi %int %x %entry %half %body
%y = OpPhi %int %zero %entry %more %body
%go = OpINotEqual %bool %left %zero
OpLoopMerge %end %body None
OpBranchConditional %go %body %end
%body = OpLabel
%half = OpShiftRightArithmetic %int %left %one
%more = OpIAdd %int %y %one
OpBranch %header
%end = OpLabel
"""


@pytest.fixture
def assemble(tmp_path):
    """A program that replaces each %x of 24 integers by the %y of `code`."""

    def program(code, shader=SHADER):
        binary = tmp_path / "k.spv"
        run_tool(
            judge("conda", "bin/spirv-as"),
            "--target-env",
            "vulkan1.1",
            "-o",
            binary,
            "-",
            input=shader.format(code),
        )
        tensor = Tensor(0, TensorType((24,), I32))
        steps = (Segment((Dispatch("k", (tensor.span,), (3, 1, 1), "a test"),)),)
        return KernelProgram(
            Interface((), ()), (tensor,), (tensor,), {"k": binary.read_bytes()}, (Buffer(96),), steps
        )

    return program


def test_lanes_leave_a_loop_at_different_times(assemble):
    x = (np.arange(24, dtype=np.int32) * 7 % 24) ** 5
    assert_gives(assemble(COUNT_HALVINGS), [x], [np.int32([int(n).bit_length() for n in x])])


@pytest.mark.parametrize(
    "code",
    [
        "%y = OpShiftRightLogical %int %x %lane",
        "%y = OpBitFieldUExtract %int %x %lane %eight",
        "%y = OpExtInst %int %glsl UMin %x %id",
        "%y = OpExtInst %int %glsl FindUMsb %x",
        "%y = OpBitFieldSExtract %int %x %eight %zero",
        "%y = OpSDiv %int %x %eight",
        "%less = OpULessThanEqual %bool %x %id\n%y = OpSelect %int %less %x %one",
    ],
)
def test_instructions_choose_their_own_signedness_as_drivers_do(assemble, code):
    x = np.arange(-12, 12, dtype=np.int32) ** 7
    results = results_everywhere(assemble(code), [x])
    np.testing.assert_array_equal(results["numpy"], results["debian"])
    np.testing.assert_array_equal(results["numpy"], results["conda-forge"])


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("ArrayStride 4", "ArrayStride 8"),
        ("Offset 0", "Offset 16"),
        ("DescriptorSet 0", "DescriptorSet 1"),
        ("LocalSize 8 1 1", "LocalSize 8 1 1\nOpExecutionMode %main RoundingModeRTZ 32"),
    ],
)
def test_a_layout_or_mode_that_numpy_would_not_follow_is_refused(assemble, usual, other):
    with pytest.raises(ModelError, match="unsupported"):
        SpirvExecutor(assemble("%y = OpIAdd %int %x %one", SHADER.replace(usual, other)))


def test_an_endless_loop_is_reported(assemble):
    with pytest.raises(RunError, match="kernel k, for a test: an invocation loops more than 65,535 times"):
        SpirvExecutor(assemble(COUNT_HALVINGS)).run([np.full(24, -1, np.int32)])


@pytest.mark.parametrize("index", [-1, 24])
def test_a_load_out_of_bounds_is_reported(assemble, index):
    program = assemble("%other = OpAccessChain %pointer %data %zero %x\n%y = OpLoad %int %other")
    with pytest.raises(RunError, match="of a binding that has 24"):
        SpirvExecutor(program).run([np.full(24, index, np.int32)])


def test_mutated_words_give_an_error_of_ours_or_a_result(monkeypatch):
    # A loop made endless takes seconds to reach the real cap.
    monkeypatch.setattr("tosaport.runtime.spirv.lanes._DRIVER_LOOP_CAP", 200)

    def build(b):
        sums = b.op("matmul", b.input((1, 3, 34), I8), b.input((1, 34, 3), I8), *[b.zero_point(1, I8)] * 2)
        return b.cast(b.op("exp", b.cast(sums, F32)), I8)

    module = module_of(build)
    program, inputs, rng, refused = kernels_of(module), random_inputs(module), random.Random(0), 0
    for _ in range(count := fuzz_count(300)):
        name = rng.choice(list(program.kernels))
        words = np.frombuffer(program.kernels[name], "<u4").copy()
        position = rng.randrange(words.size)
        words[position] = rng.choice([0, 1, rng.choice(words), int(words[position]) ^ 1 << rng.randrange(8)])
        try:
            SpirvExecutor(replace(program, kernels=program.kernels | {name: words.tobytes()})).run(inputs)
        except ModelError:
            refused += 1
    assert count / 3 < refused < count
