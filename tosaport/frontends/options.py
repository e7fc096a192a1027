"""What a user may say about a model when loading it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tosaport.ir import Array, Shape
from tosaport.tosa.target import Target


@dataclass(frozen=True)
class LoadOptions:
    """`constants` are as the user gave them: a frontend casts each to its input's type and shape."""

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None
    target: Target = field(default_factory=Target)
    match: Literal["litert", "tflite-micro"] = "litert"
    quantized_io: bool = False
    layout: Literal["source", "nhwc"] = "source"
