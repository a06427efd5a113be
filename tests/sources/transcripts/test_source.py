import io
import json
import os
import sys

import pytest

from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, EndChunk, PauseChunk, TextChunk
from erc_stream.sources.files import open_source
from erc_stream.sources.roles import parse_roles
from erc_stream.sources.transcripts.rows import MAX_LINE_LENGTH
from erc_stream.sources.transcripts.source import MAX_OPEN_CONVERSATIONS
from erc_stream.sources.transcripts.subtitles import MAX_CHARACTERS

TURNS = [("Caller", 1.5, 3.0, "You billed me twice, café & all."), ("Desk", 63.25, 65.0, "10:30 works.")]
FIRST, SECOND = (turn[-1] for turn in TURNS)
SAVED_TRANSCRIPTS = {
    "plain.csv": f'speaker,start,end,text\nCaller,1.5,3,"{FIRST}"\nDesk,63.25,65,{SECOND}\n',
    "spreadsheet.CSV": "\ufeffsep=;\r\nCalls, March;;;\r\n;;;\r\n Speaker ;START;End;Text;\r\n"
    f"Caller;1,5;3,000;{FIRST};\r\n\r\n;;;\r\nDesk;63,25;65;{SECOND};",
    "clock.tsv": f"text\tspeaker\tstart\tend\n{FIRST}\tCaller\t0:01.5\t3s\n"
    f"text\tspeaker\tstart\tend\n{SECOND}\tDesk\t00:01:03,250\t1:05\n",
    "spaced.csv": f'type, speaker, start, end, text\rin, Caller, 1.5, 3, "{FIRST}"\r'
    f"out, Desk, 63.25, 65, {SECOND}",
    "rows.jsonl": f'\ufeff{{"Speaker":"Caller","start":1.5,"end":3,"text":"{FIRST}","role":null}}\r\n\n'
    f'{{"speaker":"Desk","start":"1:03.25","end":"65","TEXT":"{SECOND}","mood":[]}}',
    "voices.vtt": "\ufeffWEBVTT\r\n\r\nNOTE a remark\r\n\r\nid/2\r\n1:03.250 --> 01:05.000 align:start\r\n"
    f"<v.loud Desk>{SECOND}\r\n\r\n00:01.500 --> 00:02.000\r\n"
    "<v Caller>You <i>billed</i>\r\nme twice,</v>\r\n\r\n"
    "00:02.000 --> 00:03.000\r\n<v Caller>café &amp; all.</v>\r\n",
    "names.srt": "\n1\n00:00:01,500 --> 00:00:02,000\nCaller: You billed me twice,\n\n"
    f"2\n00:00:02,000 --> 00:00:03,000\ncafé & all.\n\n3\n00:01:03,250 --> 00:01:05,000\nDesk: {SECOND}\n",
}


@pytest.fixture
def read_transcript(tmp_path):
    """Returns a function that writes a file, reads it, and returns its chunks and its error."""

    def read_transcript(name, content, roles=""):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        chunks = []
        try:
            for chunk in open_source(path, parse_roles(roles)):
                chunks.append(chunk)
        except InputError as error:
            return chunks, str(error).removeprefix(f"{tmp_path}/")
        return chunks, None

    return read_transcript


def get_fields(chunks, *names):
    rows = [tuple(getattr(c, name) for name in names) for c in chunks if isinstance(c, TextChunk)]
    return rows if len(names) > 1 else [row[0] for row in rows]


def format_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def format_srt(*texts):
    return "".join(
        f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{text}\n\n" for n, text in enumerate(texts, 1)
    )


@pytest.mark.parametrize("name", SAVED_TRANSCRIPTS)
def test_every_way_of_saving_gives_the_same_turns(read_transcript, name):
    chunks, error = read_transcript(name, SAVED_TRANSCRIPTS[name])
    assert (get_fields(chunks, "speaker", "start", "end", "text"), error) == (TURNS, None)
    assert chunks[-1] == EndChunk(conversation=name.split(".")[0])


@pytest.mark.parametrize("name", SAVED_TRANSCRIPTS)
def test_standard_input_is_detected_by_its_content(monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED_TRANSCRIPTS[name].encode())))
    source = open_source("-")
    assert (source.is_media, source.get_progress()) == (False, None)
    assert get_fields(list(source), "speaker", "start", "end", "text") == TURNS


def test_piped_rows_are_yielded_as_they_come(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "wb", buffering=0) as producer:
        monkeypatch.setattr(sys, "stdin", stdin)
        producer.write(b'{"text":"first"}\n')
        chunks = iter(open_source("-"))
        assert next(chunks).text == "first"
        producer.write(b'{"text":"second"}\n')
        assert next(chunks).text == "second"
        producer.close()
        assert list(chunks) == [EndChunk(conversation="stdin")]


