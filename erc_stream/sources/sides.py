"""Merge a conversation that is stored as one file per speaker."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from erc_stream.errors import ErcError
from erc_stream.records.chunks import AudioChunk, Chunk, EndChunk, TextChunk, VideoChunk
from erc_stream.sources.files import Source
from erc_stream.sources.manifest import FileEntry
from erc_stream.sources.recordings.media import MediaSource


def merge_sides(
    entries: Sequence[FileEntry],
    open_entry: Callable[[FileEntry], Source],
    on_error: Callable[[FileEntry, ErcError], None],
) -> Iterator[Chunk]:
    """Yield the chunks of all `entries` in order of time, as the conversation that they name.

    Channels are numbered on from one file to the next. A file that starts later than another is shifted by
    the difference. The error of a file goes to `on_error`, and the conversation ends as incomplete.
    """
    name = entries[0].conversation or ""
    started_at = min((entry.started_at for entry in entries if entry.started_at), default=None)
    first_seconds = min((entry.start_seconds for entry in entries if entry.start_seconds), default=0.0)
    channel_numbers = count(1)
    failures: list[str] = []

    def read_side(entry: FileEntry) -> Iterator[tuple[float, Chunk]]:
        offset_seconds = entry.start_seconds - first_seconds if entry.start_seconds else 0.0
        speakers: dict[str, str] = {}
        time = offset_seconds
        failure = f"file {entries.index(entry) + 1} of {len(entries)} could not be read in full"
        try:
            source = open_entry(entry)
            for chunk in source:
                if isinstance(source, MediaSource) and not speakers:
                    speakers = {speaker: f"channel-{next(channel_numbers)}" for speaker, _ in source.speakers}
                if isinstance(chunk, EndChunk) and chunk.incomplete:
                    failures.append(failure)
                # With more than one speaker, video is used only if the manifest names its speaker.
                if isinstance(chunk, EndChunk) or (isinstance(chunk, VideoChunk) and not entry.face):
                    continue
                if isinstance(chunk, TextChunk) and chunk.speaker == "speaker":
                    chunk = replace(chunk, speaker=f"speaker-{entries.index(entry) + 1}")
                if isinstance(chunk, AudioChunk) and chunk.roles == () and len(entries) > 1:
                    chunk = replace(chunk, roles=None)  # a side is one person
                if isinstance(chunk, TextChunk) and chunk.end is not None:
                    chunk = replace(chunk, end=chunk.end + offset_seconds)
                if isinstance(chunk, AudioChunk | VideoChunk | TextChunk) and chunk.start is not None:
                    time = chunk.start + offset_seconds
                    chunk = replace(chunk, start=time, speaker=speakers.get(chunk.speaker, chunk.speaker))
                yield (
                    time,
                    replace(
                        entry.apply_language(chunk),
                        conversation=name,
                        started_at=started_at or chunk.started_at,
                    ),
                )
        except ErcError as error:
            failures.append(failure)
            on_error(entry, error)

    has_chunks = False
    for _, chunk in heapq.merge(*map(read_side, entries), key=lambda item: item[0]):
        has_chunks = True
        yield chunk
    if has_chunks:
        yield EndChunk(conversation=name, incomplete=next(iter(failures), None))
