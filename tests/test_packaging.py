"""A built wheel must work from any folder, with nothing of the checkout in reach."""

import subprocess
import sys
import sysconfig
import zipfile

from tests.support.cli import ROOT
from tests.support.landscapes import write_landscape


def test_a_wheel_has_all_that_it_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5})
    script = f"""
import sys
sys.path += ["site", {sysconfig.get_path("purelib")!r}, {sysconfig.get_path("platlib")!r}]
import autotune
from autotune.core.space import load_space
assert "site/autotune" in autotune.__file__
assert load_space("openmpi").per_call
assert autotune.tune("run", replay={str(landscape)!r}).rules
"""
    subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, check=True)

    assert (tmp_path / "run" / "report.html").exists()
