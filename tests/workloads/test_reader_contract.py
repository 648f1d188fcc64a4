"""What every reader does, on a file of three allgathers of 4 KiB on 4 ranks."""

import codecs
import contextlib
import gzip
import pickle
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.core.errors import InputError
from autotune.workloads import registry, unpacking
from autotune.workloads.reading import read_workload
from tests.support import workload_files as files
from tests.support.workload_files import counts, saved, tensor

GATHER = [[tensor(256)], 1, ["0", ""], 0, "_allgather_base", [], [], 0, 1, 4], [tensor(1024)]
SAMPLES = {
    "kineto": files.kineto_trace().encode(),
    "chakra": files.chakra_trace(
        *3 * [({"type": 7}, {"comm_type": 2, "comm_size": 1024, "pg_size": 4})]
    ),
    "execution-trace": files.execution_trace(*3 * [GATHER]).encode(),
    "nccl-log": (files.init_lines(0, 4) + 3 * files.coll_line("AllGather", 256, 4)).encode(),
    "nccl-profiler": files.profiler_record(
        *3 * [("AllGather", 1024, "ncclInt8", "RING", "LL", 1)]
    ).encode(),
    "inspector": "".join(files.inspector_line("AllGather", n, 1024) for n in range(3)).encode(),
    "flight-recorder": files.flight_dump(*3 * [("nccl:all_gather", [[256]], [[4, 256]])]).encode(),
    "list": b"calls:\n- {collective: allgather, ranks: 4, size: 4KiB, count: 3}\n",
}
ANSWER = {("allgather", 4, 4096): 3}
every_format = pytest.mark.parametrize("name", registry.READERS)


@every_format
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_format_is_told_by_content(tmp_path, name, pack):
    path = saved(tmp_path, pack(SAMPLES[name]), "misleading.csv")
    assert counts(path) == ANSWER
    assert [(t.format, t.source) for t in read_workload([path]).traces] == [(name, path)]


@pytest.mark.parametrize("name", [name for name in registry.READERS if name != "chakra"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_from_windows_reads_the_same(tmp_path, name, encoding):
    content = SAMPLES[name].decode().replace("\n", "\r\n").encode(encoding)
    assert counts(saved(tmp_path, content)) == ANSWER
    assert counts(saved(tmp_path, gzip.compress(content))) == ANSWER


@every_format
def test_a_file_and_its_copies_count_once(tmp_path, name):
    path = saved(tmp_path, SAMPLES[name])
    saved(tmp_path, gzip.compress(SAMPLES[name]), "copy")
    assert counts(path, path, tmp_path) == ANSWER
    assert len(read_workload([tmp_path]).traces) == 1


@every_format
def test_answers_fill_gaps_and_override_nothing(tmp_path, name):
    path = saved(tmp_path, SAMPLES[name])
    unanswered, answered = read_workload([path]), read_workload([path], ranks=8, nodes=2)
    assert [call.nodes for call in unanswered.calls] == [None]
    assert any("--nodes" in note for note in unanswered.notes)
    assert [(call.ranks, call.nodes) for call in answered.calls] == [(4, 2)]
    assert not any("--nodes" in note for note in answered.notes)
    assert {each.call for each in answered.traces[0].operations} <= set(answered.calls)


@every_format
def test_a_cut_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cut short"):
        counts(saved(tmp_path, gzip.compress(SAMPLES[name])[:-12]))
    cut = saved(tmp_path, SAMPLES[name][:-20])
    if name == "nccl-log":  # A job that was killed leaves such a log, and its other lines hold.
        assert "1 COLL line cut short" in read_workload([cut]).notes[0]
    elif name in ("nccl-profiler", "inspector"):
        assert list(counts(cut).values()) == [2] and "cut short" in read_workload([cut]).notes[0]
    else:
        with pytest.raises(InputError, match=str(cut)):
            counts(cut)


@every_format
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch, name, pack):
    monkeypatch.setitem(registry.READERS, name, replace(registry.READERS[name], max_bytes=32))
    with pytest.raises(InputError, match="over 32 B, the limit"):
        counts(saved(tmp_path, pack(SAMPLES[name])))


@every_format
@settings(max_examples=60)
@given(data=st.data())
def test_damage_never_crashes_a_reader(tmp_path_factory, name, data):
    content = SAMPLES[name]
    at, lost = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 6))
    junk = data.draw(st.binary(max_size=3) | st.sampled_from([b"-", b"0", b"null", b"1e999"]))
    path = saved(tmp_path_factory.getbasetemp(), content[:at] + junk + content[at + lost :])
    with contextlib.suppress(InputError):
        assert all((size or 0) >= 0 and count > 0 for (*_, size), count in counts(path).items())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (codecs.BOM_UTF8 + b"\r\n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (pickle.dumps({"entries": []}, 2), "a pickle"),
        (pickle.dumps({"entries": []}), "a pickle"),
        (b"PK\x03\x04", "an archive"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        (b"\x89PNG\r\n\x1a\n", "is no PyTorch profiler trace"),
        (b'{"format": 1, "rules": [{"collective": "allreduce"}]}', "is no PyTorch"),
        (b'{"schema": "1.0.1", "nodes": ' + b"[" * 200_000, "nests over 64"),
        (b'{"schema": "1.0.1", "nodes": [3]}', "no known execution trace"),
        (SAMPLES["execution-trace"].replace(b"     4\n", b"1e999"), "no known execution trace"),
        (SAMPLES["chakra"] + bytes(64), "cut short or damaged"),
        (b"calls: " + b"[" * 700, "not a workload list|not valid YAML"),
        (b"collective,count\n" * 70_000, "the limit for one workload list"),
    ],
    ids=range(15),
)
def test_other_files_are_refused_by_what_they_are(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        counts(saved(tmp_path, content))


@pytest.mark.parametrize("name", ["kineto", "chakra", "execution-trace", "nccl-log"])
def test_a_gzip_bomb_is_refused_early(tmp_path, monkeypatch, name):
    monkeypatch.setattr(unpacking, "ANY_RATIO_UP_TO_BYTES", 2**22)
    bomb = gzip.compress(SAMPLES[name][:-20]) + 500 * gzip.compress(b" " * 2**21)
    with pytest.raises(InputError, match="over 250 times its size"):
        counts(saved(tmp_path, bomb))


@pytest.mark.parametrize(
    ("name", "word"),
    [
        *((name, b"AllGather") for name in ("nccl-profiler", "inspector")),
        ("nccl-profiler", b"ncclInt8"),
        ("flight-recorder", b"all_gather"),
        ("flight-recorder", b"Float"),
    ],
)
def test_a_call_or_type_of_a_later_version_is_named(tmp_path, name, word):
    path = saved(tmp_path, SAMPLES[name].replace(word, b"Novel", 1))
    assert counts(path)["allgather", 4, 4096] == 2
    workload = read_workload([path])
    assert any("Novel" in said for said in (*workload.notes, *workload.other_calls))
