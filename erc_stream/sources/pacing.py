"""Replay recorded chunks in real time."""

from collections.abc import Iterable, Iterator
from time import monotonic, sleep

from erc_stream.records.chunks import AudioChunk, Chunk, TextChunk, VideoChunk


def get_ready_time(chunk: Chunk) -> float | None:
    """Return the media time at which a live producer would send `chunk`, or None if it has no time."""
    match chunk:
        case AudioChunk():
            return chunk.start + chunk.duration
        case TextChunk():
            return chunk.start if chunk.end is None else chunk.end
        case VideoChunk():
            return chunk.start
    return None


def pace_chunks(chunks: Iterable[Chunk], speed: float = 1.0) -> Iterator[Chunk]:
    """Yield each of `chunks` at its ready time divided by `speed`, counted from the first iteration."""
    start_time = monotonic()
    for chunk in chunks:
        sleep(max(start_time + (get_ready_time(chunk) or 0.0) / speed - monotonic(), 0.0))
        yield chunk
