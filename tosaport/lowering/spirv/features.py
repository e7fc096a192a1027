"""What a device has, beyond what Vulkan 1.1 promises."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tosaport.errors import ModelError, unknown_name

INTEGER_DOT_PRODUCT = "shaderIntegerDotProduct"
PRESERVE_NAN = "shaderSignedZeroInfNanPreserveFloat32"
MAX_BINDINGS = "maxPerStageDescriptorStorageBuffers"
MAX_BINDING_BYTES = "maxStorageBufferRange"

_LEAST_LIMITS = {MAX_BINDINGS: 4, MAX_BINDING_BYTES: 1 << 27}

# Users list what their device has, so these are known, though no kernel has a use for them.
_UNUSED = (
    "shaderInt8", "shaderInt16", "shaderInt64", "shaderFloat16", "shaderFloat64",
    "storageBuffer8BitAccess", "storageBuffer16BitAccess", "none",
)  # fmt: skip


@dataclass(frozen=True)
class Features:
    integer_dot_product: bool = False
    preserve_nan: bool = False
    max_bindings: int = _LEAST_LIMITS[MAX_BINDINGS]
    max_binding_bytes: int = _LEAST_LIMITS[MAX_BINDING_BYTES]

    @classmethod
    def parse(cls, given: Iterable[str]) -> Features:
        """From Vulkan's names for features, and `NAME=NUMBER` for limits. Commas may join them."""
        text = given if isinstance(given, str) else ",".join(given)
        names = text.replace(",", " ").split()
        limits = dict(_LEAST_LIMITS)
        for item in names:
            name, _, number = item.partition("=")
            if name in limits:
                limits[name] = _limit(name, number)
            elif item not in (INTEGER_DOT_PRODUCT, PRESERVE_NAN, *_UNUSED):
                raise unknown_name(
                    "Vulkan feature", item, (INTEGER_DOT_PRODUCT, PRESERVE_NAN, *limits, *_UNUSED)
                )
        # Kernels compute addresses in signed 32-bit integers.
        binding_bytes = min(limits[MAX_BINDING_BYTES], 1 << 30)
        return cls(INTEGER_DOT_PRODUCT in names, PRESERVE_NAN in names, limits[MAX_BINDINGS], binding_bytes)


def _limit(name: str, number: str) -> int:
    least = _LEAST_LIMITS[name]
    if not (number.isdecimal() and len(number) <= 20 and int(number) >= least):
        raise ModelError(f'{name} takes a number of at least {least}, as in {name}={least}; found "{number}"')
    return int(number)
