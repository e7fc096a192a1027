"""What the import of one model learns about its quantization."""

from __future__ import annotations

from dataclasses import dataclass, field

from tosaport.frontends.onnx.elements import Tensor
from tosaport.ir import Value


@dataclass
class QuantizedRecord:
    is_quantized: bool = False
    roundings: dict[Value, list[Tensor]] = field(default_factory=dict)
    """The integer tensors that each float value was rounded to."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a node, by name, stays in float."""
