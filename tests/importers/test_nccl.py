import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.cell import parse_collective
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Status
from tests.support.logs import HOSTS, SAMPLES, TIMES, nccl_json, nccl_log, rccl_json, times_of

TOLD_APART = ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "reduce"]
TOLD_APART.append("sendrecv")
PREFIXES = [
    " 0: ",
    "[1,0]<stdout>:",
    "[prterun-n1-77@1,0]<stdout>: ",
    "[0] ",
    "[0]<stdout>: ",
    "Mon Oct 15 15:04:29 2018[1,0]<stdout>:",
    "x3006c0s13b0n0.hsn.site 0: ",
    "[default0]:",
    "[pod/nccl-launcher-x7/main] ",
    "gpu-07: ",
    "2026-03-01T12:00:00.123Z ",
    "\x1b[32m",
]


@pytest.mark.parametrize("layout", ["old", "2.13", "2.17", "stamped", "per-iteration"])
@pytest.mark.parametrize("hosts", [HOSTS, HOSTS[1:3]])
def test_every_layout_gives_its_collective_scale_and_out_of_place_times(read, layout, hosts):
    for test in TOLD_APART:
        (run,) = read(nccl_log(test, hosts=hosts, layout=layout))
        assert times_of(run) == TIMES
        assert {m.cell.series for m in run.measurements} == {
            (parse_collective(test), 2, len(hosts))
        }
        assert (run.hosts, run.failure, run.notes) == (("7f3a", "node-b"), "", [])


def test_asks_where_the_columns_fit_two_collectives(read):
    gather = nccl_log("gather", layout="2.13")
    assert "gather and scatter alike. Give --collective" in str(read(gather)[0])
    assert read(gather, collective="scatter")[0].collective == "scatter"
    unchecked = re.sub(r"(?m) 0(?=  |$)", " N/A", nccl_log("all_gather", layout="2.13"))
    assert "allgather and alltoall alike" in str(read(unchecked)[0])


@pytest.mark.parametrize("layout", ["2.13", "2.17"])
def test_the_file_wins_over_options_and_says_so(read, layout):
    (run,) = read(nccl_log(layout=layout), collective="gather", ranks=8)
    assert run.measurements[0].cell.series == ("allreduce", 2, 4)
    assert len(run.notes) == 2


@given(
    prefix=st.sampled_from(["", *PREFIXES]),
    host=st.sampled_from([*HOSTS, "login1"]),
    stamp=st.sampled_from(["", "[2026-03-01 12:00:00] "]),
    layout=st.sampled_from(["old", "2.13", "2.17", "per-iteration"]),
    test=st.sampled_from(TOLD_APART),
)
def test_prefixes_and_info_lines_change_nothing(read, prefix, host, stamp, layout, test):
    info = f"{stamp}{host}:900:900 [0] NCCL INFO AllReduce: 64 Bytes -> Algo 1 proto 0 time 9.5\n"
    noisy = "+ srun ./run.sh 4\n" + nccl_log(test, layout=layout, wrong=[4096], between=info * 2)
    text = "".join(prefix + line for line in noisy.splitlines(keepends=True))
    assert read(text) == read(nccl_log(test, layout=layout, wrong=[4096]))


@pytest.mark.parametrize(
    "between",
    ["[1,0]<stdout>:", "\n3 more processes have sent help\n", "[17.5] [n1:9:0] UCX  WARN  slow\n"],
)
def test_other_text_in_the_middle_of_a_row(read, between):
    assert read(nccl_log(between=between)) == read(nccl_log())


@pytest.mark.parametrize(
    "text",
    [nccl_log(wrong=[4096]), nccl_log(layout="old", wrong=[4096]), nccl_json(wrong=[4096])],
    ids=["count", "deviation", "json"],
)
def test_a_row_with_wrong_data_keeps_its_time(read, text):
    (run,) = read(text)
    assert [m.cell.bytes for m in run.measurements if m.status is Status.WRONG] == [4096]
    assert (times_of(run), run.failure) == (TIMES, "")


def test_several_tests_survive_one_that_dies_and_one_that_is_unknown(read):
    died = nccl_log().partition("        4096")[0] + "srun: error: node-b: task 3: Killed\n"
    first, unknown, last = read(died + nccl_log("hypercube") + nccl_log("reduce", layout="old"))
    assert (times_of(first), first.failure) == ({1024: 21.5}, died.splitlines()[-1])
    assert "hypercube_perf" in str(unknown) and "line 15" in str(unknown)
    assert (last.collective, times_of(last), last.failure) == ("reduce", TIMES, "")


