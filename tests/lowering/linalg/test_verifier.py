"""Each kind of ill-formed linalg is refused with its rule, and MLIR refuses it too."""

import subprocess

import pytest

from tests.support.linalg_judges import from_text, mlir_opt
from tests.support.outside import system_tool
from tosaport.errors import VerifyError

VALID = """
ml_program.global private mutable @state(dense<0.0> : tensor<3xf32>) : tensor<3xf32>
func.func @main(%x: tensor<2x3xf32>, %k: tensor<2xf32>, %flag: i1) -> tensor<3xf32> {
  %zero = arith.constant 0.0 : f32
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
  %part = tensor.extract_slice %flat[1] [2] [3] : tensor<6xf32> to tensor<2xf32>
  %padded = tensor.pad %part low[0] high[1] {
  ^bb0(%at: index):
    tensor.yield %zero : f32
  } : tensor<2xf32> to tensor<3xf32>
  %both = tensor.concat dim(0) %k, %part : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %sum = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i + j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>],
    iterator_types = ["parallel", "reduction"]}
    ins(%both, %k : tensor<4xf32>, tensor<2xf32>) outs(%padded : tensor<3xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %i = linalg.index 0 : index
    %wide = arith.extf %a : f32 to f64
    %next = arith.addf %out, %b : f32
    linalg.yield %next : f32
  } -> tensor<3xf32>
  %empty = tensor.empty() : tensor<3x2xf32>
  %turned = linalg.transpose ins(%x : tensor<2x3xf32>) outs(%empty : tensor<3x2xf32>) permutation = [1, 0]
  %chosen = scf.if %flag -> tensor<3xf32> {
    scf.yield %sum : tensor<3xf32>
  } else {
    scf.yield %padded : tensor<3xf32>
  }
  ml_program.global_store @state = %chosen : tensor<3xf32>
  return %chosen : tensor<3xf32>
}"""

FAULTS = [
    ("(i + j)", "(i * 2 + j)", "the loops must fit an axis of size 4"),
    ("(i + j)", "(i + j - 1)", "from -1 to 2"),
    ("(i + j)", "(i, j)", "must take 2 loops to 1 axes"),
    ("-> (j)>", "-> (i)>", "each loop must index some axis alone"),
    ("affine_map<(i, j) -> (j)>, ", "", "needs one map per operand"),
    ("yield %next : f32", "yield %wide : f64", "what the body yields"),
    ("linalg.index 0", "linalg.index 2", "must name a loop"),
    ("f32 to f64", "f32 to f16", "cannot convert"),
    ("arith.addf %out, %b : f32", '"tensor.extract"(%b) : (f32) -> f32', "works on tensors"),
    ("arith.addf", "arith.addi", "takes signless int operands"),
    ("[1] [2] [3]", "[3] [2] [3]", "the slice must lie inside"),
    ("[1] [2] [3]", "[1] [1] [3]", "the slice must be tensor<2xf32>"),
    ("[[0, 1]]", "[[1, 0]]", "every axis in order"),
    ("high[1]", "high[2]", "the result must be"),
    ("dim(0)", "dim(1)", "dim must be an axis"),
    ("[1, 0]\n", "[1, 1]\n", "must name each axis once"),
    ("[1, 0]\n", "[0, 1]\n", "the loops must fit"),
    ("yield %padded : tensor<3xf32>", "yield %k : tensor<2xf32>", "what the region yields"),
    ("= %chosen : tensor<3xf32>", "= %k : tensor<2xf32>", "the value must be"),
]


def test_the_valid_program_is_valid():
    assert from_text(mlir_opt(VALID)).graph.op_names() == from_text(VALID).graph.op_names()


@pytest.mark.parametrize(("old", "new", "message"), FAULTS)
def test_a_fault_is_refused(old, new, message):
    assert VALID.count(old) == 1
    text = VALID.replace(old, new)
    with pytest.raises(VerifyError, match=message):
        from_text(text)
    judged = subprocess.run(
        [system_tool("mlir-opt-22")], input=text, text=True, capture_output=True, check=False
    )
    assert judged.returncode == 1
