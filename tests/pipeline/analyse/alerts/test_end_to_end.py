"""Alerts with the real models, and in the commands."""

import io
import json
import subprocess
import sys
from importlib.resources import files
from threading import Event

import jsonschema
import msgspec
import pytest
from rich.console import Console
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_services.cli.output.event_view import ReadableView
from erc_stream import AlertEvent, Engine, InputError, TextChunk
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.pipeline.analyse.replay import replay_events
from tests.support.alerts import AlertSimulator, get_alert_states, write_rule_file
from tests.support.audio import concatenate_audio, create_audio_chunks
from tests.support.output_filters import filter_by_type
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def demo_events(engine):
    calls = [files("erc_stream") / "demo_calls" / name for name in ("calm.opus", "goes-wrong.opus")]
    return list(engine.analyze(*calls, roles=["customer", "agent"]))


def test_the_call_that_goes_wrong_raises_one_alert_that_quotes_the_agent(demo_events):
    [alert] = filter_by_type(AlertEvent, demo_events)
    assert (alert.conversation, alert.rule, alert.severity) == ("goes-wrong", "upset", "critical")
    assert alert.cause_speaker == "channel-2"
    assert demo_events[-1].open_alerts == (alert,)
    assert list(replay_events(demo_events, load_rules())) == demo_events
    schema = json.loads((REPOSITORY_ROOT / "schemas/event.schema.json").read_text())
    for event in alert, demo_events[-1]:
        jsonschema.validate(json.loads(msgspec.json.encode(event)), schema)


def test_dead_air_is_raised_before_the_silence_ends(engine):
    alerted = Event()

    def generate_chunks():
        yield from create_audio_chunks(concatenate_audio("thank-you", 33), rate=8_000, chunk_seconds=1)
        assert alerted.wait(120)
        yield from create_audio_chunks(concatenate_audio("thank-you", 1), rate=8_000, start_seconds=36)

    alerts = []
    for event in engine.stream(generate_chunks()):
        if isinstance(event, AlertEvent) and event.rule == "dead-air":
            alerts.append(event)
            alerted.set()
    assert [(alert.state, alert.turn) for alert in alerts] == [("raised", 1), ("cleared", 2)]


def test_a_gap_in_the_audio_raises_lost_audio(engine):
    events = engine.process(
        [
            *create_audio_chunks(concatenate_audio(1)),
            *create_audio_chunks(concatenate_audio(1), start_seconds=13),
        ]
    )
    assert [alert.message for alert in filter_by_type(AlertEvent, events)] == [
        "12.0 s of audio did not arrive"
    ]


def test_an_alert_quotes_no_card_number(engine):
    text = "This is outrageous! I am furious! You charged 4111 1111 1111 1111 twice, you thieves!"
    events = list(engine.process([TextChunk(conversation="call", text=text)] * 2))
    assert filter_by_type(AlertEvent, events)
    assert not any(
        "4111" in alert.text + (alert.cause_text or "") for alert in filter_by_type(AlertEvent, events)
    )


def test_the_terminal_names_an_alerts_cause_as_it_names_turns(demo_events):
    view = ReadableView(Console(file=io.StringIO(), width=200))
    for event in demo_events:
        view.show_event(event)
    assert "set off by agent, turn 5" in view.console.file.getvalue()


def test_the_terminal_shows_an_alert_as_text(demo_events):
    [alert] = filter_by_type(AlertEvent, demo_events)
    view = ReadableView(Console(file=io.StringIO(), width=200))
    view.show_event(
        msgspec.structs.replace(alert, message="[red]\x1b[2J", cause_text="\x1b]0;x", cause_speaker="\x1b")
    )
    view.show_event(demo_events[-1])
    output = view.console.file.getvalue()
    assert "ALERT      upset (critical): [red]" in output and "\x1b" not in output
    assert "upset: raised once, and not cleared" in output


@pytest.mark.parametrize("command", [["analyze", "call.wav"], ["demo"], ["mic"], ["worker"]], ids=str)
def test_each_command_checks_its_rules_first(command, tmp_path):
    result = CliRunner().invoke(app, command, env={"ERC_RULES": str(write_rule_file(tmp_path, "[rules.a]"))})
    assert isinstance(result.exception, InputError) and 'rule "a"' in str(result.exception)


def test_the_engine_refuses_a_misspelt_label(tmp_path):
    with pytest.raises(InputError, match='did you mean "anger"'):
        Engine(
            rules=write_rule_file(tmp_path, '[rules.a]\nwhen = "emotion"\nemotions = ["angr"]'), device="cpu"
        )


def test_a_backtest_of_saved_events_loads_no_model_and_survives_bad_rows(tmp_path):
    call = AlertSimulator()
    call.add_turn(0.97)
    call.add_turn(gap_seconds=12)
    call.add_summary()
    lines = [msgspec.json.encode(event) for event in call.events]
    unknown_event = json.dumps(json.loads(lines[0]) | {"type": "new"}).encode()
    saved = b"\n".join([*lines[:2], lines[1], b'{"cut', unknown_event, *lines[2:], *lines])
    rules = write_rule_file(tmp_path, '[rules.gap]\nwhen = "dead_air"\nseconds = 10')
    command = [sys.executable, "-X", "importtime", "-m", "erc_services.cli", "backtest", rules, "-", "--json"]
    result = subprocess.run([*command, tmp_path / "missing"], input=saved, capture_output=True)

    alerts = msgspec.json.Decoder(AlertEvent).decode_lines(result.stdout)
    assert get_alert_states(alerts) == [("gap", "raised"), ("gap", "cleared")] * 2
    stderr = result.stderr.decode()
    assert result.returncode == 1 and "standard input, row 4" in stderr and "missing: no such file" in stderr
    assert "2 of 2 (100.0%)" in stderr and " torch\n" not in stderr


def test_phrase_rules_give_the_same_alerts_on_a_transcript_and_on_its_saved_events(tmp_path):
    (tmp_path / "call.csv").write_text("speaker,text\nagent,Hello\ncustomer,Cancel my\ncustomer,acount.\n")
    rules = write_rule_file(
        tmp_path,
        '[rules.leaving]\nwhen = "phrase"\nphrases = ["cancel my account"]\nroles = ["customer"]\n'
        '[rules.notice]\nwhen = "missing_phrase"\nphrases = ["recorded"]\nroles = ["agent"]\nwithin = 30',
    )

    def run_command(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--json", "--device=cpu"]).stdout

    (tmp_path / "events.jsonl").write_text(run_command("analyze", tmp_path / "call.csv"))
    live, replayed = (
        run_command("backtest", rules, tmp_path / name) for name in ("call.csv", "events.jsonl")
    )
    alerts = msgspec.json.Decoder(AlertEvent).decode_lines(live)
    assert get_alert_states(alerts) == [("leaving", "raised"), ("notice", "raised")]
    assert replayed == live


def test_a_backtest_analyses_what_is_not_saved_events(tmp_path):
    (tmp_path / "call.csv").write_text("text,start,end\nHello,0,1\nAre you there?,15,16\n")
    rules = write_rule_file(tmp_path, '[rules.gap]\nwhen = "dead_air"\nseconds = 10')
    result = CliRunner().invoke(app, ["backtest", str(rules), str(tmp_path / "call.csv"), "--device=cpu"])
    assert "gap (warning): nobody has spoken for 10 s [0:11, turn 1]" in result.stdout
    assert "1 of 1 (100.0%)" in result.stdout
