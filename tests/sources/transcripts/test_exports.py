import io
import json
import random
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from erc_stream.errors import InputError
from erc_stream.records.chunks import EndChunk, PauseChunk, TextChunk
from erc_stream.sources.files import open_source
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.options import ReadOptions
from erc_stream.sources.roles import find_role, parse_roles
from erc_stream.sources.transcripts.cleanup import html_to_text
from tests.sources.samples import (
    EPOCH_SECONDS,
    EXPORTS,
    OFFSETS,
    ROLES,
    ROLL_UP_CAPTIONS,
    TEXTS,
    WHISPER,
    build_archive,
    build_workbook,
    format_lines,
)

UNLABELLED_TABLE = format_lines('{name},"{text}"', "speaker,text")


def read_source(source):
    chunks, error = [], None
    try:
        chunks.extend(source)
    except InputError as caught:
        error = str(caught)
    turns = [chunk for chunk in chunks if isinstance(chunk, TextChunk)]
    return SimpleNamespace(
        error=error,
        notices="\n".join(source.notices),
        incomplete={chunk.conversation: chunk.incomplete for chunk in chunks if isinstance(chunk, EndChunk)},
        **{name: [getattr(turn, name) for turn in turns] for name in TextChunk.__struct_fields__},
    )


def read_file(name, content, roles="", **options):
    input_file = InputFile(name, io.BytesIO(content if isinstance(content, bytes) else content.encode()))
    return read_source(
        open_source(input_file, parse_roles(roles), options=ReadOptions(**{"timezone": "UTC"} | options))
    )


def read_times(*values, **options):
    return read_file("a.tsv", "start\ttext\n" + "".join(f"{value}\thi\n" for value in values), **options)


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_same_turns_roles_and_times_without_options(name):
    result = read_file(name, EXPORTS[name])
    assert (result.error, result.text, result.role, result.start) == (None, TEXTS, ROLES, OFFSETS)
    assert set(result.started_at) == {datetime.fromtimestamp(EPOCH_SECONDS, UTC)}
    assert list(result.incomplete.values()) == [None]


@pytest.mark.parametrize("name", sorted(EXPORTS.keys() - {"newest-first.csv"}))
def test_each_export_is_recognised_on_standard_input(monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EXPORTS[name])))
    result = read_source(open_source("-"))
    assert (result.error, result.text, result.role, result.start) == (None, TEXTS, ROLES, OFFSETS)


def test_the_columns_used_and_ignored_are_named():
    result = read_file(
        "a.csv", "Chat ID,Queue,Mood,Message\n1,billing,x,Hi\n,billing,x,Hello\n2.0,sales,y,Bye\n"
    )
    assert (result.conversation, result.tags[-1]) == (["1", "1", "2"], {"queue": "sales"})
    assert (
        result.notices == 'columns used: text="Message", conversation="Chat ID", queue="Queue"; ignored: Mood'
    )


def test_the_column_option_outranks_the_usual_names():
    table, columns = "Person,Message,Remark\nA,no,yes\n", {"text": "remark", "speaker": "Person"}
    for name, content in [
        ("a.csv", table),
        ("a.txt", table),
        ("a.json", '[{"Person":"A","text":"no","Remark":"yes"}]'),
    ]:
        result = read_file(name, content, columns=columns)
        assert (result.speaker, result.text) == (["A"], ["yes"])
    assert (
        'no "Who" column for --column speaker' in read_file("a.csv", table, columns={"speaker": "Who"}).error
    )


def test_an_id_that_different_messages_share_is_not_a_resend():
    result = read_file("a.csv", "id,text\n7,a\n7,b\n8,c\n8,c\n")
    assert result.id == ["7", None, "8", "8"]
    assert "--column conversation=id" in result.notices


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["14:00:05", "14:01:05"], [0, 60]),
        (["23:59:30", "00:00:30"], [0, 60]),
        (["14:00", "14:03"], [0, 180]),
        (["11:59 AM", "12:01 p.m."], [0, 120]),
        (["00:00:05", "01:00:05"], [5, 3605]),
        (["1:15", "14:00"], [75, 840]),
        (["1801058405", "nan", "1801058465.5"], [0, None, 60.5]),
        (["2027-01-07T14:00:00+01:00", "2027-01-07 13:01:00Z", "Jan 7 2027 8:02 AM EST"], [0, 60, 120]),
        (["2027-01-07 14:00 GMT+1", "2027-01-07 13:01 GMT"], [0, 60]),
        (["1/7/2027 23:59", "1/8/2027 00:01"], [0, 120]),
        (["7/1/2027 23:59", "8/1/2027 00:01"], [0, 120]),
    ],
)
def test_times_count_from_the_start_of_the_conversation(values, expected):
    result = read_times(*values)
    assert (result.start, result.error) == (expected, None)


