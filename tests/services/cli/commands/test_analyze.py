import json
import subprocess

from tests.services.cli.command import COMMAND
from tests.sources.samples import OFFSETS, ROLES, format_lines
from tests.support.audio import concatenate_audio, write_audio_file


def test_each_bad_file_gets_one_error_line_and_the_others_are_analysed(tmp_path):
    write_audio_file(tmp_path / "good.wav", concatenate_audio(0.5, "sentence", 0.5), 16_000, "pcm_s16le")
    wav_bytes = write_audio_file(
        tmp_path / "cut.wav", concatenate_audio(0.5, "reply", 5), 16_000, "pcm_s16le"
    ).read_bytes()
    (tmp_path / "cut.wav").write_bytes(wav_bytes[: len(wav_bytes) * 3 // 4])
    (tmp_path / "empty.mp3").touch()
    (tmp_path / "sheet.pdf").write_bytes(b"%PDF-1.7\n\x00\x01" * 50)
    (tmp_path / "chat.csv").write_text("speaker,text\nA,Hello there\n")
    names = ["missing.wav", "empty.mp3", "good.wav", "sheet.pdf", "cut.wav", "chat.csv"]
    result = subprocess.run(
        [*COMMAND, "analyze", "--json", *names], cwd=tmp_path, capture_output=True, text=True
    )

    assert result.returncode == 1
    events = [json.loads(line) for line in result.stdout.splitlines()]
    for event_type in ("turn", "summary"):
        assert [event["conversation"] for event in events if event["type"] == event_type] == [
            "good",
            "cut",
            "chat",
        ]
    lines = result.stderr.splitlines()
    for line, expected_text in zip(
        lines, ["missing.wav", "empty.mp3", "--roles", "sheet.pdf", "cut.wav"], strict=True
    ):
        assert expected_text in line


def test_piped_lines_are_analysed_before_the_input_ends():
    arguments = [*COMMAND, "analyze", "-", "--json", "--roles", "agent,customer"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for speaker, role in (("A", "agent"), ("B", "customer")):
            process.stdin.write(json.dumps({"speaker": speaker, "text": "Hello."}).encode() + b"\n")
            assert json.loads(process.stdout.readline())["role"] == role
        remaining_output, _ = process.communicate()
    assert json.loads(remaining_output.splitlines()[-1])["type"] == "summary"
    assert process.returncode == 0


def test_an_export_is_analysed_with_options_and_its_saved_events_give_a_report_without_a_model(tmp_path):
    (tmp_path / "calls").mkdir()
    table = format_lines('1/7/2027 14:0{minute}:05,{name},"{text}"', "When,Author,Message")
    (tmp_path / "calls" / "chat.csv").write_text(table + "soon,Maria,Goodbye\n", "cp1252")
    (tmp_path / "calls" / "scan.json").write_bytes(b"%PDF-1.7")
    options = ["--role", "Maria=agent", "--column", "start=When", "--date-order", "dmy", "--timezone", "UTC"]
    first = subprocess.run(
        [*COMMAND, "analyze", "calls", "--json", "--report", "first.html", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    events = [json.loads(line) for line in first.stdout.splitlines()]
    turns = [(event["role"], event["start"]) for event in events if event["type"] == "turn"]
    assert (first.returncode, turns) == (1, list(zip(ROLES, OFFSETS, strict=True)))
    assert events[0]["started_at"] == "2027-07-01T14:00:05Z"
    assert "input_incomplete" in [event.get("code") for event in events]
    assert 'start="When"' in first.stderr
    assert '"Renée" is customer' in first.stderr
    assert "scan.json: is a PDF" in (tmp_path / "first.html").read_text()

    (tmp_path / "events.jsonl").write_text(first.stdout)
    second = subprocess.run(
        [*COMMAND, "analyze", "events.jsonl", "--json", "--report", "second.html", "--model", "missing"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, "")
    assert "Cancel my account" in (tmp_path / "second.html").read_text()
