from datetime import UTC, datetime

import msgspec
import pytest

from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, EndChunk
from erc_stream.sources.file_set import FileSet
from erc_stream.sources.options import ReadOptions
from tests.sources.recordings.samples import write_recording
from tests.sources.samples import build_events

STARTED_AT = datetime(2027, 1, 27, 14, tzinfo=UTC)


def open_files(*paths, **arguments):
    errors = []
    options = ReadOptions(timezone="UTC")
    return FileSet(
        paths, (), lambda error: errors.append(str(error)), lambda: None, options, **arguments
    ), errors


def read_manifest(directory, content, *paths):
    (directory / "calls.csv").write_text(content)
    file_set, errors = open_files(*paths, manifest=directory / "calls.csv")
    return list(file_set), errors


def get_ends(chunks):
    return {chunk.conversation: chunk.incomplete for chunk in chunks if isinstance(chunk, EndChunk)}


def test_a_directory_is_read_in_order_without_hidden_files_outputs_or_other_types(tmp_path, caplog):
    for name in ["b.txt", "a.txt", "sub/a.txt", ".git/c.txt", "._a.txt", "~$a.xlsx", "out.csv", "notes.md"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Agent: Hello")
    file_set, errors = open_files(tmp_path, excluded=[tmp_path / "out.csv"])
    assert (list(get_ends(file_set)), errors) == (["a", "b", "a~2"], [])
    assert "skipped files of other types: .md (1)" in caplog.text


def test_an_empty_directory_is_an_error(tmp_path):
    assert open_files(tmp_path)[1] == [f"{tmp_path}: has no recordings or transcripts: check the path"]


def test_a_manifest_gives_start_times_roles_and_tags(tmp_path):
    write_recording(tmp_path / "a.wav", seconds=0.2)
    (tmp_path / "extra.txt").write_text("Agent: Hello")
    manifest = "File,Date,Start time,Roles,Tags,Site\n"
    manifest += 'a.wav,27/01/2027,14:00,"Agent, Caller",queue=billing; vip,Lyon\n'
    chunks, errors = read_manifest(tmp_path, manifest, tmp_path)
    assert (list(get_ends(chunks)), errors) == (["a", "extra"], [])
    assert [(chunk.speaker, chunk.role) for chunk in chunks[:2]] == [
        ("channel-1", "agent"),
        ("channel-2", "customer"),
    ]
    assert (chunks[0].started_at, chunks[0].tags) == (
        STARTED_AT,
        {"site": "Lyon", "queue": "billing", "vip": True},
    )


def test_a_call_may_have_a_file_for_each_side(tmp_path):
    write_recording(tmp_path / "in.wav", ["mono"], seconds=2)
    write_recording(tmp_path / "out.flac", ["mono"], seconds=2, rate=8_000)
    manifest = (
        "file,call,start,role\nin.wav,c1,2027-01-27 14:00:01,customer\nout.flac,c1,2027-01-27 14:00,agent\n"
    )
    (*audio, end), errors = read_manifest(tmp_path, manifest)
    assert (end, errors) == (EndChunk(conversation="c1"), [])
    assert [chunk.start for chunk in audio] == sorted(chunk.start for chunk in audio)
    assert {(chunk.conversation, chunk.started_at) for chunk in audio} == {("c1", STARTED_AT)}
    first_starts = {(chunk.speaker, chunk.role): chunk.start for chunk in reversed(audio)}
    assert first_starts == {("channel-1", "customer"): 1, ("channel-2", "agent"): 0}


@pytest.mark.parametrize("row", ["gone.wav,c1,agent", "a.wav,c1,boss"])
def test_a_call_that_lacks_a_side_is_incomplete(tmp_path, row):
    write_recording(tmp_path / "a.wav", ["mono"], seconds=0.2)
    chunks, errors = read_manifest(tmp_path, f"file,call,role\na.wav,c1,customer\n{row}\n")
    assert isinstance(chunks[0], AudioChunk)
    assert (len(errors), bool(get_ends(chunks)["c1"])) == (1, True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.txt,soon,,", '"start" is not a time'),
        ("b.txt,14:00,,", '"start" has no date'),
        ("b.txt,,boss,", '"roles" must be'),
        ("b.txt,,,{x", '"tags" are not valid'),
        (",,agent,", "no file name"),
    ],
)
def test_a_bad_manifest_row_costs_only_its_file(tmp_path, row, cause):
    for name in ("a.txt", "b.txt" if row[0] != "," else "a.txt"):
        (tmp_path / name).write_text("Agent: Hello")
    chunks, errors = read_manifest(tmp_path, f"file,start,roles,tags\n{row}\na.txt\n", tmp_path)
    assert list(get_ends(chunks)) == ["a"]
    assert len(errors) == 1
    assert f"calls.csv, row 2: {cause}" in errors[0]


def test_a_call_with_a_skipped_stream_in_one_side_is_incomplete(tmp_path):
    write_recording(tmp_path / "a.wav", ["mono"], seconds=0.2)
    write_recording(tmp_path / "b.mka", ["stereo", "stereo"], seconds=0.2)
    chunks, errors = read_manifest(tmp_path, "file,call\na.wav,c1\nb.mka,c1\n")
    assert (get_ends(chunks), errors) == ({"c1": "file 2 of 2 could not be read in full"}, [])


def test_a_manifest_needs_a_file_column(tmp_path):
    with pytest.raises(InputError, match=r'calls\.csv: no "file" column \(found: name, start\)'):
        read_manifest(tmp_path, "name,start\na.wav,\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_saved_events_are_taken_from_the_set_without_duplicates(tmp_path, encoding):
    events = build_events()
    lines = [msgspec.json.encode(event).decode() for event in [events[0], *events]]
    (tmp_path / "saved.jsonl").write_text("\n".join(lines), encoding)
    file_set, errors = open_files(tmp_path)
    assert (list(file_set.read_saved_events()), file_set.has_files(), errors) == (events, False, [])

    file_set, errors = open_files(tmp_path)
    assert (list(file_set), "holds saved events" in errors[0]) == ([], True)


def test_a_manifests_tags_are_added_to_a_transcripts_own(tmp_path):
    (tmp_path / "a.csv").write_text("queue,text\nbilling,Hello\n")
    chunks, _ = read_manifest(tmp_path, "file,tags\na.csv,vip\n")
    assert chunks[0].tags == {"queue": "billing", "vip": True}


def test_a_call_with_too_many_files_is_refused_in_one_message(tmp_path):
    (tmp_path / "a.txt").write_text("Agent: Hello")
    chunks, errors = read_manifest(tmp_path, "file,call\n" + "a.txt,c1\n" * 33 + "a.txt,c2\n")
    assert (list(get_ends(chunks)), len(errors)) == (["c2"], 1)
    assert '33 rows have the conversation "c1"' in errors[0]


def test_a_manifest_declares_a_supported_language_and_a_side_is_one_person(tmp_path):
    write_recording(tmp_path / "a.wav", ["mono"], seconds=0.1)
    manifest = "file,call,language\na.wav,alone,Spanish\na.wav,sides,pt-BR\na.wav,sides,n/a\n"
    chunks, errors = read_manifest(tmp_path, manifest)
    settings = [(chunk.language, chunk.roles) for chunk in chunks if isinstance(chunk, AudioChunk)]
    assert (settings, errors) == ([("es", ()), ("pt", None), (None, None)], [])