def test_an_ambiguous_date_is_named_and_not_guessed():
    result = read_times("1/7/2027 14:00")
    assert (result.started_at, result.error) == ([None], None)
    assert '"1/7/2027 14:00"' in result.notices
    assert "--date-order" in result.notices
    assert read_times("1/7/2027 14:00", date_order="dmy").started_at[0].month == 7
    assert read_times("1/7/2027 14:00", date_order="mdy").started_at[0].month == 1
    assert read_times("2027-01-07 14:00", date_order="dmy").started_at[0].month == 1


def test_another_row_can_settle_the_date_order():
    result = read_file("a.csv", "chat,time,text\nx,1/7/2027 14:00,a\ny,13/7/2027 14:00,b\n")
    assert [started_at.month for started_at in result.started_at] == [7, 7]


def test_the_time_zone_applies_across_a_change_of_offset():
    result = read_times("2027-03-28 01:59", "2027-03-28 03:01", timezone="Europe/Paris")
    assert (result.start, result.started_at[0]) == ([0, 120], datetime(2027, 3, 28, 0, 59, tzinfo=UTC))


def test_a_column_name_can_give_the_unit_or_the_zone():
    assert read_file("a.csv", "start_ms,endMs,text\n1500,2500,a\n").end == [2.5]
    result = read_file("a.csv", "Time (UTC),text\n2027-01-27 14:00,a\n", timezone="Asia/Tokyo")
    assert result.started_at == [datetime(2027, 1, 27, 14, tzinfo=UTC)]


def test_shuffled_rows_give_the_same_conversations():
    rows = [f"c{n % 5},{1_801_058_405 + 7 * n},{['Agent', 'Jo'][n % 2]},turn {n}" for n in range(40)]

    def read_turns():
        result = read_file("a.csv", "\n".join(["chat,time,author,text", *rows]))
        turns = zip(result.conversation, result.start, result.role, result.text, strict=True)
        return sorted(turns, key=lambda turn: turn[0])

    expected = read_turns()
    for seed in range(10):
        random.Random(seed).shuffle(rows)
        assert read_turns() == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("<p>No <b>way</b>!</p><p>Tom &amp; I<br/>left&nbsp;&#128545;</p>", "No way! Tom & I left 😡"),
        ('<style>p {x: y}</style><a href="http://x">this</a>', "this"),
        ("I <3 you, 2 < 3 & a <b or c> d <me@x.org> R&D", "I <3 you, 2 < 3 & a <b or c> d <me@x.org> R&D"),
    ],
)
def test_html_becomes_text(message, expected):
    assert html_to_text(message) == expected


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("agent", ["Operator", "BOT", "Agent Maria", "Maria (agent)", "Customer Service", "agent_2"]),
        ("customer", ["Visitor 4711", "end-user", "Jo (Customer)", "Cliente"]),
        (None, ["Maria", "Customer Success", "Team Lead Jo", "speaker-1"]),
    ],
)
def test_role_names(expected, names):
    assert [find_role(name) for name in names] == [expected] * len(names)


@pytest.mark.parametrize("roles", ["", "customer", "customer,agent", "agent"])
def test_a_speaker_named_for_a_role_has_it(roles):
    assert read_file("a.csv", format_lines('{role},"{text}"', "speaker,text"), roles).role == ROLES


@pytest.mark.parametrize("roles", ["customer,agent", "agent,customer", "customer", "agent"])
def test_the_words_correct_the_order_and_the_assignment_is_reported(roles):
    result = read_file("a.csv", UNLABELLED_TABLE, roles)
    assert result.role == ROLES
    assert '"Maria" is agent' in result.notices


