import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.core.cell import AVERAGE_OF, COLLECTIVES
from autotune.core.errors import InputError
from autotune.workloads.call_list import write_list
from autotune.workloads.model import UNEVEN, Call, Usage, Workload
from autotune.workloads.reading import read_workload
from tests.support.workload_files import saved


@pytest.mark.parametrize(
    "content",
    [
        "calls:\n- collective: all_reduce\n  ranks: 8\n  size: 1.5KiB\n  count: 4\n  time: 2.5us",
        "- {Collective: AllReduce, ranks: 8, bytes: 1536, count: 4, time: 0.0025 ms, note: x}",
        '{"calls": [{"collective": "allreduce", "ranks": 8, "bytes": 1536, "count": 4, '
        '"nodes": null, "time_us": 2.5}]}',
        "collective,ranks,bytes,count,time_us\nallreduce,8,1536,1,1\n\nallreduce,8,1536,3,3\n",
        "My job\r\nCount;Collective;Ranks;Size;Time\r\n4;allreduce;8;1,5 KiB;2,5 µs\r\n".encode(
            "cp1252"
        ),
    ],
)
def test_ways_to_write_one_list(tmp_path, content):
    assert read_workload([saved(tmp_path, content)]).calls == {Call("allreduce", 8, 1536): (4, 10)}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("bytes: 8", '"count" is missing'),
        ("count: 1", "has no size"),
        ("count: 0, bytes: 8", "count is"),
        ("count: 1, bytes: -8", "bytes is"),
        ("count: 1, bytes: 8, size: 8B", "both"),
        ("count: 1, bytes: 8, rank: 2", 'Did you mean "ranks"'),
        ("count: 1, bytes: 8, ranks: 2, nodes: 4", "at most 2"),
        ("count: 1, bytes: 8, reduction: mean", "sum or avg"),
        ("count: 1, bytes: 8, time: 5", "with its unit"),
        ("count: 1, bytes: 8, time: '1,500 ms'", "could mean either"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, fields, words):
    path = saved(tmp_path, f"calls:\n- {{collective: reduce, {fields}}}")
    with pytest.raises(InputError, match=f"{path}, line 2.*{words}"):
        read_workload([path])


@pytest.mark.parametrize("row", ["1,500 MiB\t2 ms", "8\t1,500 ms"])
def test_an_ambiguous_number_with_a_unit_is_refused(tmp_path, row):
    path = saved(tmp_path, f"collective\tcount\tsize\ttime\nreduce\t1\t{row}\n")
    with pytest.raises(InputError, match=r'line 2: .* is "1,500 .*1500 or 1\.5000'):
        read_workload([path])


CALLS = (
    st.builds(
        Call,
        st.sampled_from(COLLECTIVES),
        st.none() | st.integers(2, 9999),
        st.none() | st.integers(0, 2**50),
        st.sampled_from([None, 1, 2]),
        st.sampled_from([None, "bfloat16"]),
        st.booleans(),
        st.sampled_from([None, "sum", "avg"]),
    )
    .filter(lambda call: call.name in (*COLLECTIVES, *UNEVEN))
    .map(lambda call: call if call.collective in AVERAGE_OF else call._replace(reduction=None))
)
USAGES = st.integers(1, 10**6).flatmap(lambda n: st.sampled_from([Usage(n), Usage(n, n * 1.5)]))


@settings(max_examples=30)
@given(calls=st.dictionaries(CALLS, USAGES, min_size=1, max_size=4))
def test_a_written_list_reads_back(tmp_path_factory, calls):
    text = write_list(Workload(traces=(), calls=calls))
    assert read_workload([saved(tmp_path_factory.getbasetemp(), text)]).calls == calls


@pytest.mark.parametrize("start", ["allreduce_avg", "allreduce, reduction: AVG"])
def test_an_average_is_named_or_marked(tmp_path, start):
    (call,) = read_workload(
        [saved(tmp_path, f"- {{collective: {start}, bytes: 8, count: 1}}")]
    ).calls
    assert (call.collective, call.reduction) == ("allreduce", "avg")


def semicolon_list(folder, *rows):
    lines = (f"allreduce;{size};{count};{time}\n" for size, (count, time) in enumerate(rows))
    return read_workload([saved(folder, "collective;bytes;count;time\n" + "".join(lines))])


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        ([("1.200", "1.400 us")], (1200, 1400)),
        ([("1.200", "1,400 us")], (1200, 1.4)),
        ([("1,200", "1.400 us"), ("3", "2.5 us")], (1200, 1.4)),
        ([("1200", "1.5 us"), ("3", "2,5 us")], (1200, 1.5)),
    ],
)
def test_one_decimal_mark_holds_for_all_columns(tmp_path, rows, first):
    usage, *_ = semicolon_list(tmp_path, *rows).calls.values()
    assert (usage.count, usage.time_us / usage.count) == pytest.approx(first)


def test_columns_that_need_different_marks_are_refused(tmp_path):
    with pytest.raises(InputError, match=r'line 2: count "1\.200" .* "2\.5 us" needs a point'):
        semicolon_list(tmp_path, ("1.200", "1.400 us"), ("3", "2.5 us"))
