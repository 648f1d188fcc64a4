"""Generic code asks a library for traits, and names are not shared between concepts."""

import ast
import re
from collections import Counter

import pytest

from autotune.core.library import LIBRARIES
from tests.support.cli import ROOT

PACKAGE = ROOT / "autotune"
SOURCES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def library_tests(tree, names=tuple(LIBRARIES)):
    """The lines on which a library's name is compared with something, or looked up."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            operands = [node.left, *node.comparators]
        elif isinstance(node, ast.MatchValue | ast.Subscript):
            operands = [node.slice if isinstance(node, ast.Subscript) else node.value]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("startswith", "traits_of", "part_of", "target_for")
        ):
            operands = node.args
        else:
            continue
        words = (part for operand in operands for part in ast.walk(operand))
        if any(isinstance(word, ast.Constant) and word.value in names for word in words):
            yield node.lineno


@pytest.mark.parametrize(
    "code",
    ['a == "nccl"', 'a not in ("x", "mpich")', 'a["openmpi"]', 'a.startswith("nccl")'],
)
def test_a_comparison_is_found(code):
    assert list(library_tests(ast.parse(code))) == [1]


def test_no_generic_code_compares_a_library_name():
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path, tree in SOURCES.items()
        if not path.is_relative_to(PACKAGE / "libraries")
        # A reader of one library's own output, such as `nccl_table`, may ask for its words.
        for line in library_tests(tree, [name for name in LIBRARIES if name not in path.stem])
    ]
    assert found == []


def test_these_libraries_are_only_a_registry_line_to_generic_code():
    """Comments and docstrings may give them as examples."""
    theirs = re.compile(r"(?<![a-z])(ucc|intel|impi|i_mpi|cray|mvapich|mvp)", re.IGNORECASE)
    found = {
        (str(path.relative_to(PACKAGE)), text)
        for path, tree in SOURCES.items()
        if not path.is_relative_to(PACKAGE / "libraries")
        for text in words_of(tree)
        if theirs.search(text)
    }
    # These serve other backends: torch's traces name UCC, and any library may call it.
    found -= {("workloads/kineto/events.py", "ucc:"), ("launchers/base.py", "UCC_")}
    found -= {("importers/imb.py", "Intel MPI Benchmarks output")}  # They time any MPI.
    assert found == {("core/library.py", "ucc"), ("core/library.py", "autotune.libraries.ucc")}


def words_of(tree):
    """The names and texts of a module's code."""
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if id(node) not in docstrings:
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))


def test_no_two_public_classes_have_one_name():
    names = Counter(
        node.name
        for tree in SOURCES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
