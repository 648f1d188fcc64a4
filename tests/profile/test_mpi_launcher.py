"""A profile is never applied to another MPI's launcher in silence."""

import pytest

from autotune.profile.deployment import deploy
from autotune.profile.launch.mpi_launcher import launcher_warnings
from autotune.profile.model import Profile

# What each installation has beside its launcher, as in the real ones.
FILES = {
    "openmpi": ("mpiexec", "ompi_info"),
    "mpich": ("mpiexec", "hydra_pmi_proxy", "mpichversion"),
    "intel": ("mpiexec", "hydra_pmi_proxy", "impi_info"),
    "pals": ("mpiexec",),
    "unknown": ("mpiexec",),
}
TITLES = {"openmpi": "Open MPI", "mpich": "MPICH", "intel": "Intel MPI", "pals": "Cray MPICH"}
# A backend, the library that it was tuned on, and the installation that fits.
PROFILES = [
    ("openmpi", "openmpi-5.0.11", "openmpi"),
    ("openmpi", None, "openmpi"),
    ("ucc", "ucc-1.8.0", "openmpi"),
    ("mpich", "mvapich-4.1", "mpich"),
    ("mpi", "intelmpi-2021.19.2", "intel"),
    ("mpi", "craympich-8.1.17", "pals"),
    ("mpi", "mvapich2-2.3.7", "mpich"),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    for folder, names in FILES.items():
        (root / folder).mkdir()
        for name in names:
            (root / folder / name).touch(0o755)
    return root


def warnings(backend, library, command, *path):
    profile = Profile(backend=backend, fingerprint={"library": library} if library else {})
    return launcher_warnings(profile, command.split(), {"PATH": ":".join(map(str, path))})


@pytest.mark.parametrize("command", ["mpiexec -n 2 app", "srun app"])
@pytest.mark.parametrize(("backend", "library", "own"), PROFILES)
def test_every_other_mpi_is_named(root, backend, library, own, command):
    said = {folder: warnings(backend, library, command, root / folder) for folder in FILES}
    assert {folder for folder in said if said[folder]} == set(TITLES) - {own}
    assert all(f"belongs to {TITLES[f]}" in said[f][0] for f in TITLES if f != own)


@pytest.mark.parametrize(("backend", "library", "own"), PROFILES)
def test_an_unknown_launcher_is_doubted_until_answered(root, monkeypatch, backend, library, own):
    fingerprint = {"library": library} if library else {}
    profile = Profile(backend=backend, fingerprint=fingerprint, env={"A": "1"})

    def doubts(folder):
        found = deploy(profile, {"PATH": str(root / folder)}, nodes=1, command=["mpiexec", "app"])
        return [warning for warning in found.warnings if "whose launcher it is" in warning]

    assert [folder for folder in FILES if doubts(folder)] == ["unknown"]
    monkeypatch.setenv("AUTOTUNE_IGNORE", "mpiexec")
    assert not doubts("unknown")


def test_srun_may_start_any_mpi_on_the_path_and_mpiexec_only_its_own(root):
    path = (root / "openmpi", root / "intel")
    assert not warnings("mpi", "intelmpi-2021.19.2", "srun app", *path)
    assert warnings("mpi", "intelmpi-2021.19.2", "mpiexec app", *path)
    assert not warnings("mpi", "intelmpi-2021.19.2", f"{root}/intel/mpiexec app", *path)


def test_nccl_runs_under_any_launcher(root):
    assert not warnings("nccl", "nccl-2.28.9", "mpiexec app", root / "intel")


def test_debians_two_launchers_share_a_folder(tmp_path):
    for name in ("orterun", "ompi_info", "mpiexec.hydra", "mpichversion"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "mpiexec").symlink_to("orterun")
    for backend, expected in (("openmpi", [False, True]), ("mpich", [True, False])):
        commands = ("mpiexec app", "mpiexec.hydra app")
        assert [bool(warnings(backend, None, c, tmp_path)) for c in commands] == expected