@pytest.mark.parametrize("speaker_roles", [{"MARIA": "agent"}, {"Rene\u0301e": "customer"}])
def test_naming_one_of_two_speakers_settles_both(speaker_roles):
    assert read_file("a.csv", UNLABELLED_TABLE, speaker_roles=speaker_roles).role == ROLES


def test_nobody_is_a_customer_when_in_doubt():
    result = read_file("a.csv", UNLABELLED_TABLE)
    assert (set(result.role), "--role" in result.notices) == ({None}, True)
    assert read_file("a.txt", "A: Let me check.\nB: Fine.", "customer,agent").role == [None, None]
    assert read_file("a.txt", "Agent: Hi.\nJo: Hi.\nSam: Hi.").role == ["agent", None, None]
    assert read_file("a.txt", "Bot: Hi.\nSam: How can I help?").role == ["agent", None]
    assert read_file("a.txt", "Bot: Hi.\nSam: How can I help?\nJo: Hi.").role == [
        "agent",
        "agent",
        "customer",
    ]


def test_an_unknown_role_value_is_rejected_until_it_is_mapped():
    table = "speaker,role,text\nA,Tier one,Hi\n"
    assert '--role "Tier one=agent"' in read_file("a.csv", table).error
    assert read_file("a.csv", table, speaker_roles={"tier one": "agent"}).role == ["agent"]


def test_whisper_segments_are_turns_of_no_known_role():
    result = read_file("a.json", WHISPER, "customer,agent")
    assert (result.text, result.start, set(result.role)) == (TEXTS, [0, 5, 10, 15], {None})
    assert "--roles cannot apply" in result.notices


def test_a_vendors_channels_take_roles_by_number_and_its_labels_by_the_words():
    def build_response(key, first):
        utterances = [
            {"start": 5 * i, "end": 5 * i + 4, "channel": 0, key: (first + i) % 2, "transcript": text}
            for i, text in enumerate(TEXTS)
        ]
        channels = [{"alternatives": []}] * (2 if key == "channel" else 1)
        return json.dumps({"metadata": {}, "results": {"channels": channels, "utterances": utterances}})

    assert read_file("a.json", build_response("channel", 1), "customer,agent").role == ROLES
    assert read_file("a.json", build_response("speaker", 0), "customer,agent").role == ROLES


def test_roll_up_captions_give_each_line_once_and_real_repeats_stay():
    assert read_file("a.vtt", ROLL_UP_CAPTIONS).text == ["you billed me no no I want a refund"]
    repeated = "WEBVTT\n\n00:00.000 --> 00:01.000\n<v A>No.\n  \n00:01.000 --> 00:02.000\n<v A>No.\n \n\n"
    result = read_file("a.vtt", repeated)
    assert (result.text, result.error) == (["No. No."], None)


@pytest.mark.parametrize(
    ("content", "starts"),
    [
        (
            "Subject: fees\n---\nJo Li: It is 10:30.\nNote: I\nsaid this: no\n\nSam:\nSee http://x.org\n",
            [None, None],
        ),
        ("Jo Li  0:05\nIt is 10:30.\nNote: I said this: no\n\nSam  1:10\nSee http://x.org", [5, 70]),
        ("00:05\nJo Li: It is 10:30. Note: I said this: no\n01:10\nSam: See http://x.org", [5, 70]),
        (
            "(00:00:05) Jo Li: It is 10:30.\nNote: I said this: no\n(00:01:00) *** Sam joined the chat ***\n"
            "(00:01:10) \x1b[32mSam: See http://x.org\x1b[0m\0",
            [5, 70],
        ),
    ],
)
def test_plain_text_layouts(content, starts):
    result = read_file("a.txt", content)
    assert result.text == ["It is 10:30. Note: I said this: no", "See http://x.org"]
    assert (result.speaker, result.start) == (["Jo Li", "Sam"], starts)


def test_conversations_without_ids_stay_apart_and_a_message_may_hold_an_array():
    message = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    assert read_file("a.json", json.dumps([{"messages": [message]}] * 2)).conversation == ["a-1", "a-2"]
    assert read_file("a.jsonl", '{"text":"Hi","items":[{"sku":1}]}').text == ["Hi"]


