import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.worker import protocol

VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.just(protocol.MARK),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(value=VALUES, prefix=st.sampled_from(["", "0: ", "[1,0]<stdout>:", "no newline"]))
def test_an_event_is_one_line_that_survives_a_launchers_prefix(value, prefix):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        protocol.emit({"event": "results", "value": value})
    (line,) = output.getvalue().splitlines()
    assert protocol.parse(f"{prefix}{line}\r") == {"event": "results", "value": value}


def test_another_ranks_output_may_follow_an_event():
    assert protocol.parse('@autotune {"event":"done"}UCX WARN') == {"event": "done"}


@pytest.mark.parametrize(
    "line",
    [
        "",
        '{"event":"done"}',
        '@autotune {"event":"res',
        "@autotune is a word",
        "root@autotune 12:00 login",
        '@autotune {"other":1}',
        '@autotune ["event"]',
    ],
)
def test_other_output_is_no_event(line):
    assert protocol.parse(line) is None
