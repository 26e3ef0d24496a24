"""The manual agrees with the product."""

import inspect
import re
import subprocess
import sys

import click
import pytest

import elor_dask
from elor_dask.cli.main import main
from tests.cluster.support import PATIENCE, ROOT, environment, slow

PAGES = [ROOT / "README.md", ROOT / "cluster/README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(group=main, name="elor"):
    for word, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_have_the_options_shown(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for name, command in commands():
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        for line in re.findall(rf"{name} [^`\n]*", text.replace("\\\n", " ")):
            assert set(re.findall(r"--[\w-]+", line)) <= known | {"--help"}, line


def test_the_reference_has_every_command_and_public_name():
    for name in [*dict(commands()), *elor_dask.__all__]:
        assert re.search(rf"[`.]{name}\b", REFERENCE), name


@pytest.mark.parametrize("name", ["ELOR", "OrdinalLogistic", "OrdinalSVM", "OrdinalDiscriminant"])
def test_the_reference_has_every_argument_with_its_default(name):
    for argument in inspect.signature(getattr(elor_dask, name)).parameters.values():
        assert f"`{argument.name}={argument.default!r}`".replace("'", '"') in REFERENCE


@slow
def test_getting_started_runs_as_it_is_written(tmp_path):
    text = (ROOT / "docs/getting-started.md").read_text("utf-8")
    _installing, *blocks = BLOCK.findall(text)
    for language, code in blocks:
        (tmp_path / "block").write_text(code)
        command = {"sh": ["bash", "-e"], "python": [sys.executable]}[language]
        subprocess.run(
            [*command, "block"], cwd=tmp_path, env=environment(), check=True, timeout=PATIENCE
        )
    assert (tmp_path / "scored.csv").read_text().count("\n") == 1 + 5381
