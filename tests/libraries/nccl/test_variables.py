import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.profile.exporters.base import ExportRequest
from autotune.profile.model import Profile
from tests.support.deploying import TREE, after, each_rivalry, exported, nccl_document

RING = {"algorithm": "ring", "protocol": "simple"}
KNOB = {"NCCL_BUFFSIZE": "8388608"}


def test_uniform_choices_name_their_collective_as_nccl_does(tmp_path):
    content = nccl_document(uniform={"allreduce": TREE, "reduce_scatter": RING})
    assert after(exported(tmp_path, content, "env").text())[0] == KNOB | {
        "NCCL_ALGO": "allreduce:tree;reducescatter:ring",
        "NCCL_PROTO": "allreduce:ll;reducescatter:simple",
    }


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"uniform": {}}, "the rules for allreduce, reduce_scatter are left out"),
        ({"uniform": {"allreduce": TREE | {"protocol": "ll128"}}}, "LL128"),
        ({"uniform": {"allreduce": TREE | {"protocol": "^ll"}}}, "no such protocol"),
        ({"uniform": {"allreduce": TREE | {"channels": 4}}}, "only an algorithm and a protocol"),
        ({"uniform": {"allreduce": RING | {"algorithm": "nvls"}}}, "lacks this algorithm"),
        ({"uniform": {"allgather": RING | {"algorithm": "pat"}}}, "lacks this algorithm"),
        ({"uniform": {"broadcast": TREE}}, "lacks this algorithm"),
        ({"uniform": {"alltoall": RING}}, "no choice"),
        ({"uniform": {"allreduce": {"protocol": "ll"}}}, "needs both"),
        ({"fingerprint": {"library": "nccl-2.23.4"}}, "needs NCCL 2.24"),
        ({"fingerprint": {}}, "needs NCCL 2.24"),
        ({"fingerprint": {"library": "nccl-2.28.9", "fabric": "efa"}}, "EFA"),
    ],
)
def test_what_is_left_out_and_why(tmp_path, changes, reason):
    export = exported(tmp_path, nccl_document(**changes), "env")
    assert after(export.text()) == (KNOB, "")
    assert reason in " ".join(export.warnings)


@pytest.mark.parametrize("changes", [{}, {"env": KNOB | {"NCCL_ALGO": "allreduce:tree"}}])
@pytest.mark.parametrize("name", ["NCCL_PROTO", "NCCL_ALGO"])
def test_either_of_the_users_own_keeps_both_of_ours_out(tmp_path, name, changes):
    script = exported(tmp_path, nccl_document(**changes), "env").text()
    (tmp_path / ".nccl.conf").write_text(f"{name}=mine\n")
    for site in ({name: "mine"}, {"HOME": str(tmp_path)}):
        changed, said = after(script, env=site)
        assert changed == KNOB and "already set" in said


@each_rivalry
def test_a_knob_is_not_mixed_with_the_users_own_of_its_family(tmp_path, name, value, users):
    script = exported(tmp_path, nccl_document(env={name: value}, uniform={}), "env").text()
    (tmp_path / "site.conf").write_text("{}={}\n".format(*next(iter(users.items()))))

    assert after(script) == ({name: value}, "")
    for site in (users, {"NCCL_CONF_FILE": str(tmp_path / "site.conf")}):
        changed, said = after(script, env=site)
        assert not changed and "already set" in said


@pytest.mark.parametrize("format_name", ["nccl-conf", "kubernetes"])
@pytest.mark.parametrize("env", [{"NCCL_MIN_CTAS": "16"}, {"NCCL_PROTO": "Simple"}, KNOB])
def test_a_format_that_cannot_give_way_says_so(tmp_path, format_name, env):
    warnings = exported(tmp_path, nccl_document(env=env, uniform={}), format_name).warnings
    named = [warning.split()[3] for warning in warnings if "the mix can" in warning]
    assert named == list(env.keys() - KNOB.keys())


PROFILE = Profile(backend="nccl", fingerprint={"library": "nccl-2.31.2"})


@pytest.mark.parametrize(
    ("env", "kept"),
    [
        ({"NCCL_PROTO": "Simple"}, ["NCCL_PROTO"]),
        ({"NCCL_PROTO": "^LL128"}, ["NCCL_PROTO"]),
        ({"NCCL_PROTO": "simple;allreduce:LL128"}, []),
        ({"NCCL_ALGO": "ring;allreduce:tree"}, []),
        ({"NCCL_ALGO": "allreduce:nvls"}, []),
        ({"NCCL_ALGO": "allreduce:nvls,tree"}, ["NCCL_ALGO"]),
        ({"NCCL_ALGO": "allreduce:tree", "NCCL_PROTO": "Simple"}, ["NCCL_PROTO"]),
        (
            {"NCCL_ALGO": "allreduce:tree", "NCCL_PROTO": "AllReduce:ll"},
            ["NCCL_ALGO", "NCCL_PROTO"],
        ),
    ],
)
def test_values_written_by_hand(env, kept):
    request = ExportRequest(profile=replace(PROFILE, env=env))
    assert list(request.knobs) == kept and len(request.warnings()) == len(env) - len(kept)


ENTRIES = st.tuples(
    st.sampled_from(["", "allreduce:", "AllGather:"]),
    st.sampled_from(["", "^"]),
    st.lists(st.sampled_from(["LL", "ll128", "LL128", "Simple"]), min_size=1).map(",".join),
).map("".join)


@given(st.lists(ENTRIES, min_size=1, max_size=3))
def test_a_protocol_list_is_kept_just_when_it_leaves_ll128_off(entries):
    enables = any(("^" in e) != bool(re.search("(?i)ll128", e)) for e in entries)
    kept = ExportRequest(profile=replace(PROFILE, env={"NCCL_PROTO": ";".join(entries)})).knobs
    assert bool(kept) != enables


def test_a_conf_file_holds_only_what_nccl_reads_whole(tmp_path):
    content = nccl_document(env={"TORCH_X": "1", "NCCL_LONG": "x" * 1024}, uniform={})
    export = exported(tmp_path, content, "nccl-conf")
    assert "=" not in export.text()
    assert [w.split()[0] for w in export.warnings[-2:]] == ["TORCH_X", "NCCL_LONG"]
