"""The manual's links lead somewhere, and its commands and options exist."""

import re

import pytest
import typer

from autotune.cli.app import app
from tests.support.cli import ROOT

FOLDERS = ("docs", "examples", "models", "profiles")
PAGES = [ROOT / "README.md", *(page for name in FOLDERS for page in (ROOT / name).rglob("*.md"))]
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
