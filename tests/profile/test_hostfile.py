import pytest

from autotune.core.errors import InputError
from autotune.launchers.cluster import Cluster
from autotune.profile.launch.hostfile import read_hostfile


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("n1 n2\tn3", dict.fromkeys(["n1", "n2", "n3"])),
        ("n1:2,n2:4, n3", {"n1": 2, "n2": 4, "n3": None}),
        ("n[08-10,12] slots=2", dict.fromkeys(["n08", "n09", "n10", "n12"], 2)),
        ("r[1-2]n[9-10],x", dict.fromkeys(["r1n9", "r1n10", "r2n9", "r2n10", "x"])),
        ("fd00::1\nfd00::2 slots=4\n[fd00::3]:8", {"fd00::1": None, "fd00::2": 4, "fd00::3": 8}),
        ("me@n1:4 binding=user:0,1 ifhn=n1-ib # n2", {"me@n1": 4}),
        ("n1 16 all.q@n1 UNDEFINED", {"n1": 16}),
    ],
)
def test_every_host_is_read_from_a_file_and_from_the_cluster_file(tmp_path, text, slots):
    (tmp_path / "hosts").write_text(text)
    assert read_hostfile(tmp_path / "hosts") == slots
    assert Cluster(hosts=text).hosts == list(slots)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("10.0.0.1 n1", "one host or two"),
        ("n[4-1]", "ends before it starts"),
        ("n[1-4", "no host name"),
        ("n{1..4}", "no host name"),
        ("-n1", "no host name"),
        ("n1 n2 4", "no host name"),
        ("n[1-999]-[1-999]", "over 131,072 hosts"),
    ],
)
def test_what_is_unclear_is_refused_by_its_line(tmp_path, line, cause):
    (tmp_path / "hosts").write_text(f"n0\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_hostfile(tmp_path / "hosts")


def test_ranges_in_a_list_of_hosts_are_expanded():
    assert Cluster(hosts=["a[1,3]", "b"]).hosts == ["a1", "a3", "b"]
