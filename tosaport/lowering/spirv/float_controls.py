"""The execution modes that make a driver compute as IEEE 754 does. Vulkan promises neither by default."""

from __future__ import annotations

from collections.abc import Collection

from tosaport.lowering.spirv.binary import Instruction, read_module, string_words
from tosaport.lowering.spirv.features import PRESERVE_NAN, ROUND_TO_NEAREST
from tosaport.lowering.spirv.opcodes import Capability, ExecutionMode, Opcode

FLOAT_CONTROLS = {
    PRESERVE_NAN: (Capability.SignedZeroInfNanPreserve, ExecutionMode.SignedZeroInfNanPreserve),
    ROUND_TO_NEAREST: (Capability.RoundingModeRTE, ExecutionMode.RoundingModeRTE),
}


def with_float_controls(binary: bytes, features: Collection[str]) -> bytes:
    """The kernel, with the modes for f32 that are among `features`."""
    controls = [control for feature, control in FLOAT_CONTROLS.items() if feature in features]
    if not controls:
        return binary
    module = read_module(binary)
    instructions, opcodes = module.instructions, [opcode for opcode, _ in module.instructions]
    first_mode = opcodes.index(Opcode.ExecutionMode)
    main = instructions[first_mode].operands[0]
    modes = [Instruction(Opcode.ExecutionMode, [main, mode, 32]) for _, mode in controls]
    instructions[first_mode:first_mode] = [mode for mode in modes if mode not in instructions]
    after_capabilities = opcodes.count(Opcode.Capability)
    instructions[after_capabilities:after_capabilities] = [
        *(Instruction(Opcode.Capability, [capability]) for capability, _ in controls),
        Instruction(Opcode.Extension, string_words("SPV_KHR_float_controls")),
    ]
    return module.to_bytes()
