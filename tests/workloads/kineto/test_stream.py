import io
import json
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.errors import InputError
from autotune.workloads.kineto import stream

awkward = st.text('"\\[]{},: é\n', max_size=8)


def read(data):
    source = stream.EventStream(Path("t.json"), io.BytesIO(data))
    return [event.name for batch in source.batches() for event in batch], source.header


@given(st.lists(awkward, max_size=8), st.integers(1, 80), st.sampled_from([None, 2]))
def test_any_chunking_gives_the_same_events(names, chunk, indent):
    events = [{"name": name, "args": {"x": [{name: 1}, {"y": name}]}} for name in names]
    document = {"before": [{"a": "]"}, {}], "traceEvents": events, "after": [{"name": "b"}, {}]}
    with mock.patch.object(stream, "CHUNK_BYTES", chunk):
        found = read(json.dumps(document, indent=indent, ensure_ascii=False).encode())
    assert found == (names, document | {"traceEvents": []})


def test_every_truncation_is_refused():
    whole = json.dumps({"traceEvents": [{"name": "a}"}, {"name": "b"}], "rank": 1}).encode()
    for length in range(len(whole)):
        with pytest.raises(InputError, match=r"t\.json .*(cut short|no traceEvents)"):
            read(whole[:length])


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'{"traceEvents": [' + b"[" * 100_000, "nested over 64"),
        (b'{"a":' * 100_000, "nested over 64"),
        (b'{"traceEvents": [], "a": ' + b"[" * 999 + b"]" * 999 + b"}", "nested over 64"),
        (b'{"traceEvents": [{"name" 1}]}', "damaged after event 0"),
        (b'{"traceEvents": [1, 2]}', "damaged"),
    ],
    ids=range(5),
)
def test_faults_are_named(data, fault):
    with pytest.raises(InputError, match=fault):
        read(data)


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(stream, "MAX_PIECE_BYTES", 1024)
    with pytest.raises(InputError, match="1 KiB without a whole event"):
        read(b'{"traceEvents": [{"name": "' + b"a" * 5000)


def test_raw_bytes_in_names_and_a_bare_list_are_read():
    assert read(b'[{"name": "a\tb\xff"}, {"name": "c"}]') == (["a\tb\ufffd", "c"], {})
