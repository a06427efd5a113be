"""Hold a speaker's audio chunks while an earlier one may still arrive, or while a stall is evaluated.

A chunk that continues its track on time passes through without delay.
"""

from bisect import insort
from collections.abc import Callable

from erc_stream.pipeline.segment import stalls
from erc_stream.pipeline.segment.metadata import normalize_metadata
from erc_stream.pipeline.segment.state import DeliveryState, HeldChunk
from erc_stream.pipeline.segment.timeline import may_restart_clock, measure_gap
from erc_stream.records.chunks import AudioChunk

REORDER_TIMEOUT_SECONDS = 0.3
_REORDER_DEPTH_SECONDS = 0.5  # of media time between held chunks; files have no runner clock
_MAX_GAP_SECONDS = 1.0
_MAX_CHUNK_SECONDS = 2.0
_MAX_HELD_SECONDS = 8.0
_MAX_CHUNK_COUNT = 512


class JitterBuffer:
    """A view of one speaker's held chunks.

    Args:
        track: The speaker's state.
        deliver: Receives each chunk in order, and advances the track's clock over it.
        reanchor: Receives the seconds that a stalled clock has missed, before the chunks after the stall.
    """

    def __init__(
        self, track: DeliveryState, deliver: Callable[[AudioChunk], None], reanchor: Callable[[float], None]
    ) -> None:
        self._track, self._deliver, self._reanchor = track, deliver, reanchor

    def push_chunk(self, chunk: AudioChunk, arrival_time: float) -> None:
        """Deliver `chunk` or hold it, and release what is ready at `arrival_time`, on the runner clock."""
        track, gap = self._track, measure_gap(self._track, chunk)
        if (gap and may_restart_clock(track, chunk)) or chunk.duration > _MAX_CHUNK_SECONDS:
            self.flush()
            track.arrivals = None
            self._deliver(chunk)
        elif gap < 0:
            self._deliver(chunk)
            self.release_chunks(arrival_time)
        else:
            item = HeldChunk(chunk, arrival_time)
            stalls.record_arrival(track, item)
            if not (gap or track.held_chunks or _is_stalled(track)):
                self._deliver(chunk)
                return
            item.chunk = normalize_metadata(chunk)
            insort(track.held_chunks, item, key=lambda held: held.chunk.start)
            if _is_stalled(track):
                self._evaluate_stall(item)
            self.release_chunks(arrival_time)

    def release_chunks(self, time: float) -> None:
        """Deliver the chunks that need not be held at `time`, on the runner clock."""
        while self._track.held_chunks and not self._must_wait(time):
            self._deliver(self._track.held_chunks.pop(0).chunk)

    def flush(self) -> None:
        """Deliver every held chunk, in order."""
        while self._track.held_chunks:
            self._deliver(self._track.held_chunks.pop(0).chunk)

    def _evaluate_stall(self, latest: HeldChunk) -> None:
        verdict, missed_seconds = stalls.evaluate_stall(self._track, latest)
        if verdict == "clock_stalled":
            self._reanchor(missed_seconds)
            self.flush()
        elif verdict == "catching_up":
            self.flush()

    def _must_wait(self, time: float) -> bool:
        track, held = self._track, self._track.held_chunks
        if time >= get_release_time(track) or len(held) > _MAX_CHUNK_COUNT:
            return False
        if sum(item.chunk.duration for item in held) > _MAX_HELD_SECONDS:
            return False
        if _is_stalled(track):
            return True
        # The gap after a pause is never filled: a late packet in it was recorded during the pause.
        is_fillable = 0 < measure_gap(track, held[0].chunk) <= _MAX_GAP_SECONDS and not track.gap_expected
        return is_fillable and held[-1].chunk.start - held[0].chunk.start <= _REORDER_DEPTH_SECONDS


def get_release_time(track: DeliveryState) -> float:
    """When the first of the track's held chunks times out, on the runner clock."""
    first = min(track.held_chunks, key=lambda item: item.arrival_time)
    timeout = stalls.OBSERVATION_SECONDS + first.chunk.duration if _is_stalled(track) else 0.0
    return first.arrival_time + timeout + REORDER_TIMEOUT_SECONDS


def _is_stalled(track: DeliveryState) -> bool:
    return track.arrivals is not None and track.arrivals.stalled
