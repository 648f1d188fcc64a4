"""`imb-labelled.txt` and `imb-multi.txt` are the output of IMB-MPI1 2021.11 on one machine."""

import pytest

from autotune.core.measurement import Status
from tests.support.logs import SAMPLES, TIMES, imb_log, osu_log, times_of


def series_of(runs):
    return [run.measurements[0].cell.series for run in runs]


def test_the_sample(read):
    allreduce, allgather = runs = read((SAMPLES / "imb.txt").read_text(), nodes=2)
    assert series_of(runs) == [("allreduce", 2, 16), ("allgather", 2, 16)]
    assert times_of(allreduce) == {4: 6, 1024: 12, 65536: 120}
    assert times_of(allgather) == {4 * 16: 9, 1024 * 16: 18, 65536 * 16: 180}
    assert not allgather.failure and "-mem" in allgather.notes[0]


@pytest.mark.parametrize(
    ("names", "version", "factor"),
    [
        ("Allreduce Reduce Bcast Sendrecv", "2021.7", 1),
        ("Allgather Alltoall Gather Scatter Reduce_scatter_block", "2021.7", 4),
        ("Reduce_scatter", "2021.7", 4),
        ("Reduce_scatter", "2019 Update 1", 4),
        ("Reduce_scatter", "2019", 1),
        ("Reduce_scatter", "2018 Update 1", 1),
        ("Reduce_scatter", "4.0", 1),
    ],
)
def test_sizes_become_whole_buffers(read, names, version, factor):
    runs = read(imb_log(*names.split(), version=version))
    whole = {size * factor: time_us for size, time_us in TIMES.items()}
    assert list(map(times_of, runs)) == [whole] * len(names.split())


def test_other_benchmarks_are_left_out_by_name(read):
    (run,) = read(imb_log("PingPong", "Allreduce", "Allgatherv", "Reduce_local"), nodes=1)
    assert run.notes == ["left out 3 other benchmarks: PingPong, Allgatherv, Reduce_local."]
    assert "only Iallreduce" in str(read(imb_log("Iallreduce"))[0])


def test_a_part_of_the_job_is_on_a_part_of_its_nodes(read):
    runs = read(imb_log(processes=(2, 4, 8, 16)), ranks=16, nodes=4)
    assert [series[1:] for series in series_of(runs)] == [(1, 2), (1, 4), (2, 8), (4, 16)]
    assert [len(run.notes) for run in runs] == [1, 1, 1, 0]


def test_listed_hosts_and_ranks_give_the_nodes(read):
    text = (SAMPLES / "imb-labelled.txt").read_text()
    for pid in ("9871", "9872"):
        text = text.replace(f"{pid}     vm", f"{pid}     far")
    runs = read(text)
    # The lone process is left out, and -map gives the pair ranks 0 and 2.
    assert series_of(runs) == [("broadcast", 2, 2), ("broadcast", 2, 4)]
    assert (times_of(runs[0]), runs[0].hosts) == ({4: 0.41, 8: 1.4}, ("vm", "far"))


def test_groups_side_by_side_have_the_scale_of_one_and_their_mean_time(read):
    pairs, whole = runs = read((SAMPLES / "imb-multi.txt").read_text(), nodes=2)
    assert series_of(runs) == [("allgather", 1, 2), ("allgather", 2, 4)]
    assert (times_of(pairs)[16], times_of(whole)) == (25.79, {16: 10.6, 32: 12.85})


def test_a_time_out_is_no_failure_but_a_crash_or_a_hang_is(read):
    begun = imb_log().partition("        16384")[0]
    (run,) = read(f"{begun}  16384 time-out.; Time limit is over; use -time X\n", nodes=1)
    assert (run.failure, len(run.measurements)) == ("", 2) and "-time" in run.notes[0]
    assert read(begun)[0].failure == "the log stops after 4 KiB"
    assert read(f"{begun}=   BAD TERMINATION OF ONE\n")[0].failure == "BAD TERMINATION OF ONE"


def test_a_script_that_says_benchmarking_is_no_table(read):
    assert len(read("## Benchmarking allreduce\n" + osu_log() + imb_log(), ranks=4)) == 2


def test_defects_are_wrong_data(read):
    lines = ["#bytes #repetitions t_min[usec] t_max[usec] t_avg[usec] defects"]
    lines += ["4 10 1.00 3.00 2.00 0.00", "8 10 1.00 3.00 2.00 0.25", ""]
    (run,) = read("\n".join(lines), collective="reduce", ranks=4)
    assert [m.status for m in run.measurements] == [Status.OK, Status.WRONG]
    assert "--collective" in str(read("\n".join(lines), ranks=4)[0])
