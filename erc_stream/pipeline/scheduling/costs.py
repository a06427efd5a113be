"""Estimates of a record's processing cost and memory, for the scheduler.

One cost unit is a stage's work on one second of audio. Only the ratios matter: the scheduler measures
the throughput.
"""

from erc_stream.records.chunks import AudioChunk, Chunk, TextChunk, VideoChunk
from erc_stream.records.segments import Segment, UtteranceSegment

RECORD_OVERHEAD_BYTES = 500
"""The approximate size of the Python objects around a queued record."""

_CHUNK_COST = 0.01
_VIDEO_CHUNK_COST = 0.03
_TURN_COST = 0.5
_FRAME_COST = 0.25
_CHARACTERS_PER_COST_UNIT = 200


def estimate_chunk_cost(chunk: Chunk) -> float:
    """The segment stage's work on `chunk`."""
    if isinstance(chunk, AudioChunk):
        return _CHUNK_COST + chunk.duration
    return _VIDEO_CHUNK_COST if isinstance(chunk, VideoChunk) else _CHUNK_COST


def estimate_segment_cost(segment: Segment) -> float:
    """The analyse stage's work on `segment`. Only an utterance runs a model."""
    if not isinstance(segment, UtteranceSegment):
        return 0.0
    text_cost = len(segment.text or "") / _CHARACTERS_PER_COST_UNIT
    return _TURN_COST + text_cost + len(segment.audio) / 2 / segment.rate + _FRAME_COST * len(segment.frames)


def estimate_size_bytes(record: Chunk | Segment) -> int:
    """The memory that `record` takes while it is queued."""
    size = RECORD_OVERHEAD_BYTES + (len(repr(record.tags)) if record.tags else 0)
    match record:
        case AudioChunk() | VideoChunk():
            return size + len(record.data)
        case TextChunk():
            return size + len(record.text.encode(errors="replace"))
        case UtteranceSegment():
            text_size = len((record.text or "").encode(errors="replace"))
            return size + text_size + len(record.audio) + sum(map(len, record.frames))
    return size
