"""Plants faults in converted programs, for `check` to find."""

from dataclasses import replace

import numpy as np

from tosaport.ir import constant
from tosaport.program import LinalgProgram, SpirvProgram, TosaProgram

CONVOLUTIONS = ("conv2d", "depthwise_conv2d")


def _changed(op, position, change):
    """Constants are shared between ops, so the op gets one of its own."""
    old = op.inputs[position]
    data = np.array(old.data)
    change(data.reshape(-1))
    op.inputs[position] = replace(constant(data, old.dtype), quantization=old.quantization)


def _weight(op, rng):
    def change(flat):
        index = rng.integers(flat.size)
        flat[index] = flat[index] + np.abs(flat).max() / 2 if flat.dtype.kind == "f" else flat[index] ^ 0x40

    _changed(op, 1, change)


def _zero_point(op, rng):
    def change(flat):
        flat[0] += 1 if flat[0] < 0 else -1

    _changed(op, 3 if op.name in CONVOLUTIONS else 4, change)


def _multiplier(op, rng):
    def change(flat):
        index = rng.integers(flat.size)
        flat[index] -= flat[index] // 50

    _changed(op, 1, change)


def _rounding_mode(op, rng):
    modes = {"DOUBLE_ROUND": "SINGLE_ROUND", "SINGLE_ROUND": "DOUBLE_ROUND"}
    op.attrs["rounding_mode"] = modes[op.attrs["rounding_mode"]]


def _padding(op, rng):
    """Moves a row of padding from the bottom to the top, which keeps the shape."""
    top, bottom, left, right = op.attrs["pad"]
    op.attrs["pad"] = (top + 1, bottom - 1, left, right)


def _is_last_rescale(op):
    return op.name == "rescale" and op.output.dtype.bits == 8 and op.inputs[0].dtype.bits == 32


FAULTS = {
    "weight": (lambda op: op.name in CONVOLUTIONS, _weight),
    "zero point": (
        lambda op: _is_last_rescale(op) or (op.name in CONVOLUTIONS and op.output.dtype.is_integer),
        _zero_point,
    ),
    "multiplier": (_is_last_rescale, _multiplier),
    "rounding mode": (_is_last_rescale, _rounding_mode),
    "padding": (lambda op: op.name in CONVOLUTIONS and op.attrs["pad"][1] > 0, _padding),
}


def plant(program, kind, rng):
    """A damaged copy of a TOSA program, and the name of the source node that the damaged op was built for."""
    module = program.module.copy()
    fits, damage = FAULTS[kind]
    ops = [op for op in module.graph.ops if fits(op)]
    op = ops[rng.integers(len(ops))]
    damage(op, rng)
    return TosaProgram(module), op.origin.name


def all_tensors(program, inputs):
    tensors = {}
    outputs = program.twin().run(
        inputs, probe=lambda origin, array: tensors.update({origin.name: array.copy()})
    )
    return outputs | tensors


def plant_live(program, kind, rng, samples):
    """As `plant`, with how often it drew again because the fault changed nothing, as in a dead channel."""
    clean = [all_tensors(program, inputs) for inputs in samples]
    for redraws in range(50):
        damaged, node = plant(program, kind, rng)
        for inputs, before in zip(samples, clean, strict=True):
            after = all_tensors(damaged, inputs)
            if any(not np.array_equal(before[name], after[name]) for name in before):
                return damaged, node, redraws
    raise AssertionError(f"no {kind} fault changes any tensor")


def damage_linalg_body(program, old, new):
    """A copy with the scalar op `new` for `old`, in the last body that has one, and that body's node."""
    module = program.module.copy()
    for op in reversed(module.graph.ops):
        for inner in (inner for region in op.regions for inner in region.ops if inner.name == old):
            inner.name = new
            return LinalgProgram(module), op.origin.name
    raise AssertionError(f"no body has {old}")


def damage_spirv_instruction(program, old, new):
    """A copy in which the last instruction with opcode `old`, in the first kernel that has one, is `new`."""
    for dispatch in program.kernels.dispatches():
        words = np.frombuffer(program.kernels.kernels[dispatch.kernel], "<u4").copy()
        starts, position = [], 5
        while position < words.size:
            starts += [position] if words[position] & 0xFFFF == old else []
            position += int(words[position] >> 16)
        if starts:
            words[starts[-1]] = words[starts[-1]] & 0xFFFF0000 | new
            kernels = program.kernels.kernels | {dispatch.kernel: words.tobytes()}
            return SpirvProgram(replace(program.kernels, kernels=kernels))
    raise AssertionError(f"no kernel has opcode {old}")
