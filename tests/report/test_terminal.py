import io
import subprocess
import sys

import pytest
from rich.console import Console

from autotune.core.measurement import Measurement, Status
from autotune.report.terminal import print_summary
from tests.report import summaries


def printed(run, width=80, **options):
    file = io.StringIO()
    print_summary(run, Console(file=file, width=width, **options))
    return file.getvalue()


def rows(text, label):
    return [line[len(label) :].split() for line in text.splitlines() if line.startswith(label)]


def test_every_outcome_reads_without_colour():
    text = printed(summaries.every_outcome())
    assert rows(text, "  2 ranks") == [["0.50", "=", "~", "1.25", "fail", "."]]
    for expected in ("(=) default kept", "(.) not measured", "Loopback", "1.2%", "ran out early"):
        assert expected in text
    assert text.isascii()


def test_gains_are_coloured_on_a_terminal():
    run = summaries.every_outcome()
    assert "48;2;" in printed(run, force_terminal=True, color_system="truecolor")


def test_eleven_sizes_fit_eighty_columns():
    assert [len(row) for row in rows(printed(summaries.typical()), "  2 ranks")] == [11] * 9


@pytest.mark.parametrize("width", [50, 80, 200])
def test_more_sizes_wrap_and_none_is_lost(width):
    run = summaries.summary(*(summaries.result(2**n) for n in range(30)))
    text = printed(run, width)
    assert max(map(len, text.splitlines())) <= width
    assert sum(map(len, rows(text, "  2 ranks"))) == 30


def test_users_text_is_neither_markup_nor_an_escape_sequence():
    text = printed(summaries.hostile(), width=400)
    assert text.count(summaries.HOSTILE) == 8
    assert "\x1b" not in text


def test_one_broken_algorithm_is_one_fault():
    cells = [summaries.result(size) for size in (64, 256, 1024)]
    faults = [Measurement(cell=r.cell, config=summaries.RING, status=Status.HUNG) for r in cells]
    text = printed(summaries.summary(*cells, faults=tuple(faults)), width=200)
    assert "allreduce (ring): hung at 3 sizes from 64 B to 1 KiB" in text


def test_the_terminal_does_not_wait_for_the_page_s_libraries():
    code = "import sys, autotune.report.terminal; sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
