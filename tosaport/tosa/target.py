"""What a device or compiler accepts: profiles, extensions and a level."""

from __future__ import annotations

from dataclasses import dataclass

PROFILES = ("INT", "FP")
EXTENSIONS = (
    "int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "variable", "controlflow", "doubleround",
    "inexactround", "dynamic",
)  # fmt: skip


@dataclass(frozen=True)
class Target:
    """The default has everything but `dynamic`. `device` names an NPU whose compiler has more limits."""

    profiles: frozenset[str] = frozenset(PROFILES)
    extensions: frozenset[str] = frozenset(EXTENSIONS) - {"dynamic"}
    device: str | None = None
