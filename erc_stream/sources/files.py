"""One file, or standard input, as chunks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from erc_stream.records.chunks import Chunk
from erc_stream.records.fields import MAX_NAME_LENGTH, Role
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.options import DEFAULT_READ_OPTIONS, ReadOptions
from erc_stream.sources.recordings.media import HEADERLESS_FORMAT_OPTIONS, MediaSource
from erc_stream.sources.saved_events import contains_events
from erc_stream.sources.transcripts.detection import create_row_reader
from erc_stream.sources.transcripts.rows import ReadContext
from erc_stream.sources.transcripts.source import TranscriptSource


class Source(Protocol):
    """The chunks of one file. Iterate once.

    Every conversation that has had a chunk gets an `EndChunk`. If part of the file cannot be read, the rest
    is yielded, the affected conversations end as `incomplete`, and `InputError` is raised last.

    Attributes:
        is_media: Whether the file is a recording.
        notices: How the file was interpreted, such as the columns used. It grows during the iteration, and
            each message is logged too.
    """

    is_media: bool
    notices: list[str]

    def __iter__(self) -> Iterator[Chunk]: ...

    def get_progress(self) -> float | None:
        """Return the fraction read, from 0 to 1, or None while the length is unknown."""


def open_source(
    path: str | Path | InputFile,
    roles: Sequence[Role] = (),
    name: str | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Source:
    """Open audio, video or a transcript.

    Args:
        path: The file; `-` is standard input.
        roles: Roles of the channels in order, or of each conversation's speakers as they first appear.
        name: The conversation, in place of the file's stem, where rows do not name their own.
        options: Column names, roles by name and the like.
    """
    input_file = path if isinstance(path, InputFile) else InputFile(path)  # a pipe can be opened only once
    name = name or ("stdin" if str(path) == "-" else input_file.path.stem)
    # A file's name need not be valid Unicode, but an event must be.
    conversation = name.encode(errors="replace").decode()[:MAX_NAME_LENGTH]
    if input_file.path.suffix.lower() not in HEADERLESS_FORMAT_OPTIONS:
        if contains_events(input_file):
            raise input_file.create_error(
                "holds saved events, not a conversation: give it to analyze or backtest"
            )
        context = ReadContext(input_file.label, options, conversation)
        if read_rows := create_row_reader(input_file, context):
            return TranscriptSource(input_file, read_rows, roles, context)
    return MediaSource(input_file, conversation, roles, options)
