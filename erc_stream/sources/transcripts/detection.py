"""Choosing a file's reader from its first bytes and its suffix."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from erc_stream.errors import InputError
from erc_stream.sources.input_file import CODE_PAGES, InputFile
from erc_stream.sources.transcripts.delimited import has_header, read_table
from erc_stream.sources.transcripts.json_files import read_json
from erc_stream.sources.transcripts.plain_text import is_plain_transcript, read_plain_text
from erc_stream.sources.transcripts.rows import ReadContext, Row, RowReader
from erc_stream.sources.transcripts.spreadsheets import MAX_WORKBOOK_BYTES, read_workbook
from erc_stream.sources.transcripts.subtitles import read_subtitles

_READERS_BY_SUFFIX: dict[str, RowReader] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_table,
    ".tsv": read_table,
    ".vtt": read_subtitles,
    ".srt": read_subtitles,
}
TRANSCRIPT_SUFFIXES = {*_READERS_BY_SUFFIX, ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED = {
    rb"%PDF-": "is a PDF: copy its text into a .txt file, or export the transcript as CSV",
    rb"\{\\rtf": "is an RTF document: save it as plain text",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!": "is a compressed archive: extract it first",
    rb"\x89PNG|\xff\xd8\xff": "is an image: use a recording or a transcript",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|\?xml)": "is HTML or XML: export it as CSV, JSON or text",
}
_SUBTITLES = re.compile(r"\W{0,9}WEBVTT|\W{0,9}\d+\s*\n(?:[\d:,. ]+-->|\Z)")
_JSON = re.compile(r'\s*(?:\{\s*(?:"|\Z)|\[\s*(?:[{\]]|\Z))')


def create_row_reader(input_file: InputFile, context: ReadContext) -> Callable[[], Iterator[Row]] | None:
    """Return a function that yields the rows of `input_file`, or None if it may be a recording.

    Raises:
        InputError: The file is of a known unsupported type, or is text of no known format.
    """
    for signature, message in _UNSUPPORTED.items():
        if re.match(signature, input_file.head):
            raise input_file.create_error(message)
    if input_file.head.startswith(_WORKBOOK_SIGNATURES):
        load_content = cache(lambda: _read_workbook_bytes(input_file))
        return lambda: read_workbook(load_content(), context)
    if input_file.is_binary() and input_file.path.suffix.lower() not in (*_READERS_BY_SUFFIX, ".txt"):
        return None
    reader = _choose_text_reader(input_file, context)
    if input_file.encoding in CODE_PAGES:
        context.add_notice(f"is read as {input_file.encoding}: if its letters look wrong, save it as UTF-8")

    def read_rows() -> Iterator[Row]:
        with input_file.open_text() as text:
            yield from reader(text, context)

    return read_rows


def _choose_text_reader(input_file: InputFile, context: ReadContext) -> RowReader:
    head, suffix = input_file.decode_head(), input_file.path.suffix.lower()
    if _SUBTITLES.match(head) and suffix not in (".csv", ".tsv"):
        return read_subtitles
    if _JSON.match(head):
        return read_json
    if suffix in _READERS_BY_SUFFIX:
        return _READERS_BY_SUFFIX[suffix]
    lines = head.splitlines()
    if has_header(lines, context):
        return read_table
    if is_plain_transcript(lines):
        return read_plain_text
    if suffix == ".txt":  # either reader then says what the file lacks
        return read_table if 2 * sum("\t" in line for line in lines) > len(lines) else read_plain_text
    raise input_file.create_error(
        "is not audio, video or a transcript: use a recording, WebVTT, SRT, "
        'lines such as "Agent: Hello", or JSON or a table with a "text" field'
    )


def _read_workbook_bytes(input_file: InputFile) -> bytes:
    with input_file.open() as file:
        content = file.read(MAX_WORKBOOK_BYTES + 1)
    if len(content) > MAX_WORKBOOK_BYTES:
        raise InputError(f"has over {MAX_WORKBOOK_BYTES:,} bytes: save it as CSV")
    return content
