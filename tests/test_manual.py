"""The manual shows what its commands really print.

A page's ```console blocks (`$ command`, then its output) and ```pycon blocks (`>>> statement`)
run in order, in a folder of the page's own that has examples/ and profiles/. It is shown as
/home/you. Output is both streams, 100 columns wide. Other blocks, such as ```sh, are not run.

    pytest tests/test_manual.py -k python.md                     # check one page
    UPDATE_MANUAL=1 pytest tests/test_manual.py -k python.md     # write its outputs in

Write the commands, update, then cut the output down. A later update keeps the cuts.

    ...                     A line of its own stands for any lines, or none. Inside a line,
                            it stands for any text.
    $ COMMAND  # exits 1    Any other command must succeed.
    <!-- numbers vary -->   On the line before a block: its numbers may differ, its words not.
    <!-- live -->           The same, for a block that starts ranks. It makes the page `live`.

To keep it quick, reuse the command lines of other pages: `autotune tune ... --out NEW` runs once
for all. A replay of the whole example takes 9 s of CPU, and of one collective and scale 1 s.
A plain `autotune` command runs in this process. Anything else, such as a pipe, gets a new bash,
so `cd` and `export` do not last.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from difflib import SequenceMatcher
from pathlib import Path
from unittest import mock

import pytest

from autotune.cli import main
from tests.support.cli import BIN, ROOT
from tests.support.landscapes import write_landscape

BLOCK = re.compile(
    r"^(?:<!-- (numbers vary|live) -->\n+)?```(console|pycon)\n(?s:(.*?))^```$", re.M
)
STEP = {
    "console": re.compile(r"^(\$ (?:.*\\\n)*.*\n)", re.M),
    "pycon": re.compile(r"^(>>> .*\n(?:\.\.\. .*\n)*)", re.M),
}
GAP, NUMBER = "...", r"\d+(?:[.,]\d+)*"
ENVIRONMENT = {
    "PATH": f"{BIN}:{os.defpath}",
    "COLUMNS": "100",
    "PYTHONUNBUFFERED": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def pattern(line, numbers_vary):
    if line == GAP:
        return r"(?:.*\n)*?"
    if not numbers_vary:
        return ".*".join(map(re.escape, line.split(GAP))) + "\n"
    # A number of another length moves the columns, and stretches a table's rule.
    loose = {GAP: ".*", " ": " +", "─": "─+"}
    tokens = re.findall(rf"\.\.\.|{NUMBER}|.", re.sub(r"([ ─])\1+", r"\1", line.strip()))
    parts = (NUMBER if t[0].isdecimal() else loose.get(t, re.escape(t)) for t in tokens)
    return f" *{''.join(parts)}\n"


def fits(shown, printed, numbers_vary):
    whole = "".join(pattern(line, numbers_vary) for line in shown)
    return bool(re.fullmatch(whole, "".join(f"{line}\n" for line in printed)))


def updated(shown, printed, numbers_vary=False):
    """The printed lines, with the gaps of the shown ones."""
    if fits(shown, printed, numbers_vary):
        return shown
    cut = [line for line in shown if GAP in line and line != GAP]
    printed = [next((c for c in cut if fits([c], [line], False)), line) for line in printed]
    lines = []
    for _, start, end, low, high in SequenceMatcher(None, shown, printed, False).get_opcodes():
        old, new = shown[start:end], printed[low:high]
        if GAP in old:  # As many lines as before stay on each side of it.
            head, tail = old.index(GAP), old[::-1].index(GAP)
            new = [*new[:head], GAP, *new[max(head, len(new) - tail) :]]
        lines += new
    return lines


def portable(printed):
    """Without this machine's folders, or the digest of what its compiler made of the plugin."""
    printed = printed.replace(os.getcwd(), "/home/you").replace(str(ROOT), "/home/you")
    return re.sub(r"/[0-9a-f]{16}/", f"/{GAP}/", printed)