def test_a_lone_text_column_keeps_its_commas_quotes_and_line_breaks(read_transcript):
    chunks, error = read_transcript("a.csv", 'text\nWell, no; never\n"Two\n""lines"""\n')
    assert (get_fields(chunks, "text"), error) == (["Well, no; never", 'Two\n"lines"'], None)


def test_times_with_thousands_or_no_value(read_transcript):
    chunks, error = read_transcript("a.csv", "start;text\n1,250.5;a\n1.250,5;b\n1\xa0250,5;c\nN/A;d\n")
    assert (get_fields(chunks, "start"), error) == ([1250.5, 1250.5, 1250.5, None], None)


def test_numbers_serve_as_names_and_tags_are_kept(read_transcript):
    chunks, _ = read_transcript(
        "a.jsonl", format_json_lines({"conversation": 7, "speaker": 0, "text": 42, "id": 1})
    )
    assert get_fields(chunks, "conversation", "speaker", "text", "id") == [("7", "0", "42", 1)]
    chunks, _ = read_transcript("a.csv", 'text,tags\na,billing\nb,"{""queue"":""billing""}"\n')
    assert get_fields(chunks, "tags") == [["billing"], {"queue": "billing"}]


def test_a_json_row_with_a_type_is_any_chunk(read_transcript):
    audio = {"type": "audio", "speaker": "a", "start": 0, "encoding": "mulaw", "rate": 8000, "data": "//8="}
    chunks, error = read_transcript(
        "a.jsonl", format_json_lines(audio, {"type": "pause"}, {"type": "end"}, {"text": "late"}), "agent"
    )
    assert [type(chunk) for chunk in chunks] == [AudioChunk, PauseChunk, EndChunk]
    assert (chunks[0].data, chunks[0].role) == (b"\xff\xff", "agent")
    assert error.startswith("a.jsonl, row 4: its conversation has ended")


def test_each_conversation_ends_at_its_last_row(read_transcript):
    chunks, _ = read_transcript("a.csv", "conversation,text\nx,1\ny,2\nx,3\nz,4\ny,5\n")
    assert "".join(getattr(c, "text", c.conversation) for c in chunks) == "13x4z25y"


def test_a_pipe_ends_its_stalest_conversation_when_too_many_are_open(monkeypatch):
    rows = format_json_lines(*({"conversation": n, "text": "hi"} for n in range(MAX_OPEN_CONVERSATIONS + 1)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    chunks = list(open_source("-"))
    assert chunks[MAX_OPEN_CONVERSATIONS].conversation == "0"
    assert "ended early" in chunks[MAX_OPEN_CONVERSATIONS].incomplete
    assert len(chunks) == 2 * (MAX_OPEN_CONVERSATIONS + 1)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            "conversation,speaker,text\nx,a,.\nx,b,.\nx,A,.\nx,c,.\ny,b,.",
            ["customer", "agent", "customer", None, "customer"],
        ),
        ("speaker,role,text\na,Agent,.\nb,,.\na,,.", ["agent", "customer", "agent"]),
        ("speaker,text\nAgent,.\nb,.", ["agent", "customer"]),
        ("role,text\nagent,.\ncustomer,.", ["agent", "customer"]),
        ("speaker,start,text\na,soon,.\nb,1,.\na,2,.", ["agent", "customer"]),
        ("text\n.\n.", [None, None]),
    ],
    ids=["by appearance", "own role wins", "named for a role", "roles only", "bad first row", "no speakers"],
)
def test_roles(read_transcript, table, expected):
    assert get_fields(read_transcript("a.csv", table, "customer,agent")[0], "role") == expected


