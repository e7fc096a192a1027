"""Writes docs/onnx-operators.md from the registry: python -m tests.frontends.onnx.operator_table"""

from onnx import defs

from tests.support.outside import ROOT
from tosaport.frontends.onnx.limits import NEWEST_OPSET, OLDEST_OPSET
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import CONSTANT_FORMS, operators
from tosaport.frontends.onnx.unsupported import why_unsupported

PAGE = ROOT / "docs/onnx-operators.md"

INTRODUCTION = f"""# ONNX operators

This page is generated from the code by `python -m tests.frontends.onnx.operator_table`.

Each operator converts from opset {OLDEST_OPSET}, or the one that introduced it, to opset {NEWEST_OPSET}.
A constant input may be an initializer, anything computed from constants and shapes, or an input that
`--const` freezes. [ONNX models](onnx.md) has the limits that all operators share.
"""


def label(domain, name):
    return f"{domain}.{name}" if domain else name


def constant_inputs(operator):
    """By ONNX's names, where it has a schema."""
    known = defs.has(operator.name, operator.domain)
    names = [entry.name for entry in defs.get_schema(operator.name, operator.domain).inputs] if known else []
    return [
        f"`{names[index] if index < len(names) else entry.name}`"
        for index, entry in enumerate(operator.inputs)
        if entry.form in CONSTANT_FORMS
    ]


def converted_rows():
    for key, versions in sorted(operators().items()):
        limits = dict.fromkeys(version.limits for version in reversed(versions) if version.limits)
        yield label(*key), ", ".join(constant_inputs(versions[-1])), "; ".join(limits)


def table(heading, *rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def page():
    others = {(schema.domain, schema.name): schema.since_version for schema in defs.get_all_schemas()}
    refusals = {
        label(domain, name): why_unsupported(Node("", name, (), (), domain=domain, opset=version))
        for (domain, name), version in sorted(others.items())
        if (domain, name) not in operators() and name != "Constant"
    }
    by_reason = {}
    for name, refusal in refusals.items():
        reason = refusal and refusal.found.replace(f" for {name.rpartition('.')[2]}", "")
        by_reason.setdefault(reason, []).append(name)
    return "\n".join(
        [
            INTRODUCTION,
            "## Converted directly\n",
            table(["Operator", "Inputs that must be constant", "Limits"], *converted_rows()),
            "## Converted through ONNX's own function bodies\n",
            ", ".join(by_reason.pop(None)) + ".\n",
            "## Refused\n",
            table(["Operators", "Why"], *((", ".join(names), why) for why, names in by_reason.items())),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
