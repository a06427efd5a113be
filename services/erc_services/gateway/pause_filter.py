"""Detect input from a pause that arrives after its `resume`: resent chunks and late transcripts."""

from collections import deque
from math import inf

from erc_stream.records.chunks import AudioChunk, Chunk, TextChunk, VideoChunk

RESEND_WINDOW_SECONDS = 60.0
"""For how long after `resume` media times are filtered. A sender may restart its clock and reuse them."""
_TRANSCRIPT_TOLERANCE_SECONDS = 0.1
_MEDIA_TOLERANCE_SECONDS = 0.001
_MAX_ENTRY_COUNT = 256


class PauseFilter:
    """The media times and text ids of a call's recent pauses. `now` is always the gateway's clock time."""

    def __init__(self) -> None:
        self._pause_time: float | None = None
        self._expiry_time = -inf
        self._transcript_origin = (
            inf  # the clock time of transcript time 0, plus the minimum observed latency
        )
        self._transcript_spans: deque[tuple[float, float]] = deque(maxlen=_MAX_ENTRY_COUNT)
        self._media_spans: dict[tuple[type, str], tuple[float, float]] = {}
        self._text_ids: deque[tuple[str, str | int]] = deque(maxlen=_MAX_ENTRY_COUNT)

    def start_pause(self, now: float) -> None:
        if self._pause_time is None:
            self._pause_time = now
            if now >= self._expiry_time:
                self._transcript_spans.clear()
                self._media_spans.clear()

    def end_pause(self, now: float) -> None:
        if self._pause_time is not None:
            origin = self._transcript_origin
            self._transcript_spans.append((self._pause_time - origin, now - origin))
            self._pause_time, self._expiry_time = None, now + RESEND_WINDOW_SECONDS

    def accept_result(self, start: float, end: float, now: float) -> bool:
        """Record a transcriber's result. False if a pause is in force or overlaps `start` to `end`."""
        self._transcript_origin = min(self._transcript_origin, now - end)
        start, end = start + _TRANSCRIPT_TOLERANCE_SECONDS, end - _TRANSCRIPT_TOLERANCE_SECONDS
        overlaps = any(
            start < span_end and end > span_start for span_start, span_end in self._transcript_spans
        )
        return self._pause_time is None and not (overlaps and now < self._expiry_time)

    def accept_chunk(self, chunk: Chunk, now: float) -> bool:
        """Record a sender's own chunk. False if it repeats one that was dropped during a pause."""
        is_paused = self._pause_time is not None
        if isinstance(chunk, TextChunk) and chunk.id is not None:
            if (chunk.speaker, chunk.id) in self._text_ids:
                return is_paused
            if is_paused:
                self._text_ids.append((chunk.speaker, chunk.id))
        elif isinstance(chunk, AudioChunk | VideoChunk):
            key = type(chunk), chunk.speaker
            start = chunk.start + _MEDIA_TOLERANCE_SECONDS
            end = chunk.start + (
                chunk.duration if isinstance(chunk, AudioChunk) else 3 * _MEDIA_TOLERANCE_SECONDS
            )
            span_start, span_end = self._media_spans.get(key, (inf, -inf))
            if not is_paused:
                return not (start < span_end and end > span_start and now < self._expiry_time)
            if key in self._media_spans or len(self._media_spans) < _MAX_ENTRY_COUNT:
                self._media_spans[key] = min(span_start, start), max(span_end, end)
        return True
