"""Imports run one way."""

import ast
from pathlib import Path

import modcall

PACKAGE = Path(modcall.__file__).parent
ORDER = [
    *("errors", "files", "progress", "workers", "kernels", "simd", "columns"),
    *("chemistry", "tables", "predict", "reads", "model", "formats", "engines", "pipeline"),
    "reports",
    *("alignment", "simulation", "learning", "calling", "evaluation", "selection", "plotting"),
    *("comparing", "scanning", "cli", "__init__", "__main__"),
]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{origin}{alias.name}".split(".") for alias in node.names)


def imported_parts(path):
    return [name[1] for name in imported_names(path) if name[0] == "modcall" and name[1:]]


def test_a_part_imports_only_parts_before_it():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if ORDER.index(part) > ORDER.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert not upward


def test_the_hmm_is_private_to_the_engine():
    roots = [PACKAGE, PACKAGE.parent / "workflow", PACKAGE.parent / "benchmarks"]
    private = {path.stem for path in (PACKAGE / "engines/native").glob("*.py")}
    prying = [
        f"{path} imports {name}"
        for root in roots
        for path in root.rglob("*.py")
        if PACKAGE / "engines/native" not in path.parents
        for name in imported_names(path)
        if name[:3] == ["modcall", "engines", "native"] and private.intersection(name[3:4])
    ]
    assert not prying