class Terminal:
    """Runs one page's steps in the current folder."""

    def __init__(self, earlier):
        self.earlier, self.names = earlier, {}

    def pycon(self, step):
        source = re.sub(r"(?m)^.{4}", "", step)
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            exec(compile(source + "\n", "<manual>", "single"), self.names)
        return printed.getvalue()

    def console(self, step):
        command, _, expected = step[2:].replace("\\\n", "").partition("# exits ")
        words = shlex.split(command, comments=True)
        # `run` replaces its process, and `trace` and `compare` start jobs that print.
        if words[0] != "autotune" or "--" in words or re.search(r"[|&;<>$*~]", command):
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            status, printed = done.returncode, done.stdout
        elif words[1:2] == ["tune"] and "--out" in words:
            status, printed = self._once(words, Path(words[words.index("--out") + 1]))
        else:
            status, printed = self._autotune(words)
        assert status == int(expected or 0), f"{step}{printed}"
        return printed

    def _once(self, words, out):
        """Tune, or copy what the same command and files gave another page."""
        if out.exists():
            return self._autotune(words)
        inputs = (Path(word) for word in words if os.path.exists(word))
        key = tuple(words), *(p.read_bytes() if p.is_file() else p.absolute() for p in inputs)
        if key in self.earlier:
            result, kept = self.earlier[key]
            shutil.copytree(kept, out)
            return result
        result = self._autotune(words)
        if out.is_dir():
            kept = Path.cwd().parent / f"kept-{len(self.earlier)}"
            self.earlier[key] = result, shutil.copytree(out, kept)
        return result

    def _autotune(self, words):
        with (
            mock.patch.object(sys, "argv", words),
            redirect_stdout(io.StringIO()) as printed,
            redirect_stderr(printed),
            pytest.raises(SystemExit) as end,
        ):
            main()
        return end.value.code, portable(printed.getvalue())


def true_text(text, terminal):
    """A page, with the output that its steps print now."""

    def true_block(block):
        mark, language, body = block.groups()
        before, *parts = STEP[language].split(body)
        assert parts and not before, f"a {language} block starts with a prompt:\n{body}"
        lines = []
        for step, shown in zip(parts[::2], parts[1::2], strict=True):
            printed = portable(getattr(terminal, language)(step))
            now = [line.rstrip() for line in printed.rstrip().splitlines()]
            was = shown.rstrip().splitlines()
            lines += [step[:-1], *updated(was, now, bool(mark)), *[""] * shown.endswith("\n\n")]
        return block[0].removesuffix(f"{body}```") + "\n".join([*lines, "```"])

    return BLOCK.sub(true_block, text)


def pages():
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        if marks := [mark for mark, _, _ in BLOCK.findall(page.read_text())]:
            speed = pytest.mark.live if "live" in marks else pytest.mark.heavy
            yield pytest.param(page, id=page.name, marks=speed)


@pytest.fixture(scope="module")
def earlier():
    return {}


@pytest.fixture
def terminal(earlier, tmp_path, monkeypatch):
    for name in ("examples", "profiles"):
        shutil.copytree(ROOT / name, tmp_path / "home" / name)
    monkeypatch.chdir(tmp_path / "home")
    return Terminal(earlier)


@pytest.mark.parametrize("page", list(pages()))
def test_a_page_shows_what_is_printed(page, terminal):
    with mock.patch.dict(os.environ, ENVIRONMENT | {"HOME": os.getcwd()}, clear=True):
        true = true_text(page.read_text(), terminal)
    if os.environ.get("UPDATE_MANUAL"):
        page.write_text(true)
    assert page.read_text() == true, "if the new output is right, run this with UPDATE_MANUAL=1"


@pytest.mark.parametrize(
    ("shown", "printed", "numbers_vary", "true"),
    [
        ("a|...|d", "a|b|c|d", False, "a|...|d"),
        ("a|...|d|e", "A|b|c|D|e|f", False, "A|...|D|e|f"),
        ("in ... s|b", "in 5 s|c", False, "in ... s|c"),
        ("took 5 s", "took 6 s", False, "took 6 s"),
        ("took  5 s", "took 1,206.5 s", True, "took  5 s"),
        ("took 5 s", "took 5 ms", True, "took 5 ms"),
    ],
)
def test_only_what_is_untrue_is_rewritten(shown, printed, numbers_vary, true):
    assert updated(shown.split("|"), printed.split("|"), numbers_vary) == true.split("|")


def test_steps_run_in_order_and_must_end_as_they_say(terminal):
    page = "```console\n$ echo new \\\n  > f\n$ cat f; false  # exits 1\nold\n```\n"
    page += "```pycon\n>>> for line in open('f'):\n...     line\n'old\\n'\n```\n"
    assert true_text(page, terminal) == page.replace("old", "new")
    with pytest.raises(AssertionError, match="missing"):
        true_text("```console\n$ autotune show missing\n...\n```", terminal)


def test_pages_share_a_tuning_only_if_its_files_are_the_same(tmp_path, monkeypatch):
    earlier, printed = {}, []
    for page, ratio in enumerate((0.5, 0.5, 2)):
        (home := tmp_path / str(page)).mkdir()
        monkeypatch.chdir(home)
        write_landscape(home / "l.csv", {"ring": ratio}, sizes=[64])
        terminal = Terminal(earlier)
        terminal.console("$ autotune tune --replay l.csv --no-report --out run")
        printed.append(terminal.console("$ autotune show run"))
    assert len(earlier) == 2 and printed[0] == printed[1] != printed[2]
