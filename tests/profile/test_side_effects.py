"""A profile's side effects, as `run`, `export` and `merge` treat them."""

import pytest

from autotune.profile.document import load_profile
from autotune.profile.merging import merge
from tests.profile.samples import SIDE_EFFECTS, document, write
from tests.support.cli import autotune, invoke

ENV = {"UCX_MAX_RNDV_RAILS": "4"}
COST = "up to 2.00 times as long, for gather of 4 KiB"


def profile(path, found):
    return write(path, document(env=ENV, side_effects=found))


@pytest.mark.parametrize(
    ("found", "site", "said"),
    [
        (SIDE_EFFECTS, {}, COST),
        ({"screened": 0, "unscreened": 9}, {}, "no time to screen 9 cells"),
        ({"screened": 9, "unscreened": 2}, {}, "no time to screen 2 more"),
        ({"screened": 9, "unscreened": 0}, {}, None),
        (SIDE_EFFECTS, {"UCX_MAX_RNDV_RAILS": "2"}, None),
    ],
)
def test_run_warns_of_knobs_that_it_applies(tmp_path, found, site, said):
    result = autotune("run", profile(tmp_path, found), "--", "echo", "hello", env=site)

    assert (result.returncode, result.stdout) == (0, "hello\n")
    assert said in result.stderr if said else "whole job" not in result.stderr


def test_export_warns_too(tmp_path):
    assert COST in invoke("export", profile(tmp_path, SIDE_EFFECTS), "--format", "env").stderr


def test_merging_loses_no_warning(tmp_path):
    each = {"a": {"screened": 0, "unscreened": 9}, "b": SIDE_EFFECTS, "c": None}
    merged = merge([load_profile(profile(tmp_path / name, each[name])) for name in each])

    assert COST in str(merged.side_effects)
    assert merged.side_effects.unscreened == 9
