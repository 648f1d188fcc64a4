"""The user's settings win in the same way under `run` and sh. A module asks `run`'s code."""

import os

import pytest

from autotune.libraries.nccl.rules import HASH_VARIABLE, NEXT_VARIABLE, TUNER_VARIABLE
from autotune.libraries.nccl.rules import RULES_VARIABLE as NCCL_RULES
from autotune.libraries.openmpi.rules import PASSED_ON, RULES_PATH, USE_RULES
from autotune.profile.exporters.folder import write_folder
from tests.profile.samples import EVIDENCE, rule
from tests.support.cli import BIN
from tests.support.deploying import AWKWARD, after, exported, sample
from tests.support.mpich import mocked_library

FORCED = "OMPI_MCA_coll_tuned_allreduce_algorithm"
TREE_FILE = "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"
RULES = {
    "ucc": {"UCC_TL_UCP_TUNE"},
    "mpi": set(),
    "nccl": {TUNER_VARIABLE, NCCL_RULES, HASH_VARIABLE},
    "openmpi": {USE_RULES, RULES_PATH},
    "mpich": {TREE_FILE, "MPIR_CVAR_CH4_COLL_SELECTION_TUNING_JSON_FILE"},
}
LIMITS = {"NCCL_MIN_CTAS": "4", "NCCL_MAX_CTAS": "8"}
BUFFER = {"NCCL_BUFFSIZE": "4194304"}
# A library, a profile's knobs and the user's variables; then the knobs that are set, and whether
# the rules are.
CASES = [
    ("openmpi", {"A": AWKWARD, "B": ""}, {}, {"A", "B"}, True),
    ("openmpi", {"A": "1", "B": "2"}, {"A": "mine"}, {"B"}, True),
    ("openmpi", {"A": "1"}, {"A": ""}, set(), True),
    ("openmpi", {"A": AWKWARD}, {"A": AWKWARD}, set(), True),
    ("openmpi", {"A": "1"}, {"AUTOTUNE_DISABLE": "yes"}, set(), False),
    ("openmpi", {"A": "1"}, {"AUTOTUNE_DISABLE": "No"}, {"A"}, True),
    ("openmpi", {"A": "1"}, {FORCED: "4"}, {"A"}, False),
    ("openmpi", {}, {FORCED: "ignore", RULES_PATH: ""}, set(), True),
    ("openmpi", {}, {FORCED.replace("allreduce", "bcast"): "4"}, set(), True),
    ("openmpi", {FORCED: "4"}, {}, {FORCED}, True),
    ("openmpi", {}, {USE_RULES: "0"}, set(), False),
    ("openmpi", {}, {RULES_PATH: "mine"}, set(), False),
    ("mpich", {}, {"MPICH_ALLREDUCE_INTRA_ALGORITHM": "auto"}, set(), True),
    ("mpich", {}, {"MPICH_ALLREDUCE_INTRA_ALGORITHM": "tree"}, set(), False),
    ("mpich", {}, {TREE_FILE: "mine"}, set(), False),
    ("mpich", {"MPIR_CVAR_A": "1"}, {"MVP_A": "2", "MPICH_ENABLE_HCOLL": "1"}, set(), False),
    ("ucc", {}, {"OMPI_UCC_TUNE": "bcast:@dbt"}, set(), False),
    ("ucc", {}, {"UCC_TL_UCP_TUNE": ""}, set(), True),
    ("mpi", {"I_MPI_ADJUST_BCAST": "1", "A": "1"}, {"I_MPI_TUNING_BIN": "own"}, {"A"}, True),
    ("nccl", LIMITS, {"NCCL_MAX_NCHANNELS": ""}, set(LIMITS), True),
    ("nccl", LIMITS, {"NCCL_MAX_NCHANNELS": "2"}, set(), True),
    ("nccl", LIMITS, {"NCCL_MAX_CTAS": "8"}, {"NCCL_MIN_CTAS"}, True),
    ("nccl", LIMITS, {"NCCL_MAX_CTAS": "2"}, set(), True),
    ("nccl", BUFFER, {"NCCL_NVLS_CHUNKSIZE": "524288"}, set(BUFFER), True),
    ("nccl", BUFFER, {"NCCL_NVLS_CHUNKSIZE": "1048576"}, set(), True),
    ("nccl", {"NCCL_A": "1"}, {"NCCL_A": "2", TUNER_VARIABLE: "/opt/site tuner.so"}, set(), True),
]
WAYS = {
    "run": ("sh", 'exec "$2" run "$1/profile.json" -- env -0'),
    "bundle": ("dash", '. "$1/bundle/env.sh"'),
    "bundle in bash": ("bash", '. "$1/bundle/env.sh"'),
    "env": ("dash", 'eval "$(cat "$1/env/profile.env")"'),
}


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """By way of deploying: the variables that change, and whether a conflict is reported."""
    base = {"AUTOTUNE_LIBMPI": str(mocked_library(tmp_path)), "LC_ALL": "C.UTF-8"}
    monkeypatch.setenv("AUTOTUNE_LIBMPI", base["AUTOTUNE_LIBMPI"])

    def ask(content, site):
        for name in ("bundle", "env"):
            write_folder(exported(tmp_path, content, name).files, tmp_path / name)
        found, words = {}, (tmp_path, BIN / "autotune")
        for way, (shell, script) in WAYS.items():
            env, said = after(script, *words, shell=shell, env=base | site)
            # Each way has a folder of its own for the rules. `run`
            # forwards variables by options.
            changed = {
                name: os.path.basename(value) if value.startswith(str(tmp_path)) else value
                for name, value in env.items()
                if name != PASSED_ON
            }
            found[way] = changed, "already set" in said or "takes effect only" in said
        return found

    return ask


