"""What a program holds and needs: the facts behind `inspect` and the zoo's op counts."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tosaport.ir import Module, Op
from tosaport.program import LinalgProgram, Program, SpirvGraphProgram, SpirvProgram, TosaProgram
from tosaport.tosa.validation import least_target

SUMMARY_VERSION = 1
_WEIGHTED_OPS = ("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d", "matmul")


def op_counts(program: Program) -> dict[str, int]:
    """How many of each op, commonest first. The bodies of linalg ops are not counted."""
    if isinstance(program, SpirvProgram):
        return {"kernel": len(program.kernels.kernels)}
    ops = _module(program).graph.walk()
    return dict(Counter(op.name for op in ops if not any(v.type.scalar for v in op.outputs)).most_common())


def summarize(program: Program) -> dict[str, Any]:
    summary = {"version": SUMMARY_VERSION, "ok": True, "stage": program.stage, **program.interface.to_json()}
    summary |= {"ops": op_counts(program), "notes": program.notes}
    if isinstance(program, SpirvProgram):
        return summary | {"vulkan_features": list(program.kernels.features)}
    module = _module(program)
    ops = list(module.graph.walk())
    constants = {value for op in ops for value in op.inputs if value.data is not None}
    summary["constant_bytes"] = sum((value.size * value.dtype.bits + 7) // 8 for value in constants)
    summary["state"] = {name: str(variable.type) for name, variable in module.variables.items()}
    if module.stage == "tosa":
        summary["source_ops"] = _source_op_counts(ops)
        summary["quantization"] = dict(Counter(_arithmetic(op) for op in ops if op.name in _WEIGHTED_OPS))
        summary["target"] = str(least_target(module))
    return summary


def _module(program: Program) -> Module:
    if isinstance(program, SpirvGraphProgram):
        return program.decoded
    assert isinstance(program, TosaProgram | LinalgProgram)
    return program.module


def _source_op_counts(ops: list[Op]) -> dict[str, int]:
    nodes = dict.fromkeys(op.origin for op in ops if op.origin and op.origin.op_type)
    return dict(Counter(node.op_type for node in nodes).most_common())


def _arithmetic(op: Op) -> str:
    input, weight = op.inputs[:2]
    text = f"{input.dtype} x {weight.dtype} in {op.attrs.get('acc_type', op.output.dtype)}"
    if weight.quantization is None or weight.dtype.is_float:
        return text
    return f"{text}, weights scaled per {'tensor' if weight.quantization.axis is None else 'channel'}"
