"""What a device or compiler accepts: profiles, extensions and a level."""

from __future__ import annotations

import re
from typing import NamedTuple

from tosaport.errors import ModelError, unknown_name

PROFILES = ("INT", "FP")
EXTENSIONS = (
    "int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "variable", "controlflow", "doubleround",
    "inexactround", "dynamic",
)  # fmt: skip

EXTENDED_PROFILE = {
    **dict.fromkeys(("int16", "int4", "doubleround", "inexactround"), "INT"),
    **dict.fromkeys(("bf16", "fp8e4m3", "fp8e5m2", "fft"), "FP"),
}
"""The profile that an extension builds on. The others go with either."""


class Level(NamedTuple):
    """Upper limits on an op's arguments."""

    name: str
    rank: int
    kernel: int
    stride: int
    scale: int
    tensor_bytes: int
    nesting: int
    list_length: int


LEVEL_8K = Level("8K", 6, 8192, 8192, 256, (1 << 31) - 1, 6, 64)
LEVEL_NONE = Level("none", 32, (1 << 31) - 1, (1 << 31) - 1, 2048, (1 << 63) - 1, 256, 256)
_LEVELS = {level.name.lower(): level for level in (LEVEL_8K, LEVEL_NONE)}

_DEVICE_MACS = {
    "ethos-u55": (32, 64, 128, 256),
    "ethos-u65": (256, 512),
    "ethos-u85": (128, 256, 512, 1024, 2048),
}
DEVICES = tuple(_DEVICE_MACS)
_DEVICE_NAMES = {device: device for device in DEVICES} | {
    f"{device}-{count}": device for device, counts in _DEVICE_MACS.items() for count in counts
}
_ETHOS_EXTENSIONS = frozenset({"int16", "int4", "doubleround", "variable"})


class Target(NamedTuple):
    """The default has everything but `dynamic`. `device` names an NPU whose compiler has more limits."""

    profiles: frozenset[str] = frozenset(PROFILES)
    extensions: frozenset[str] = frozenset(EXTENSIONS) - {"dynamic"}
    device: str | None = None
    level: Level = LEVEL_8K

    @classmethod
    def parse(cls, text: str) -> Target:
        """Reads `TOSA-1.0+INT+int16`, with `+none` for no level, or a device such as `ethos-u55-128`."""
        base, *words = (word.strip() for word in text.lower().split("+"))
        if base in _DEVICE_NAMES:
            if words:
                raise ModelError(f'a device takes no profile or extension; found "{text}"')
            device = _DEVICE_NAMES[base]
            control_flow = {"controlflow"} if device == "ethos-u85" else set()
            return cls(frozenset({"INT"}), _ETHOS_EXTENSIONS | control_flow, device)
        if re.fullmatch(r"tosa-(?!1\.0(\.\d+)?$)\d[\w.]*", base):
            raise ModelError(f'the only TOSA version is 1.0; found target "{text}"')
        if not re.fullmatch(r"tosa-1\.0(\.\d+)?", base):
            raise unknown_name("target", text, ["TOSA-1.0+INT+FP", *_DEVICE_NAMES])
        return cls._of_words(words, text)

    @classmethod
    def _of_words(cls, words: list[str], text: str) -> Target:
        for word in words:
            if word.upper() not in PROFILES and word not in (*EXTENSIONS, *_LEVELS):
                raise unknown_name("profile, extension or level", word, [*PROFILES, *EXTENSIONS, *_LEVELS])
        profiles = frozenset(PROFILES) & {word.upper() for word in words}
        if not profiles:
            raise ModelError(f'target "{text}" names no profile; add +INT, +FP or both')
        for word in words:
            if word in EXTENDED_PROFILE and EXTENDED_PROFILE[word] not in profiles:
                raise ModelError(f'target "{text}" has +{word}, which needs +{EXTENDED_PROFILE[word]} too')
        levels = {_LEVELS[word] for word in words if word in _LEVELS} or {LEVEL_8K}
        if len(levels) > 1:
            raise ModelError(f'target "{text}" names more than one level')
        return cls(profiles, frozenset(EXTENSIONS) & set(words), level=levels.pop())

    @property
    def features(self) -> frozenset[str]:
        return self.profiles | self.extensions

    def __str__(self) -> str:
        if self.device:
            return self.device
        words = [word for word in (*PROFILES, *EXTENSIONS) if word in self.features]
        return "+".join(["TOSA-1.0", *words, *([] if self.level == LEVEL_8K else [self.level.name])])
