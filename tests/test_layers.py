"""Each part imports only from those before it, as docs/architecture.md lists them."""

import ast
import re
from pathlib import Path

from support import TESTS

import steadygrad

PACKAGE = Path(steadygrad.__file__).parent


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("steadygrad."):
            yield node.module.split(".")[1]


def test_imports_point_one_way():
    page = (TESTS.parent / "docs" / "architecture.md").read_text()
    cells = re.findall(r"^\| (`[\w./`, ]+(?:/|\.py)`) \|", page, re.MULTILINE)
    order = re.findall(r"`(\w+)", " ".join(cells))
    backward = [
        f"{file.relative_to(PACKAGE)} imports {part}"
        for file in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py"))
        for part in imported_parts(file)
        if order.index(part) > order.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert len(order) > 10 and backward == []
