"""A manifest: a CSV of files with their conversation, start time, roles and tags."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, Chunk, TextChunk
from erc_stream.records.fields import MAX_NAME_LENGTH, Role, Tags
from erc_stream.records.languages import parse_language
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.options import ReadOptions
from erc_stream.sources.roles import find_role
from erc_stream.sources.transcripts.clock import TimeFormat
from erc_stream.sources.transcripts.columns import map_columns
from erc_stream.sources.transcripts.delimited import split_table
from erc_stream.sources.transcripts.rows import ReadContext, Row
from erc_stream.sources.transcripts.tables import skip_filler_records

MAX_FILES_PER_CONVERSATION = 32
# Normalized column names by field.
_ALIASES = {
    "file": ["file", "filename", "filepath", "path", "recording", "recordingfile", "audio", "audiofile"],
    "conversation": ["conversation", "conversationid", "call", "callid", "interactionid", "id"],
    "started_at": ["startedat", "starttime", "start", "started", "timestamp", "datetime", "time"],
    "date": ["date", "startdate", "calldate"],
    "roles": ["roles", "role", "side"],
    "tags": ["tags", "tag"],
    "face": ["face"],
}


@dataclass(frozen=True)
class FileEntry:
    """A file to read, with its manifest metadata. Empty values are unspecified.

    Attributes:
        start_seconds: The start on a scale that the sides of a call share, even if its date is ambiguous.
        language: A supported language, from the column `language`. Any other value leaves it to be detected.
        error: Why the manifest's row was rejected. The file is then not read.
    """

    path: str | Path | InputFile
    conversation: str | None = None
    started_at: datetime | None = None
    roles: Sequence[Role] = ()
    tags: Tags | None = None
    face: str | None = None
    start_seconds: float | None = None
    error: str | None = None
    language: str | None = None

    def apply_language(self, chunk: Chunk) -> Chunk:
        """Return `chunk` with this entry's `language`, unless it declares its own."""
        if self.language and isinstance(chunk, AudioChunk | TextChunk) and not chunk.language:
            return msgspec.structs.replace(chunk, language=self.language)
        return chunk


def read_manifest(
    path: str | Path, directories: Sequence[Path], options: ReadOptions
) -> list[list[FileEntry]]:
    """Return each conversation's entries.

    Args:
        path: The manifest. A relative file name is resolved against its directory.
        directories: Further directories in which to look for a file that is not there.
        options: The date order and time zone of the start times.

    Raises:
        InputError: The manifest as a whole cannot be read.
    """
    manifest = InputFile(path)
    context = ReadContext(manifest.label, options)
    try:
        rows = _read_rows(manifest, context)
    except InputError as error:
        raise manifest.create_error(str(error)) from None
    time_format = TimeFormat(context)
    for row in rows:
        time_format.observe_time(row.fields["started_at"], is_first=False)
    groups: dict[str | int, list[FileEntry]] = {}
    for index, row in enumerate(rows):
        name = row.fields["file"].replace("\0", "")
        candidates = [parent / name for parent in (manifest.path.parent, *directories)]
        file = next(filter(Path.exists, candidates), candidates[0])
        try:
            entry = _create_entry(row, file, time_format)
        except InputError as error:
            message = f"{manifest.label}, {row.location}: {error}"
            entry = FileEntry(file, row.get_string("conversation"), error=message)
        groups.setdefault(entry.conversation or index, []).append(entry)
    for key, entries in groups.items():
        if len(entries) > MAX_FILES_PER_CONVERSATION:
            message = (
                f'{manifest.label}: {len(entries):,} rows have the conversation "{str(key)[:40]}": '
                f"give each call its own, with at most {MAX_FILES_PER_CONVERSATION} files"
            )
            entries[:] = [FileEntry(manifest.path, error=message)]
    return list(groups.values())


def _read_rows(manifest: InputFile, context: ReadContext) -> list[Row]:
    def score_header(cells: list[str]) -> int:
        indexes = map_columns(cells, {}, aliases=_ALIASES)
        return len(indexes) if "file" in indexes else 0

    if manifest.is_binary():
        raise InputError("is not text: save the manifest as CSV")
    rows = []
    with manifest.open_text() as text:
        _, header, records = split_table(text, score_header, "file")
        indexes = map_columns(header, {}, aliases=_ALIASES)
        tag_columns = {
            name: index for index, name in enumerate(header) if name and index not in indexes.values()
        }
        for location, cells, error in skip_filler_records(header, records):
            cells += [""] * (len(header) - len(cells))
            row = Row(location, {name: cells[index] for name, index in indexes.items()}, error)
            start = row.fields.get("started_at", "")
            if not start or re.match(r"\d\d?:", start):
                start = f"{row.fields.get('date', '')} {start}".strip()
            row.fields["started_at"] = start
            row.fields["column_tags"] = {
                name.lower(): cells[i] for name, i in tag_columns.items() if cells[i]
            }
            rows.append(row)
    if tag_columns:
        context.add_notice(f"these columns become tags: {', '.join(tag_columns)}", logging.INFO)
    if not rows:
        raise InputError("lists no files: add a row for each")
    return rows


def _create_entry(row: Row, file: Path, time_format: TimeFormat) -> FileEntry:
    if row.error or not row.fields["file"]:
        raise InputError(row.error or 'no file name in the "file" column')
    conversation = row.get_string("conversation")
    if conversation and (len(conversation) > MAX_NAME_LENGTH or not conversation.isprintable()):
        raise InputError(f'"conversation" must be one line of at most {MAX_NAME_LENGTH} characters')
    readings = []
    if (start := row.fields["started_at"]) and not (readings := time_format.parse_timestamps("start", start)):
        raise InputError('"start" has no date: write it as 2027-01-07 14:00:05')
    return FileEntry(
        file,
        conversation,
        readings[0] if len(readings) == 1 else None,
        _parse_roles(row.get_string("roles") or ""),
        _parse_tags(row.get_string("tags") or "", row.fields["column_tags"]),
        row.get_string("face"),
        readings[0].timestamp() if readings else None,
        language=_find_language(row.fields["column_tags"].get("language", "")),
    )


def _find_language(value: str) -> str | None:
    try:
        return parse_language(value)
    except InputError:
        return None


def _parse_roles(text: str) -> list[Role]:
    names = re.split(r"[,;|/+]", text) if text else []
    if len(names) == 1 and all(map(find_role, text.split())):
        names = text.split()
    roles = [role for name in names if (role := find_role(name))]
    if len(roles) < len(names):
        raise InputError('"roles" must be a list of customer, agent, participant and unknown')
    return roles


def _parse_tags(text: str, column_tags: dict[str, str]) -> Tags | None:
    """Parse JSON, or a list such as "queue=billing; vip"."""
    try:
        if text.startswith(("{", "[")):
            tags = msgspec.json.decode(text)
        else:
            items = [item.partition("=") for item in re.split(r"[,;|]", text) if item.strip()]
            tags = {key.strip(): value.strip() if equals else True for key, equals, value in items}
            tags = tags if any(equals for _, equals, _ in items) else list(tags)
        if column_tags:
            tags = column_tags | (tags if isinstance(tags, dict) else dict.fromkeys(map(str, tags), True))
        converted: Tags = msgspec.json.decode(msgspec.json.encode(tags), type=Tags)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f'"tags" are not valid ({error}): write them as queue=billing; vip') from None
    return converted or None