def test_a_failure_with_no_header_is_a_failed_run(read):
    (run,) = read(
        "n1: Test CUDA failure common.cu:9 'no device'\n .. n1 pid 7: Test failure a:1\n"
    )
    assert run.failure == "n1: Test CUDA failure common.cu:9 'no device'"


def test_zero_size_rows_are_counted(read):
    (run,) = read(nccl_log(times={0: 1.5} | TIMES))
    assert (times_of(run), run.zero_size_rows) == (TIMES, 1)


def test_rows_alone_need_their_ranks_unless_the_count_shows_them(read):
    def rows(test):
        return re.sub(r"(?m)^#.*\n", "", nccl_log(test))

    assert "--ranks" in str(read(rows("all_reduce"))[0])
    (run,) = read(rows("all_gather"), nodes=2)
    assert (run.measurements[0].cell.series, run.failure) == (("allgather", 2, 4), "")


def test_a_split_job_has_the_scale_of_one_group(read):
    others = "".join(f"#  Rank {r} Group 1 Pid 7 on far device 0 [0x1] H100\n" for r in (4, 5))
    (run,) = read(nccl_log().replace("# Using devices\n", "# Using devices\n" + others))
    assert run.measurements[0].cell.series == ("allreduce", 2, 4)


def test_cpu_time_is_not_taken_for_the_calls_time(read):
    text = nccl_log(times={2**20: 50.0}).replace(" time ", " cputime ").replace("50.00", " 3.10")
    assert times_of(read(text)[0]) == {2**20: pytest.approx(50, rel=0.001)}


def test_rccl_is_named(read):
    text = nccl_log(layout="2.13").replace("# Using", "rccl-tests: Version develop:1a\n# Using")
    assert read(text)[0].library == "rccl"


def test_the_log_shows_its_own_configuration(read):
    def configs(text, **hints):
        return [str(run.measurements[0].config) for run in read(text, **hints)]

    line = "7f3a:900:900 [0] NCCL INFO NCCL_ALGO set by environment to Ring;allreduce:NVLSTree\n"
    shown = nccl_log().replace("# Using devices\n", "# Using devices\n" + line)
    assert configs(shown + nccl_log()) == ["algorithm=nvls_tree", "default"]
    assert configs(shown, config=DEFAULT) == ["default"]
    assert "ran under" in read(shown, config=Config({"algorithm": "ring"}))[0].notes[0]
    traces = [
        "+ export NCCL_PROTO=LL\n+ mpirun -x NCCL_ALGO=Tree ./all_reduce_perf -b 1K\n",
        "+ mpirun ./all_reduce_perf -b 1K\n",
        "+ unset NCCL_PROTO\n",
    ]
    assert configs("".join(trace + nccl_log() for trace in traces)) == [
        "algorithm=tree;protocol=ll",
        "protocol=ll",
        "default",
    ]


def test_a_shell_trace_names_the_collective(read):
    (run,) = read("+ srun build/scatter_perf -b 1K\n" + nccl_log("scatter", layout="2.13"))
    assert run.collective == "scatter"


def test_json_counts_the_devices_that_it_leaves_unlisted(read):
    (run,) = read(nccl_json(gpus=2))
    assert (run.measurements[0].cell.series, run.library) == (("allreduce", 2, 4), "nccl-2.28.7")


def test_json_samples_are_the_slowest_process_without_the_skipped(read):
    samples = {"skipped_iterations": 1, "times_us": [90, 20, 21]}
    assert read(nccl_json(samples=samples))[0].measurements[0].raw == {"max_us": [20, 21]}
    samples["per_process_max_times_us"] = [[90, 20, 21], [95, 25, 19]]
    assert read(nccl_json(samples=samples))[0].measurements[0].raw == {"max_us": [25, 21]}


def test_json_that_stops_anywhere_is_told_from_json_that_is_damaged(read):
    text = nccl_json()
    for end in range(text.index('"out_of_bounds"'), len(text)):
        assert read(text[:end])[0].measurements
    (error,) = read(text.replace(', "out_of_bounds"', ' x "out_of_bounds"'))
    assert "not valid JSON" in str(error)


def test_json_under_a_forced_algorithm_asks_for_a_label(read):
    (run,) = read(json.dumps(json.loads(nccl_json()) | {"env": ["NCCL_ALGO=Tree"]}))
    assert "NCCL_ALGO" in run.notes[0] and "--config" in run.notes[0]


@pytest.mark.parametrize(
    ("name", "hints", "series", "rows"),
    [
        ("last-device-only.log", {"ranks": 32, "nodes": 8}, ("allreduce", 8, 32), 3),
        ("rank-prefix.log", {}, ("allreduce", 2, 4), 6),
        ("one-size-per-launch.log", {}, ("allreduce", 1, 4), 4),
        ("rccl-tests.jsonl", {}, ("allreduce", 2, 16), 3),
    ],
)
def test_samples_give_all_their_rows(read, name, hints, series, rows):
    runs = read((SAMPLES / name).read_text(), **hints)
    assert [m.cell.series for run in runs for m in run.measurements] == [series] * rows
    assert not any(run.failure or run.notes for run in runs)