def test_each_sheet_without_a_conversation_column_is_a_conversation():
    result = read_file("a.xlsx", build_workbook([["text"], ["Hi"]], [["text"], [42]]))
    assert (result.conversation, result.text) == (["Sheet1", "Sheet2"], ["Hi", "42"])


def test_only_conversations_that_may_have_lost_a_row_are_incomplete():
    result = read_file("a.csv", "chat,start,text\nx,1,a\ny,soon,b\ny,2,c\nz,1,d\n")
    assert [name for name, reason in result.incomplete.items() if reason] == ["y"]
    lines = [json.dumps({"conversation": name, "text": "hi"}) for name in "wxyz"]
    result = read_file("a.jsonl", "\n".join([*lines[:2], '{"conversa', *lines[2:]]))
    assert [name for name, reason in result.incomplete.items() if reason] == ["x", "y"]


def test_an_intercom_conversation_with_missing_parts_is_incomplete():
    result = read_file("a.json", EXPORTS["intercom.json"].replace(b'"total_count": 4', b'"total_count": 600'))
    assert (result.text, "4 of the conversation's 600" in result.incomplete["7"]) == (TEXTS, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.json",
            '{\n"name": "x",\n"version": 1\n}',
            'no known transcript format: no "text" field (found: name, v',
        ),
        ("a.json", "[1, 2]", "valid JSON, but of no known transcript format"),
        ("a.csv", "%PDF-1.7\n", "is a PDF"),
        ("a.docx", build_archive({"word/document.xml": ""}), "is a Word document"),
        ("a.zip", build_archive({"a.wav": ""}), "is a ZIP archive"),
        ("a.xlsx", EXPORTS["book.xlsx"][:900], "is not a readable workbook"),
        ("a.xlsx", build_workbook([["speaker", "remark"]]), 'no "text" column (found: speaker, remark)'),
        (
            "a.xlsx",
            build_archive({"xl/worksheets/a.xml": '<c r="A1"/><c r="XFD999999"/>'}),
            "cells: save it as CSV",
        ),
        ("a.xls", "<html><table>", "is HTML or XML"),
        ("a.txt", "Just some notes.", 'no lines such as "Agent: Hello"'),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_is_refused_for_what_it_is(name, content, cause):
    try:
        error = read_file(name, content).error
    except InputError as caught:
        error = str(caught)
    assert error.startswith(name)
    assert cause in error


@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"words": "a"}},
        {"speaker_roles": {"a": "boss"}},
        {"timezone": "../x"},
        {"date_order": "d"},
    ],
)
def test_an_invalid_option_is_refused(options):
    with pytest.raises(InputError, match="is not a"):
        ReadOptions(**options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "start\tend\ttext\n0\t4000\tThanks for calling.\n4000\t9500\tI was billed twice.\n"),
        (
            "a.txt",
            "[00:00.000 --> 00:04.000]  Thanks for calling.\n[00:04.000 --> 00:09.500]  I was billed twice.",
        ),
    ],
)
def test_whispers_other_outputs(name, content):
    result = read_file(name, content)
    assert (result.start, result.end, result.text[1]) == ([0, 4], [4, 9.5], "I was billed twice.")


def test_a_time_of_day_after_a_dated_row_is_in_its_zone():
    assert read_times("2027-01-27 14:00", "2:01 PM", timezone="Asia/Tokyo").start == [0, 60]


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
@pytest.mark.parametrize(
    "text", ["Renée está très fâchée, señor", "Die Gebühr ist unverschämt, größer als erwähnt"]
)
def test_excels_code_pages(encoding, text):
    assert read_file("a.csv", f"text\n{text}\n".encode(encoding)).text == [text]


def test_a_customer_who_speaks_first_is_not_made_the_agent():
    assert read_file("a.txt", "Jo: I lost my card.\nSam: How can I help?", "agent").role == [
        "customer",
        "agent",
    ]


def test_a_pause_row_with_an_invalid_field_still_pauses():
    chunks = []
    with pytest.raises(InputError, match="row 2"):
        chunks.extend(open_source(InputFile("a.csv", io.BytesIO(b"type,start,text\npause,soon,\n,1,4111\n"))))
    assert [type(chunk) for chunk in chunks] == [PauseChunk, TextChunk, EndChunk]
