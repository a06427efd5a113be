import csv
import io
import os
import re
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.console import Console
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_services.cli.output.event_view import ReadableView
from erc_services.conversations.view import ConversationView
from erc_services.reports.files import write_reports
from erc_services.reports.table import CsvFormat
from erc_stream import ErcError
from tests.support.audio import concatenate_audio, write_audio_file
from tests.support.event_builder import EventBuilder

CHAT = "speaker,text\nA,We lost it. That is your problem.\nB,My card is 4111 1111 1111 1111. How dare you!\n"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "chat.csv").write_text(CHAT)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_table(path, events):
    with write_reports("", str(path), []) as writer:
        for event in events:
            writer.add_event(event)


def render_csv(builder):
    call = ConversationView(builder.name, 0, 1)
    for event in builder.events:
        call.add_event(event)
    return CsvFormat().render_conversation(call)


def test_analyze_writes_both_files_despite_a_bad_input_and_can_do_so_again(
    working_directory, engine, monkeypatch
):
    monkeypatch.setattr("erc_stream.engine.Engine.from_loader", lambda _: engine)
    command = [
        "analyze",
        "missing.wav",
        "chat.csv",
        "--roles=agent,customer",
        "--report=r.html",
        "--csv=t.csv",
    ]
    for _ in range(2):
        result = CliRunner().invoke(app, command)
        assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    agent, customer = read_rows(working_directory / "t.csv")
    assert (agent["emotion"], agent["start"], customer["sentiment"]) == ("", "", "negative")
    for name in "r.html", "t.csv":
        text = (working_directory / name).read_text()
        assert "That is your problem." in text and "4111" not in text
    assert sorted(path.name for path in working_directory.iterdir()) == ["chat.csv", "r.html", "t.csv"]


def test_a_row_has_its_turns_emotion_cause_alerts_and_status(tmp_path):
    call = EventBuilder("c", tags={"queue": "billing"}).add_status("state_reset").add_escalation()
    call.add_turn('Très "bien", 谢谢', "joy").add_alert("cleared").add_summary()
    write_table(tmp_path / "t.csv", call.events)
    first, agent, angry, last = read_rows(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbfconversation,")
    assert (first["status"], agent["status"], agent["emotion"]) == ("state_reset", "", "")
    assert list(angry.values()) == [
        *("c", "3", "10.0", "14.0", "caller", "customer", "How dare you!"),
        *("anger", "0.9", "negative", "-0.9", "text"),
        *("3 2", "desk", "That is your problem.", "upset", "", "", "queue: billing"),
        *("", "incomplete", str(call.events[-1].risk), "state reset", "", ""),
    ]
    assert (last["text"], last["alerts_cleared"]) == ('Très "bien", 谢谢', "upset")


@given(st.text('=+-@;,"\t\r\n a1\uff1d', min_size=1, max_size=8))
@example('=HYPERLINK("x")')
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(text):
    call = EventBuilder(text, tags=[text]).add_turn(text, speaker=text).add_turn(text, text, causes=[1])
    lines = render_csv(call.add_alert(rule=text).add_summary()).splitlines()
    assert len(lines) == 2
    for separator in ",;\t":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if re.match(r"\s*[-+=@\uff1d]", cell)]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("007", "'007"),
        ("12e4", "'12e4"),
        ("447700900123", "'447700900123"),
        ("3-4", "'3-4"),
        ("481", "481"),
        ("c-1", "c-1"),
    ],
)
def test_an_id_is_escaped_against_number_and_date_conversion(name, cell):
    assert render_csv(EventBuilder(name).add_agent_turn("Hello.").add_summary()).startswith(f"{cell},")


