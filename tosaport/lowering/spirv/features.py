"""What a device has, beyond what Vulkan 1.1 promises. Everything goes by Vulkan's name for it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from tosaport.errors import ModelError, unknown_name

INTEGER_DOT_PRODUCT = "shaderIntegerDotProduct"
PRESERVE_NAN = "shaderSignedZeroInfNanPreserveFloat32"
ROUND_TO_NEAREST = "shaderRoundingModeRTEFloat32"
MAX_BINDINGS = "maxPerStageDescriptorStorageBuffers"
MAX_BINDING_BYTES = "maxStorageBufferRange"
SUBGROUP_SIZE = "subgroupSize"

FLOAT_MODES = (PRESERVE_NAN, ROUND_TO_NEAREST)
"""Without these a driver may compute anything from an infinity or a NaN, and round either way."""

_FLAGS = (INTEGER_DOT_PRODUCT, *FLOAT_MODES)

# The field, the least that a device may have, and the most that kernels make use of.
_NUMBERS = {
    MAX_BINDINGS: ("max_bindings", 4, 64),
    MAX_BINDING_BYTES: ("max_binding_bytes", 1 << 27, 1 << 30),
    SUBGROUP_SIZE: ("subgroup_size", 1, 128),
}

# Users list what their device has, so these are known, though no kernel has a use for them.
_UNUSED = (
    "shaderInt8", "shaderInt16", "shaderInt64", "shaderFloat16", "shaderFloat64",
    "storageBuffer8BitAccess", "storageBuffer16BitAccess", "none",
)  # fmt: skip

FEATURE_NAMES = (*_FLAGS, *_NUMBERS, *_UNUSED)


class Features(NamedTuple):
    """The default limits hold on every device. `subgroup_size` only guides the schedule."""

    flags: frozenset[str] = frozenset(FLOAT_MODES)
    max_bindings: int = 4
    max_binding_bytes: int = 1 << 27
    subgroup_size: int = 16

    @classmethod
    def parse(cls, given: Iterable[str]) -> Features:
        """From `NAME` or `NAME=false` for a feature, and `NAME=NUMBER` for a limit. Commas may join them."""
        fields: dict[str, Any] = {"flags": cls().flags}
        for item in (given if isinstance(given, str) else ",".join(given)).replace(",", " ").split():
            name, _, setting = item.partition("=")
            if name in _NUMBERS:
                field, least, most = _NUMBERS[name]
                fields[field] = min(_number(name, setting, least), most)
            elif name not in FEATURE_NAMES:
                raise unknown_name("Vulkan feature", item, FEATURE_NAMES)
            elif setting not in ("", "true", "false"):
                raise ModelError(f'{name} is true or false; found "{setting}"')
            elif setting == "false":
                fields["flags"] -= {name}
            elif name in _FLAGS:
                fields["flags"] |= {name}
        return cls(**fields)


def _number(name: str, text: str, least: int) -> int:
    if not (text.isdecimal() and len(text) <= 20 and int(text) >= least):
        raise ModelError(f'{name} takes a number of at least {least}, as in {name}={least}; found "{text}"')
    return int(text)
