"""Sizes, shapes and numbers, as people type them in options and manifests. Each raises ValueError."""

from __future__ import annotations

import json
import re
from typing import Any


def parse_size(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def parse_shape(text: str) -> tuple[int, ...]:
    """Such as 1,3,224,224 or 1x3x224x224, with or without brackets."""
    sizes = text.strip().strip("[]()").strip(", ")
    return tuple(map(parse_size, re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}\s]\s*", sizes))) if sizes else ()


def parse_numbers(text: str) -> Any:
    """A number, `true` or `false`, or a list of them. Its brackets are optional, and may nest."""
    bracketed = text.replace("(", "[").replace(")", "]")
    spelled = re.sub(r"[^\s,\[\]]+", lambda word: json.dumps(_number(word[0])), bracketed)
    values = json.loads(re.sub(r",\s*]", "]", f"[{spelled}]"))
    if not values:
        raise ValueError(text)
    return values[0] if len(values) == 1 else values


def _number(word: str) -> float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    try:
        return int(word)
    except ValueError:
        return float(word)
