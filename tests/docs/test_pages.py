"""Checks the links, commands and samples of every Markdown page."""

import re
import shlex

import pytest
from google.protobuf import json_format

from endoserve.v1.findings_pb2 import Findings
from endoserve.v1.review_pb2 import Review
from endoserve_tools.docs.markdown import format_anchor
from endoserve_tools.docs.settings_reference import iterate_commands
from tests.support.paths import REPOSITORY_ROOT

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
MAX_IMAGE_BYTES = 60_000


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def list_links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))


def find_broken_links(page):
    def is_resolvable(link):
        filename, _, anchor = link.partition("#")
        target = page.parent / filename if filename else page
        if not anchor or not target.is_file():
            return target.exists() and not anchor
        headings = re.findall(r"^#+ (.+)", read_prose(target), re.MULTILINE)
        return anchor in map(format_anchor, headings)

    return [link for link in list_links(page) if not is_resolvable(link)]


@pytest.fixture(scope="module")
def flags_by_command():
    return {
        name: {flag for item in command.params for flag in (*item.opts, *item.secondary_opts)}
        for name, command in iterate_commands()
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_finds_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `x` option, again\n```sh\n# comment\n```\n"
        "[a](#the-x-option-again) [b](page.md) [c](other.md) [d](page.md#comment)"
    )
    assert find_broken_links(page) == ["other.md", "page.md#comment"]


def test_readme_links_every_page():
    readme = REPOSITORY_ROOT / "README.md"
    linked_paths = {REPOSITORY_ROOT / link.partition("#")[0] for link in list_links(readme)}
    assert set(PAGES) - linked_paths == {readme}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_use_existing_flags(page, flags_by_command):
    script = "".join(read_code_blocks(page, "sh")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\.venv/bin/)?(endoserve.*)", script, re.MULTILINE):
        name = max((name for name in flags_by_command if line.startswith(name)), key=len)
        flags = {word for word in shlex.split(line, comments=True) if word.startswith("-")}
        assert flags <= flags_by_command[name], line


@pytest.mark.parametrize(
    ("filename", "message_type"), [("README.md", Findings), ("docs/review.md", Review)]
)
def test_json_sample_matches_proto(filename, message_type):
    (sample,) = read_code_blocks(REPOSITORY_ROOT / filename, "json")
    assert json_format.Parse(sample, message_type()).polyps


def test_surveillance_sample_prints_documented_output(call_cli, tmp_path, monkeypatch):
    page = REPOSITORY_ROOT / "docs/surveillance.md"
    command, table, expected_output = (
        read_code_blocks(page, language)[0] for language in ("sh", "csv", "text")
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "polyps.csv").write_text(table)
    assert call_cli(*shlex.split(command.replace("\\\n", " "))[1:]).out == expected_output


def test_images_are_small():
    sizes = [path.stat().st_size for path in REPOSITORY_ROOT.glob("docs/images/*")]
    assert 0 < max(sizes) <= MAX_IMAGE_BYTES
