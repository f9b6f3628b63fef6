"""Imports point one way, and `import tinygraph` stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports_of(folder, pattern="**/*.py"):
    """The parts of tinygraph that the files import from."""
    files = [
        file for file in (ROOT / folder).glob(pattern) if file != ROOT / "tinygraph/__init__.py"
    ]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {name.split(".")[1] for name in names if name and name.startswith("tinygraph.")}


@pytest.mark.parametrize(
    ("folder", "pattern", "above"),
    [
        *[
            ("tinygraph", f"{name}.py", {"ops"})
            for name in ("tensor", "op", "backward", "transforms")
        ],
        ("tinygraph", "*.py", {"compiler", "diagram", "models"}),
        ("tinygraph/ops", "*.py", {"compiler", "diagram", "models"}),
        ("tinygraph/compiler", "**/*.py", {"diagram", "models"}),
        ("tinygraph/diagram", "*.py", {"compiler", "models"}),
    ],
)
def test_nothing_imports_from_above(folder, pattern, above):
    assert not imports_of(folder, pattern) & above


def test_models_use_public_names_only():
    assert imports_of("models") <= {"models", "losses", "optim"}


def test_importing_tinygraph_loads_no_heavy_library():
    code = "import sys, tinygraph; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "numba", "llvmlite", "sklearn", "graphviz", "pandas"} & set(loaded)
