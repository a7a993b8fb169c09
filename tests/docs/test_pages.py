"""What can be held to the product without running a command."""

import re
import shlex

import pytest
import typer
from snakemake.cli import get_argument_parser

from maxparity.cli import app
from maxparity.cli.arguments import gather_settings
from maxparity.plan.settings.config import parse_config
from maxparity.records.verdict import Finding, Verdict
from support.checkout import ROOT
from support.manual import FENCED, PAGES, blocks_of


def prose(path):
    return FENCED.sub("", path.read_text())


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(ROOT / page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if f"]({page})" not in readme] == ["README.md"]


def commands():
    for page in PAGES:
        for block in (block for block in blocks_of(page) if block.language == "sh"):
            for line in block.text.splitlines():
                words = shlex.split(line.removeprefix("pixi run "), comments=True)
                is_synopsis = "[--" in line
                if words[:1] in (["maxparity"], ["snakemake"]) and not is_synopsis:
                    yield pytest.param(words, id=f"{page}: {line[:60]}")


@pytest.mark.parametrize("words", list(commands()))
def test_every_command_has_known_options_and_valid_settings(words):
    if words[0] == "snakemake":
        pairs = get_argument_parser().parse_args(words[1:]).config or []
    else:
        command = typer.main.get_command(app).commands[words[1]]
        given = command.make_context(words[1], words[2:]).params.get("settings") or []
        passed_on = words[words.index("--") + 1 :] if "--" in words else []
        get_argument_parser().parse_args(passed_on)
        pairs = list(given[: len(given) - len(passed_on)])
    parse_config(*gather_settings(ROOT / "config/config.yaml", pairs, {}))


def test_every_command_and_field_is_described():
    commands, fields = ((ROOT / f"docs/{name}.md").read_text() for name in ("commands", "verdict"))
    for name, command in typer.main.get_command(app).commands.items():
        assert command.hidden or f"`{name}`" in commands
    for name, field in (Verdict.model_fields | Finding.model_fields).items():
        assert f"`{field.alias or name}`" in fields
