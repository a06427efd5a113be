"""The rows that every transcript format yields, and their conversion to chunks."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

import msgspec

from erc_stream.errors import InputError
from erc_stream.records.chunks import Chunk, decode_chunk
from erc_stream.sources.options import DEFAULT_READ_OPTIONS, ReadOptions
from erc_stream.sources.roles import find_role
from erc_stream.sources.transcripts.times import parse_offset

MAX_LINE_LENGTH = 1_000_000
LINE_TOO_LONG = f"longer than {MAX_LINE_LENGTH:,} characters: split it"
INVALID_ENCODING = "not UTF-8 text: save the file as UTF-8"
CHUNK_TYPES = ("text", "audio", "video", "pause", "resume", "end")
_MAX_NOTICES = 100
_MILLISECOND_COLUMN = re.compile(r"(?:[\W_]ms|[a-z]Ms)\W?$")
_UTC_COLUMN = re.compile(r"\b(?:utc|gmt)\b", re.IGNORECASE)

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Row:
    """One row. `fields` holds what could be parsed, even with an `error`. No error quotes the text."""

    location: str
    fields: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    def get_string(self, key: str) -> str | None:
        """Return a field as a stripped string. Exports often number their speakers and conversations."""
        value = self.fields.get(key)
        if type(value) is float and value.is_integer():
            value = int(value)
        return (str(value).strip() or None) if type(value) in (str, int, float) else None

    def get_speaker(self) -> str | None:
        """Where there are roles but no speakers, each role is a speaker."""
        return self.get_string("speaker") or (self.get_string("role") or "").lower() or None

    def get_type(self) -> str:
        """Return the chunk type."""
        return (self.get_string("type") or "text").lower()


@dataclass
class ReadContext:
    """What a format's reader shares with its caller.

    Attributes:
        label: The file's name in messages.
        options: The user's options.
        conversation: The name for rows that give none.
        is_document: Set by a reader that parses the whole input before it yields a row.
        notices: How the file was interpreted, each message once.
    """

    label: str = ""
    options: ReadOptions = DEFAULT_READ_OPTIONS
    conversation: str = ""
    is_document: bool = False
    notices: list[str] = field(default_factory=list)

    def add_notice(self, message: str, level: int = logging.INFO) -> None:
        """Record and log `message`, unless it is a repeat."""
        if message not in self.notices and len(self.notices) < _MAX_NOTICES:
            self.notices.append(message)
            _log.log(level, "%s: %s", self.label, message)


RowReader = Callable[[TextIO, ReadContext], Iterator[Row]]
"""Raises `InputError`, without the file's name, when nothing more can be read."""


def read_lines(text: TextIO) -> Iterator[str | None]:
    """Yield each line as soon as it has arrived, or None for one over `MAX_LINE_LENGTH`."""
    while line := text.readline(MAX_LINE_LENGTH + 1):
        if len(line) <= MAX_LINE_LENGTH:
            yield line
            continue
        yield None
        while line and not line.endswith("\n"):
            line = text.readline(MAX_LINE_LENGTH)


def read_document(text: TextIO, context: ReadContext, max_length: int) -> str:
    """Read the rest of `text`, or raise `InputError` if it has over `max_length` characters."""
    context.is_document = True
    content = text.read(max_length + 1)
    if len(content) > max_length:
        raise InputError(f"has over {max_length:,} characters: split it, or convert it to JSON Lines")
    return content


def normalize_fields(row: Row, column_names: dict[str, str]) -> Row:
    """Fold an export's auxiliary fields into chunk fields. `column_names` has each field's original name."""
    fields = row.fields
    if row.get_type() not in CHUNK_TYPES:  # in an export, "type" is the kind of message or of sender
        if not row.get_string("role") and find_role(row.get_type()):
            fields["role"] = fields["type"]
        del fields["type"]
    date, start = row.get_string("date"), row.get_string("start")
    if date and not start:
        fields["start"] = date
    elif date and start and re.match(r"\d{1,2}:\d\d", start) and ":" not in date:
        fields["start"] = f"{date} {start}"
    for key in ("start", "end"):
        value, name = row.get_string(key) or "", column_names.get(key, "")
        if _MILLISECOND_COLUMN.search(name) and re.fullmatch(r"\d{1,15}(?:\.\d+)?", value):
            fields[key] = float(value) / 1000
        elif _UTC_COLUMN.search(name) and re.fullmatch(r".{6,30} \d\d?(?::\d\d){1,2}(?: [AP]M)?", value):
            fields[key] = f"{value} UTC"
    if (queue := row.get_string("queue")) and isinstance(tags := fields.get("tags") or {}, dict):
        fields["tags"] = {"queue": queue} | tags
    return row


def convert_row_to_chunk(row: Row, conversation: str) -> Chunk:
    """Return the chunk of a row whose times are offsets, or raise `InputError` with the row's error."""
    if row.error:
        raise InputError(row.error)
    fields = {key: value for key, value in row.fields.items() if value is not None and value != ""}
    fields |= {"type": row.get_type(), "conversation": conversation}
    if name := row.get_string("role"):
        if not (role := find_role(name)):
            raise InputError('"role" must be one of customer, agent, participant, unknown')
        fields["role"] = role
    if speaker := row.get_speaker():
        fields["speaker"] = speaker
    if fields["type"] == "text":
        if "text" not in row.fields:
            raise InputError('no "text" field: add one, or name it with --column text=NAME')
        text = fields.get("text", "")
        fields["text"] = row.get_string("text") or ("" if isinstance(text, str) else text)
    for key in ("start", "end"):
        if isinstance(fields.get(key), str):
            fields[key] = parse_offset(key, fields[key])
    try:
        return decode_chunk(msgspec.json.encode(fields))
    except UnicodeError:
        raise InputError(INVALID_ENCODING) from None
    except RecursionError, OverflowError:
        raise InputError("a field is nested too deeply, or its number is too large") from None