@pytest.mark.parametrize(("library", "knobs", "users", "applied", "has_rules"), CASES)
def test_every_way_gives_the_same_answer(
    answers, tmp_path, library, knobs, users, applied, has_rules
):
    places = [users]
    if library == "nccl":
        (tmp_path / ".nccl.conf").write_text("".join(f"{k}={v}\n" for k, v in users.items()))
        places += [{"HOME": str(tmp_path)}, {"NCCL_CONF_FILE": str(tmp_path / ".nccl.conf")}]
    for site in places:
        found = answers(sample(library, env=knobs, uniform={}), site)
        changed, is_reported = found["run"]
        # A value that a file gives already is exported all the same.
        expected = applied | {name for name in knobs if users.get(name) == knobs[name]} - {*site}
        assert {name: changed[name] for name in expected} == {n: knobs[n] for n in expected}
        assert changed.get(NEXT_VARIABLE) == users.get(TUNER_VARIABLE)
        assert changed.keys() - {NEXT_VARIABLE} == expected | (
            RULES[library] if has_rules else set()
        )
        if library == "nccl":  # Its `env` format has no plugin.
            assert found.pop("env") == ({name: knobs[name] for name in expected}, is_reported)
        assert found == dict.fromkeys(found, found["run"])


def test_every_way_reads_open_mpis_files_and_ucxs(answers, tmp_path):
    knobs = {f"OMPI_MCA_{name}": "1" for name in "abc"} | {f"UCX_{name}": "1" for name in "ABC"}
    knobs["UCX_MAX_RNDV_RAILS"] = "4"
    files = {
        ".openmpi/mca-params.conf": "a = 1\r\n a\t=  2 \r\n# c = 2\nb=1 \r\n",
        "etc/openmpi-mca-params.conf": "b = 2\ncoll_tuned_use_dynamic_rules = true",
        "ucx.conf": "UCX_A=2\n[Arm]\nCPU model=Grace\nUCX_B=2\n[all]\nUCX_MAX_RNDV_LANES=1\n",
        "bin/ompi_info": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    site = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.defpath}"}
    found = answers(sample("openmpi", env=knobs), site)
    applied = {"OMPI_MCA_b", "OMPI_MCA_c", "UCX_B", "UCX_C", *RULES["openmpi"]}
    assert found["run"][0].keys() == applied
    assert found == dict.fromkeys(found, found["run"])


@pytest.mark.parametrize(
    ("file", "is_woken"),
    [("openmpi-mca-params.conf", False), ("openmpi-mca-params-override.conf", True)],
)
def test_no_way_wakes_a_files_dormant_algorithm_in_silence(answers, tmp_path, file, is_woken):
    (tmp_path / file).write_text("coll_tuned_barrier_algorithm = 2\n")
    found = answers(sample("openmpi", env={}), {"OPAL_SYSCONFDIR": str(tmp_path)})
    changed, is_reported = found["run"]
    assert changed.get("OMPI_MCA_coll_tuned_barrier_algorithm") == (None if is_woken else "0")
    assert is_reported == is_woken and RULES["openmpi"] <= changed.keys()
    assert found == dict.fromkeys(found, found["run"])


def test_only_run_can_keep_the_other_collectives_rules(answers):
    broadcast = rule(collective="broadcast", config={"algorithm": "binomial"}, evidence=EVIDENCE)
    content = sample("openmpi", env={})
    content["rules"].append(broadcast)
    found = answers(content, {FORCED: "4"})
    assert found.pop("run")[0].keys() == RULES["openmpi"]
    assert found == dict.fromkeys(found, ({}, True))
