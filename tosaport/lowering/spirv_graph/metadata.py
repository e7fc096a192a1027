"""The interface and the origins, carried in a module's OpStrings, which no driver reads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tosaport.errors import ModelError
from tosaport.ir import Interface, SourceNode
from tosaport.ir.annotations import reading_metadata

FORMAT_VERSION = 1
_PREFIX = "tosaport:"
_CHARACTERS_PER_STRING = 60_000  # SPIR-V promises room for 65,535


@dataclass
class Metadata:
    """`nodes` and `annotations` are by result id."""

    interface: Interface | None = None
    nodes: dict[int, SourceNode] = field(default_factory=dict)
    annotations: dict[int, dict[str, Any]] = field(default_factory=dict)

    def to_strings(self) -> Iterator[str]:
        content = {
            "version": FORMAT_VERSION,
            "interface": self.interface and self.interface.to_json(),
            "nodes": {id: [node.name, node.op_type] for id, node in self.nodes.items()},
            "values": self.annotations,
        }
        text = json.dumps(content, separators=(",", ":"))
        for part, start in enumerate(range(0, len(text), _CHARACTERS_PER_STRING)):
            yield f"{_PREFIX}{part}:{text[start : start + _CHARACTERS_PER_STRING]}"

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> Metadata:
        """Empty for a module that another tool wrote."""
        text = "".join(string.split(":", 2)[-1] for string in strings if string.startswith(_PREFIX))
        if not text:
            return cls()
        with reading_metadata("the graph's record of its interface and origins"):
            content = json.loads(text)
            if content["version"] != FORMAT_VERSION:
                found = f"format version {content['version']}, not {FORMAT_VERSION}"
                raise ModelError(f"the graph has {found}; upgrade tosaport to read it")
            return cls(
                Interface.from_json(content["interface"]),
                {int(id): SourceNode.of(name, kind) for id, (name, kind) in content["nodes"].items()},
                {int(id): dict(annotation) for id, annotation in content["values"].items()},
            )
