import os
import re
import subprocess
import sys

import pytest

from autotune.libraries.nccl.rules import plugin_path
from hatch_build import compile_plugin
from tests.support.cli import ROOT


def test_the_plugin_loads_on_old_systems_and_exports_only_its_interface():
    symbols = subprocess.check_output(["nm", "--dynamic", plugin_path()], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 17
    assert set(re.findall(r" [TDBR] ([a-z]\w+)", symbols)) == {
        "autotune_switch",
        "autotune_switch_chunk",
        "autotune_last_call",
        "autotune_last_costs",
        *("autotune_end_step", "autotune_follow", "autotune_release"),
        "ncclProfiler_v4",
        "ncclProfiler_v5",
        *(f"ncclTunerPlugin_v{abi}" for abi in (3, 4, 5, 6)),
    }


@pytest.mark.heavy
def test_under_the_address_and_undefined_behaviour_sanitizers(tmp_path):
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(runtime):
        pytest.skip("the compiler has no libasan")
    plugin = tmp_path / "sanitized.so"
    compile_plugin(
        plugin, ["-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    )
    env = {
        "AUTOTUNE_TEST_PLUGIN": str(plugin),
        "LD_PRELOAD": runtime,
        # Python never frees everything. Its own allocator would hide the table's bounds.
        "ASAN_OPTIONS": f"detect_leaks=0:malloc_context_size=0:log_path={tmp_path}/report",
        "UBSAN_OPTIONS": f"log_path={tmp_path}/report",
        "PYTHONMALLOC": "malloc",
    }
    names = ("decisions", "averages", "chunks", "rules_file", "site_tuner", "audit", "schedule")
    files = [f"tests/libraries/nccl/plugin/test_{name}.py" for name in names]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", f"--basetemp={tmp_path}/inner", *files],
        cwd=ROOT,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert [path.read_text() for path in tmp_path.glob("report*")] == []
    assert result.returncode == 0, result.stdout
