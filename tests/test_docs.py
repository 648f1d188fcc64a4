"""The manual's links lead somewhere, its commands and options exist, and its pages show output."""

import re

import pytest
import typer

from autotune.cli.app import app
from tests.support.cli import ROOT
from tests.test_manual import BLOCK, GAP, STEP

FOLDERS = ("docs", "examples", "models", "profiles")
PAGES = [ROOT / "README.md", *(page for name in FOLDERS for page in (ROOT / name).rglob("*.md"))]
# Their commands need a GPU, take minutes, or print nothing that teaches.
NO_OUTPUT = ("architecture.md", "figures.md", "gpu-check.md")
GUIDE = [ROOT / "README.md", *sorted(p for p in ROOT.glob("docs/*.md") if p.name not in NO_OUTPUT)]
GROUP = typer.main.get_command(app)
COMMANDS = {name: GROUP.get_command(GROUP.context_class(GROUP), name) for name in GROUP.commands}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def options_of(name):
    return {"--help", *(option for param in COMMANDS[name].params for option in param.opts)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_names_only_what_exists(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for name, rest in re.findall(r"(?:^|`|&& )autotune ([a-z]+) ([^`\n&|#]*)", text, re.MULTILINE):
        if name in COMMANDS:
            assert set(re.findall(r"--[\w-]+", f" {rest}".split(" -- ")[0])) <= options_of(name), (
                rest
            )


def output_before_second_heading(text):
    """The lines of tested output with which a page opens."""
    fence_or_heading = re.finditer(r"(?ms)^```.*?^```$|^(#+) ", text)
    _, second, *_ = *(found.start() for found in fence_or_heading if found[1]), len(text)
    return [
        line
        for _, language, body in BLOCK.findall(text[:second])
        for line in STEP[language].sub("", body).splitlines()
        if line not in ("", GAP)
    ]


@pytest.mark.parametrize("page", GUIDE, ids=lambda page: page.name)
def test_a_guide_page_opens_with_tested_output(page):
    assert output_before_second_heading(page.read_text())


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("# A\n```sh\n# no heading\n```\n```console\n$ a \\\n  b\nc\n```\n## B\n", ["c"]),
        ("# A\n## B\n```console\n$ a\nc\n```\n", []),
        ("# A\n```console\n$ a\n...\n```\n```sh\nc\n```\n", []),
    ],
)
def test_only_early_and_tested_output_counts(text, output):
    assert output_before_second_heading(text) == output


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in ROOT.glob("docs/*.md") if f"(docs/{p.name})" not in readme] == []


def test_the_architecture_names_only_code_that_exists():
    text = (ROOT / "docs" / "architecture.md").read_text()
    source = "\n".join(path.read_text() for path in (ROOT / "autotune").rglob("*.py"))
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    names = re.findall(r"`([A-Z][a-z]+\w*|[a-z]+_[a-z_]+)(?:\.\w+)?`", text)

    assert paths and names
    assert [
        p for p in paths if not ((ROOT / p).exists() or (ROOT / "autotune" / p).exists())
    ] == []
    assert [name for name in names if not re.search(rf"(class|def) {name}\b", source)] == []
