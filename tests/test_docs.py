import re
import shutil
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pytest

import erc_stream
from erc_stream.records.chunks import decode_chunk
from erc_stream.records.status import StatusCode

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]


def read_code_blocks(page_path, language):
    text = (REPOSITORY_ROOT / page_path).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def read_heading_anchors(page_path):
    headings = re.findall(r"^#+ (.*)", page_path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "code", read_code_blocks("README.md", "python") + read_code_blocks("docs/python.md", "python"), ids=len
)
def test_python_example_prints_anger(code, tmp_path, monkeypatch, capsys):
    shutil.copy(files("erc_stream") / "demo_calls/goes-wrong.opus", tmp_path / "call.opus")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert "anger" in capsys.readouterr().out


def test_example_chunks_decode_and_cover_every_type():
    lines = read_code_blocks("docs/records.md", "json")[0].splitlines()
    assert {type(decode_chunk(line)) for line in lines} == set(get_args(erc_stream.Chunk))


def test_status_table_lists_every_code():
    text = (REPOSITORY_ROOT / "docs/records.md").read_text()
    section = text.split("### Status codes")[1].split("###")[0]
    first_cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(get_args(StatusCode))


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    for link_path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page_path.read_text()):
        target_path = page_path.parent / link_path if link_path else page_path
        assert target_path.exists(), link_path
        if anchor:
            assert anchor in read_heading_anchors(target_path)
