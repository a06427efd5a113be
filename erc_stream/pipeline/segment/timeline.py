"""Align a speaker's audio chunks on the media timeline: next in order, resent, after a gap, or restarted."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from erc_stream.media.audio import convert_to_pcm16, decode_samples
from erc_stream.pipeline.segment.audio_frames import (
    FRAME_SECONDS,
    LevelRows,
    compute_levels_db,
    get_frame_length,
    preprocess_frames,
)
from erc_stream.pipeline.segment.state import SegmentState, TimelineState
from erc_stream.records.chunks import AudioChunk

_TOLERANCE_SECONDS = 0.015
_MAX_BACKWARD_JUMP_SECONDS = 60.0
_MAX_FORWARD_JUMP_SECONDS = 3_600.0
_NEAR_ZERO_SECONDS = 1.0
_LEVEL_TOLERANCE_DB = 8.0
_FIRST_FRAME_REJECTION_DB = 15.0
_RECONNECTION_WINDOW_SECONDS = 5.0
_SHARED_STALL_TOLERANCE_SECONDS = 0.25


class AlignedAudio(Struct, frozen=True):
    """The part of a chunk that is new, as 16-bit PCM, and its media time."""

    pcm: bytes
    start: float
    gap_seconds: float = 0.0
    restarted: bool = False


def measure_gap(track: TimelineState, chunk: AudioChunk) -> float:
    """Seconds from the track's clock to the chunk: negative for an overlap, and 0 within the tolerance."""
    gap = chunk.start + track.offset - (track.clock or 0.0)
    return gap if gap and abs(gap) > _get_tolerance(chunk) else 0.0


def may_restart_clock(track: TimelineState, chunk: AudioChunk) -> bool:
    """Whether the chunk may be the first of a restarted sender."""
    gap = measure_gap(track, chunk)
    return _is_jump(gap) or (gap < 0 and chunk.start <= _NEAR_ZERO_SECONDS)


def align_chunk(
    state: SegmentState, chunk: AudioChunk, read_level_rows: Callable[[str], LevelRows]
) -> AlignedAudio | None:
    """Advance the speaker's clock over `chunk`. Returns None for a resend.

    `read_level_rows` returns a speaker's frame history, which distinguishes a resend from a restart.
    """
    track, pcm = state.tracks[chunk.speaker], convert_to_pcm16(chunk.data, chunk.encoding)
    if track.clock is None:
        track.sender_origin = chunk.start
        aligned = AlignedAudio(pcm, chunk.start)
    else:
        gap = measure_gap(track, chunk)
        if gap >= 0:
            track.rewound_to = None
        elif chunk.start <= _NEAR_ZERO_SECONDS and track.rewound_to is None:
            track.rewound_to = chunk.start

        if _is_jump(gap) or (
            track.rewound_to is not None
            and _differs_from_history(track, read_level_rows(chunk.speaker), chunk)
        ):
            _rebase_clock(state, track, chunk.start)
            aligned = AlignedAudio(pcm, chunk.start + track.offset, restarted=True)
        elif gap >= 0:
            aligned = AlignedAudio(pcm, chunk.start + track.offset, gap)
        elif gap + chunk.duration > _get_tolerance(chunk):
            aligned = AlignedAudio(pcm[2 * round(-gap * chunk.rate) :], track.clock)
        else:
            return None
    track.clock = aligned.start + len(aligned.pcm) / 2 / chunk.rate
    state.media_time = max(state.media_time, track.clock)
    return aligned


def shift_clock(state: SegmentState, track: TimelineState, seconds: float) -> None:
    """Move the track's later audio by `seconds`. Tracks that stalled together stay synchronised."""
    offset = track.offset + seconds
    offsets = (other.offset for other in state.tracks.values())
    track.offset = next(
        (
            other_offset
            for other_offset in offsets
            if abs(other_offset - offset) <= _SHARED_STALL_TOLERANCE_SECONDS
        ),
        offset,
    )


def _get_tolerance(chunk: AudioChunk) -> float:
    return min(_TOLERANCE_SECONDS, chunk.duration / 2)


def _is_jump(gap: float) -> bool:
    return not -_MAX_BACKWARD_JUMP_SECONDS <= gap <= _MAX_FORWARD_JUMP_SECONDS


def _differs_from_history(track: TimelineState, rows: LevelRows, chunk: AudioChunk) -> bool:
    """Whether different audio was received for the chunk's time. Silence matches silence."""
    if chunk.start < track.sender_origin - 2 * _NEAR_ZERO_SECONDS:
        return True
    length, samples = get_frame_length(chunk.rate), decode_samples(chunk.data, chunk.encoding)
    # A chunk shorter than a frame is mirrored to fill one.
    samples = np.pad(samples, (0, max(length - len(samples), 0)), "reflect")
    levels = compute_levels_db(preprocess_frames(samples, chunk.rate))
    times = chunk.start + track.offset + np.arange(len(levels)) * length / chunk.rate
    # A resend need not have the same frame boundaries, so each frame is compared with all that it overlaps.
    firsts, lasts = (rows["time"].searchsorted(times + side * 1.5 * FRAME_SECONDS) for side in (-1, 1))
    # The first frame has no filter history, so rumble in it can leak through the filter.
    leakage_db = 10 * np.log10(samples[:length].var() + 1) - _FIRST_FRAME_REJECTION_DB
    for index, (level, first, last) in enumerate(zip(levels, firsts, lasts, strict=True)):
        stored = rows["level"][first:last]
        if len(stored) < 3:
            continue
        highest = stored.max() if index else max(stored.max() + _LEVEL_TOLERANCE_DB, leakage_db)
        if not stored.min() - 2 * _LEVEL_TOLERANCE_DB < level < highest + _LEVEL_TOLERANCE_DB:
            return True
    return False


def _rebase_clock(state: SegmentState, track: TimelineState, sender_time: float) -> None:
    """Continue from the conversation's latest time. Tracks that reconnect together stay synchronised."""
    assert track.clock is not None
    track.sender_origin = sender_time if track.rewound_to is None else min(track.rewound_to, sender_time)
    earliest = max(track.clock, state.media_time - _RECONNECTION_WINDOW_SECONDS) - FRAME_SECONDS
    latest = state.media_time + _RECONNECTION_WINDOW_SECONDS
    shared_offsets = (
        other.offset
        for other in state.tracks.values()
        if other.offset != track.offset and earliest <= sender_time + other.offset <= latest
    )
    track.offset = next(shared_offsets, state.media_time - track.sender_origin)
    track.rewound_to = None
