import ast
import sys
import zipfile

import pytest

from autotune.backends.remote import WORKER_FILE, MismatchError, check_hello, write_worker
from autotune.core.cell import Scale
from autotune.core.library import LIBRARIES, traits_of


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_zip_parses_as_python_3_9_and_holds_all_of_ours_that_it_imports(tmp_path, library):
    write_worker(tmp_path, library)
    with zipfile.ZipFile(tmp_path / WORKER_FILE) as archive:
        trees = {n: ast.parse(archive.read(n), feature_version=(3, 9)) for n in archive.namelist()}
    zipped = {n.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for n in trees}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    outside = {name.partition(".")[0] for name in imported - zipped} - sys.stdlib_module_names

    assert f"{LIBRARIES[library]}.worker" in zipped
    # The shared `worker/mpi.py` is zipped for every library, and imported only by MPI's halves.
    assert outside == {"numpy", "mpi4py", *(["torch"] if traits_of(library).uses_torch else [])}


@pytest.mark.parametrize(
    ("library", "checked", "words"),
    [
        ("x-2", {}, "b loaded x-2, but a loaded x-1"),
        ("x-1", {"TOKEN": None}, "TOKEN is missing on b"),
        ("x-1", {"TOKEN": "other"}, "TOKEN is different on b"),
        ("x-1", {"/rules": None}, "b cannot read /rules"),
    ],
)
def test_a_host_that_differs_is_named(library, checked, words):
    variables, digests = {"TOKEN": "hunter2"}, {"/rules": "00"}
    good = {"hosts": ["a"], "library": "x-1", "checked": variables | digests}
    bad = {"hosts": ["b"], "library": library, "checked": good["checked"] | checked}
    hello = {"event": "hello", "hosts": ["a", "b"], "reports": [good, bad]}

    with pytest.raises(MismatchError, match=words) as raised:
        check_hello(hello, Scale(nodes=2, ranks=2), None, variables, digests)
    assert "hunter2" not in str(raised.value)