@pytest.mark.parametrize("label", ["[0] ", "0: ", " 0: ", "n1.site 0: ", "[1,0]<stdout>:"])
@pytest.mark.parametrize("layout", ["old", "2.17"])
def test_a_label_on_each_piece_of_a_row(read, label, layout):
    pieces = nccl_log(layout=layout, wrong=[4096], between=label).splitlines(keepends=True)
    text = "".join(label + line for line in pieces)
    assert read(text) == read(nccl_log(layout=layout, wrong=[4096]))


def test_a_paste_that_lost_its_comment_marks(read):
    assert read(re.sub(r"(?m)^#", "", nccl_log())) == read(nccl_log())


@pytest.mark.parametrize("cut", ["[0-6]", "[2-5]", "[2-7]"], ids=["head", "middle", "tail"])
@pytest.mark.parametrize("test", ["all_reduce", "all_gather"])
def test_a_list_of_devices_that_was_cut_gives_way_to_the_options(read, cut, test):
    whole = nccl_log(test, {2**20: 50.0}, hosts="aabbccdd", layout="2.13")
    (run,) = read(re.sub(rf"#  Rank  {cut} .*\n", "", whole), ranks=8, nodes=4)
    assert run.measurements[0].cell.series == (parse_collective(test), 4, 8)
    assert (run.hosts, run.notes) == ((), [])


def test_the_last_device_gives_the_ranks_and_says_so(read):
    (run,) = read((SAMPLES / "last-device-only.log").read_text(), nodes=8)
    assert run.ranks == 32 and "not whole" in run.notes[0]


def test_a_small_launch_takes_the_collective_that_all_larger_ones_fit(read):
    def launch(test, size):
        return re.sub(r"(?m) 0(?=  |$)", " N/A", nccl_log(test, {size: 50.0}, layout="2.13"))

    small, large = launch("all_reduce", 8), launch("all_reduce", 2**20)
    assert [run.collective for run in read(small + large)] == ["allreduce"] * 2
    assert "--collective" in str(read(small + large + launch("sendrecv", 2**20))[0])


def test_a_label_may_name_nccls_own_variables(read):
    def config(**variables):
        return str(read(nccl_log(), config=Config(variables))[0].config)

    assert config(NCCL_ALGO="Tree", NCCL_NET="ofi") == "algorithm=tree;NCCL_NET=ofi"
    assert config(NCCL_PROTO="^LL128") == "NCCL_PROTO=^LL128"


@pytest.mark.parametrize(
    ("fields", "series", "note"),
    [
        ({}, ("allreduce", 2, 4), None),
        ({"gpusPerRank": None, "nodes": None, "gpus": 4}, ("allreduce", 2, 4), None),
        ({"nodes": 4}, ("allreduce", 4, 4), "--nodes 2 was not used"),
        ({"inPlace": 1}, ("allreduce", 2, 4), "only in-place"),
    ],
)
def test_rccl_json_of_one_node_may_be_of_several(read, fields, series, note):
    (run,) = read(rccl_json(**fields), nodes=2)
    assert (run.library, run.measurements[0].cell.series) == ("rccl", series)
    assert [note in text for text in run.notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("written", "ranks"),
    [
        ('"nodes": 1, "ranks": 2, "ranksPerNode": 2, "gpusPerRank": 2', 4),
        ('"nodes": 8, "ranks": 32, "ranksPerNode": 4, "gpusPerRank": 1', 4),
        ('"gpus": 4', 4),
    ],
    ids=["two GPUs a process", "split", "no MPI"],
)
def test_rccl_json_counts_the_communicators_gpus(read, written, ranks):
    text = re.sub('"nodes".*"gpusPerRank": 1', written, rccl_json(times={2**24: 200.0}))
    assert read(text)[0].measurements[0].cell.ranks == ranks


def test_rccl_json_as_an_array_of_several_tests(read):
    lines = (rccl_json() + rccl_json("all_gather") + rccl_json("hypercube")).splitlines()
    lines[1] = lines[1].replace('"wrong": "0"', '"wrong": "7"')
    first, second, unknown = read(f"[{','.join(lines)}]", nodes=2)
    assert [m.status for m in first.measurements] == [Status.WRONG, *[Status.OK] * 3]
    assert (second.collective, times_of(second)) == ("allgather", TIMES)
    assert "Hypercube" in str(unknown)