def test_parse_roles():
    assert parse_roles("customer, Agent") == ["customer", "agent"]
    assert parse_roles(" ") == []
    for text in ("caller,agent", ",agent"):
        with pytest.raises(InputError, match="is not a role: use customer"):
            parse_roles(text)


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.csv", b"soon,,4111", '"start" is not a time'),
        ("a.csv", b"1:75,,4111", '"start" is not a time'),
        ("a.csv", b'"1,250",,4111', "thousands or decimals"),
        ("a.csv", b"1,boss,4111", '"role" must be one of'),
        ("a.csv", b"1,,4111, and more", "4 cells under 3 columns"),
        ("a.csv", b'1,,"4111', "quote is never closed"),
        ("a.csv", b"1", 'no "text" field'),
        ("a.csv", b"1,," + b"4111" * 6_000, "length <= 20000"),
        ("a.csv", b"1,," + b"4111" * 60_000, "too long"),
        ("a.csv", b"4" * (2 * MAX_LINE_LENGTH + 5), "longer than"),
        ("a.jsonl", b'{"text":"4111', "not a complete JSON object"),
        ("a.jsonl", b'{"a":' * 5_000, "not a complete JSON object"),
        ("a.jsonl", b"4111", "not a complete JSON object"),
        ("a.jsonl", b'{"remark":"4111"}', 'no "text" field'),
        ("a.jsonl", b'{"text":["4111"]}', "$.text"),
        ("a.jsonl", b'{"type":"4111"}', 'no "text" field'),
        ("a.jsonl", b'{"text":"4111","start":2,"end":1}', "before `start`"),
        ("a.jsonl", b'{"text":"caf\\udce9 4111"}', "not UTF-8"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_row_is_named_not_quoted_and_costs_no_other(read_transcript, name, bad, cause):
    before, after = {
        "a.csv": (b"start,role,text\n0,,before\n", b'\n2,,next\n3,,"last"\n'),
        "a.jsonl": (b'\n{"text":"before"}\n', b'\n{"text":"next"}\n{"text":"last"}\n'),
    }[name]
    chunks, error = read_transcript(name, before + bad + after)
    assert get_fields(chunks, "text") == ["before", "next", "last"]
    assert chunks[-1].incomplete.startswith("row 3 was rejected")
    assert error.startswith(f"{name}, row 3: ")
    assert cause in error
    assert "4111" not in error


def test_only_the_first_bad_rows_are_named_and_a_long_run_of_them_ends_the_reading(read_transcript):
    _, error = read_transcript("a.jsonl", "nonsense\n" * 5_000)
    assert error.count("row ") == 3
    assert error.endswith("and 997 more; stopped after 1,000 consecutive bad rows")


def test_a_bad_cue_costs_no_other(read_transcript):
    chunks, error = read_transcript(
        "a.srt", format_srt("A: one", "B: two", "C: three").replace("00:00:02,900", "soon")
    )
    assert get_fields(chunks, "text") == ["one", "three"]
    assert error.startswith("a.srt, line 5: not a cue")


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["A: Yes.", "The thing is: no.", "10:30 works"], [("A", "Yes. The thing is: no. 10:30 works")]),
        (["- Speaker 1: Hello?\n- Speaker 2: Hi."], [("Speaker 1", "Hello?"), ("Speaker 2", "Hi.")]),
        (["<v A>Note: this</v> <v B>that"], [("A", "Note: this"), ("B", "that")]),
        (["spk_0: I said\nthis: no", "[spk_1]: Oh."], [("spk_0", "I said this: no"), ("spk_1", "Oh.")]),
        (["<v\xa0A>Yes."], [("A", "Yes.")]),
        (["It broke", "again.", "Sorry."], [("speaker", "It broke again."), ("speaker", "Sorry.")]),
    ],
)
def test_speakers_in_cues(read_transcript, cues, expected):
    assert get_fields(read_transcript("a.srt", format_srt(*cues))[0], "speaker", "text") == expected


def test_a_long_speech_is_not_joined_into_one_turn(read_transcript):
    assert get_fields(read_transcript("a.srt", format_srt(*["A: on"] * 45))[0], "start") == [1, 31]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", "", "is empty"),
        ("a.wav", "Just some notes.", "is not audio, video or a transcript"),
        ("a.pdf", b"%PDF-1.4\n\0\1\2" * 99, "is a PDF"),
        ("a.csv", "speaker,remark\na,4111\n", 'no "text" column (found: speaker, remark)'),
        ("a.csv", "a,my card is 4111\n", 'no "text" column: '),
        ("a.csv", "Agent,Hello there\n", 'no "text" column: '),
        ("a.txt", "Who\tRemark\nA\tb\n", 'no "text" column (found: Who, Remark)'),
        ("a.csv", "text,Text\na,b\n", 'two "text" columns'),
        ("a.csv", "text\n\n", "has no turns"),
        ("a.json", '[\n{"text":"a"},\n{"te', "is truncated or not valid JSON, at line 3"),
        ("a.vtt", "hello", "is not WebVTT or SRT"),
        ("a.vtt", "WEBVTT\n", "has no turns"),
        ("a.vtt", "WEBVTT" + "\n" * MAX_CHARACTERS, "split it"),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_that_cannot_be_used_gives_one_line_and_no_chunks(read_transcript, name, content, cause):
    chunks, error = read_transcript(name, content)
    assert chunks == []
    assert error.startswith(f"{name}: ")
    assert cause in error
    assert "\n" not in error


def test_a_missing_file_and_a_directory_are_refused_at_once(tmp_path):
    with pytest.raises(InputError, match=r"gone\.wav: no such file"):
        open_source(tmp_path / "gone.wav")
    with pytest.raises(InputError, match="is a directory"):
        open_source(tmp_path)
