"""The package keeps the import order that docs/architecture.md lists."""

import ast
import re

from tests.support.outside import ROOT

PACKAGE = ROOT / "tosaport"


def listed_layers():
    return re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_page_lists_every_part():
    parts = {
        path.stem for path in PACKAGE.iterdir() if not path.name.startswith("__") and path.name != "py.typed"
    }
    assert sorted(listed_layers()) == sorted(parts)


def test_a_part_imports_only_from_those_listed_before_it():
    rank = {name: index for index, name in enumerate(listed_layers())}
    upward = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        if (own := rank.get(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))) is not None
        for name in imported_modules(path)
        if name.startswith("tosaport.") and rank.get(name.split(".")[1], 0) > own
    ]
    assert upward == []
