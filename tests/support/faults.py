"""Plants faults in converted programs, for `check` to find."""

from dataclasses import replace

import numpy as np

from tosaport.ir import constant
from tosaport.program import TosaProgram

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
    """As `plant`, but draws again while the fault changes nothing, as in a dead channel. Also returns how often."""
    clean = [all_tensors(program, inputs) for inputs in samples]
    for redraws in range(50):
        damaged, node = plant(program, kind, rng)
        for inputs, before in zip(samples, clean, strict=True):
            after = all_tensors(damaged, inputs)
            if any(not np.array_equal(before[name], after[name]) for name in before):
                return damaged, node, redraws
    raise AssertionError(f"no {kind} fault changes any tensor")
