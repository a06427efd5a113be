import json
from datetime import datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream.errors import ErcError
from tests.support.event_builder import EventBuilder

NOW = datetime.now().astimezone()


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def search_history(*arguments):
    lines = run_command("search", "--json", *arguments).stdout.splitlines()
    return [(hit["conversation"], hit["turn"]) for hit in map(json.loads, lines)]


def save_events(path, call, day_count):
    events = [
        replace(event, started_at=NOW - timedelta(days=day_count)) for event in call.add_summary().events
    ]
    path.write_bytes(msgspec.json.Encoder().encode_lines(events))


@pytest.fixture
def saved_directory(tmp_path, history_location, monkeypatch):
    """It is also the directory of the SQLite file."""
    monkeypatch.setenv("ERC_HISTORY", history_location)
    monkeypatch.delenv("ERC_REDIS", raising=False)
    save_events(tmp_path / "a.jsonl", EventBuilder("a", tags={"queue": "billing"}).add_escalation(), 0)
    save_events(tmp_path / "b.jsonl", EventBuilder("b", epoch=5).add_turn("No \x1b[2J fees", "neutral"), 10)
    save_events(tmp_path / "c.jsonl", EventBuilder("c").add_turn("An old fee", "neutral"), 100)
    return tmp_path


def test_analyze_search_and_forget(saved_directory):
    for _ in range(2):
        assert "1 of the calls, which began over 90d ago" in run_command("analyze", saved_directory).stderr

    assert search_history("fee") == [("a", 1), ("b", 1)]
    assert search_history("fee", "calling") == search_history("fee", "--limit=1") == [("a", 1)]
    assert search_history("fee", "--tag=queue=billing") == search_history("fee", "--since=7d") == [("a", 1)]
    day = (NOW - timedelta(days=10)).date()
    assert (
        search_history(f"--since={day}", f"--until={day}")
        == search_history("--outcome=Calm")
        == [("b", None)]
    )
    assert search_history("--emotion=Anger") == [("a", 3)]
    assert run_command("search", "dare").stdout.endswith(
        "a  upset  #3 caller (customer) [anger]: How dare you!\n"
    )
    assert "\x1b" not in run_command("search", "no").stdout

    assert (
        run_command("forget", "a", "x").stdout
        == "a: erased from the history\nx: nothing was stored in the history\n"
    )
    assert "were erased" in run_command("analyze", saved_directory).stderr
    assert search_history("fee") == [("b", 1)]


def test_the_retention_is_kept_for_later_commands_until_it_is_changed(saved_directory):
    run_command("analyze", saved_directory, "--history-retention=365d")
    run_command("analyze", saved_directory / "a.jsonl")
    assert len(search_history("fee")) == 3

    run_command("analyze", saved_directory / "a.jsonl", "--history-retention=5d")
    run_command("analyze", saved_directory / "a.jsonl", "--history-retention=365d")
    assert search_history("fee") == [("a", 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search fee", "no history is named"),
        ("record", "no history is named"),
        ("search fee --history=typo.db", "typo.db: no such file"),
        ("forget c --history=typo.db", "typo.db: no such file"),
    ],
)
def test_a_missing_history_is_an_error_and_is_not_created(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ErcError, match=message):
        run_command(*arguments.split())
    assert list(tmp_path.iterdir()) == []