@pytest.mark.parametrize(
    ("report", "table", "inputs", "reason"),
    [
        ("", "./chat.csv", ["chat.csv"], "also an input"),
        ("soft.html", "", ["chat.csv"], "also an input"),
        ("hard.html", "", ["chat.csv"], "also an input"),
        ("new.html", "", ["new.html"], "also an input"),
        ("", "chat.csv", ["other.csv"], "is a recording or a transcript"),
        ("call.wav", "", ["other.wav"], "is a recording or a transcript"),
        ("out", "./out", [], "named for both"),
        ("r.html", "none/t.csv", [], "directory does not exist"),
        (".", "", [], "is a directory"),
        ("", "-", [], "not a regular file"),
        ("", "pipe", [], "not a regular file"),
        ("x" * 300, "", [], "cannot be written"),
        ("turns.csv", "", [], "use --csv"),
    ],
)
def test_a_bad_path_is_refused_and_nothing_changes(working_directory, report, table, inputs, reason):
    (working_directory / "soft.html").symlink_to("chat.csv")
    (working_directory / "hard.html").hardlink_to("chat.csv")
    write_audio_file(working_directory / "call.wav", concatenate_audio(0.3), 16_000, "pcm_s16le")
    os.mkfifo("pipe")
    before = sorted(working_directory.iterdir())
    with pytest.raises(ErcError, match=reason), write_reports(report, table, inputs):
        pass
    assert (sorted(working_directory.iterdir()), (working_directory / "chat.csv").read_text()) == (
        before,
        CHAT,
    )


def test_standard_input_is_an_input_too_and_the_refusal_comes_before_the_models(working_directory):
    command = [sys.executable, "-m", "erc_services.cli", "analyze", "-", "--csv=chat.csv", "--model=absent"]
    with (working_directory / "chat.csv").open() as chat:
        result = subprocess.run(command, stdin=chat, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"erc-stream: chat.csv: is also an input.*\n", result.stderr)


def test_an_earlier_file_survives_a_failed_or_empty_run_and_keeps_its_mode(tmp_path):
    def generate_interrupted_events():
        yield from EventBuilder("later").add_agent_turn("Hello.").add_summary().events
        raise KeyboardInterrupt

    path = tmp_path / "t.csv"
    write_table(path, EventBuilder("earlier").add_agent_turn("Hello.").add_summary().events)
    path.chmod(0o600)
    write_table(path, [])
    with pytest.raises(KeyboardInterrupt):
        write_table(path, generate_interrupted_events())
    assert ([row["conversation"] for row in read_rows(path)], list(tmp_path.iterdir())) == (
        ["earlier"],
        [path],
    )
    write_table(path, EventBuilder("later").add_agent_turn("Hello.").add_summary().events)
    assert (read_rows(path)[0]["conversation"], path.stat().st_mode & 0o777) == ("later", 0o600)


def test_a_running_report_has_no_name_on_disk_and_a_call_without_an_end_is_incomplete(tmp_path):
    with write_reports("", str(tmp_path / "t.csv"), []) as writer:
        ended = EventBuilder("ended", writer.add_event).add_turn("Hello.", "joy").add_summary()
        writer.add_event(ended.events[1])  # a duplicate
        EventBuilder("open", writer.add_event).add_turn("Hello.", "joy")
        assert not list(tmp_path.iterdir())
    assert [row["outcome"] for row in read_rows(tmp_path / "t.csv")] == ["calm", "incomplete"]


def test_input_errors_alone_make_a_new_report_and_replace_no_earlier_one(tmp_path):
    for name in "first.wav", "second-\udcff.wav":
        with write_reports(str(tmp_path / "r.html"), "", []) as writer:
            writer.add_input_error(ErcError(f"{name}: is empty"))
        assert "first.wav: is empty" in (tmp_path / "r.html").read_text()


def test_the_terminal_shows_the_outcome_its_reason_and_doubtful_words():
    events = (
        EventBuilder("c")
        .add_turn("Hello.", "joy")
        .add_status("input_incomplete", message="row 7 is bad")
        .add_summary()
        .events
    )
    view = ReadableView(Console(file=io.StringIO()))
    for event in replace(events[0], asr_confidence=0.1), *events[1:]:
        view.show_event(event)
    text = view.console.file.getvalue()
    assert "Hello. [doubtful words, 10% confidence]" in text
    assert re.search(rf"outcome +incomplete, risk {events[-1].risk} \(row 7 is bad\)", text)
