"""Emit `SilenceSegment`s during a silence, so that dead-air alerts need not wait for its end."""

from collections.abc import Callable

from erc_stream.pipeline.segment.state import SegmentState, SilenceTimer
from erc_stream.records.segments import (
    MAX_SEGMENT_SECONDS,
    SILENCE_STEP_SECONDS,
    Segment,
    StatusSegment,
    UtteranceSegment,
)
from erc_stream.records.status import get_status_effect

# Supplied text arrives only when its speaker has finished, so this much of a silence may still be speech.
_TRANSCRIBER_LAG_SECONDS = MAX_SEGMENT_SECONDS
_EPSILON_SECONDS = 0.001


def update_silence_timer(state: SegmentState, segment: Segment) -> None:
    """Restart the timer after an utterance, or after a status that breaks the timeline."""
    timer = state.silence
    if isinstance(segment, UtteranceSegment):
        is_timed = segment.end > segment.start
        state.silence = SilenceTimer(max(timer.start or 0.0, segment.end) if is_timed else None)
    elif isinstance(segment, StatusSegment) and get_status_effect(segment).breaks_timeline:
        state.silence = SilenceTimer(interrupted=timer.interrupted or timer.start is not None)


def advance_silence_timer(
    state: SegmentState, time: float, analyse_pending_frames: Callable[[], None]
) -> tuple[float, float] | None:
    """Return the silence's start and end so far, once per elapsed `SILENCE_STEP_SECONDS`, or else None.

    Args:
        state: The conversation's state.
        time: The time on the runner clock.
        analyse_pending_frames: Called before a step is reported, because pending frames may have speech.
    """
    timer = state.silence
    if timer.start is None:
        if not (timer.interrupted and _is_fully_monitored(state)):
            return None
        timer.start, timer.interrupted = round(state.media_time, 3), False
    # Two upper bounds of the watermark come first, the cheapest first, since this runs for every chunk.
    next_step_time = timer.start + (timer.reported_steps + 1) * SILENCE_STEP_SECONDS - 2 * _EPSILON_SECONDS
    if (
        state.media_time + max(time - state.last_arrival_time, 0.0) < next_step_time
        or _compute_watermark(state, time) < next_step_time
        or not _is_fully_monitored(state)
    ):
        return None
    analyse_pending_frames()
    steps = int((_compute_watermark(state, time) - timer.start + _EPSILON_SECONDS) // SILENCE_STEP_SECONDS)
    if steps <= timer.reported_steps:
        return None
    timer.reported_steps = steps
    return timer.start, timer.start + steps * SILENCE_STEP_SECONDS


def get_silence_deadlines(state: SegmentState) -> list[float]:
    """When a tick would extend the silence. Audio advances the media time itself, and needs no tick."""
    timer = state.silence
    if timer.start is None or _has_audio(state) or not _is_fully_monitored(state):
        return []
    return [timer.start + (timer.reported_steps + 1) * SILENCE_STEP_SECONDS - _compute_watermark(state, 0.0)]


def _has_audio(state: SegmentState) -> bool:
    return any(track.clock is not None for track in state.tracks.values())


def _is_fully_monitored(state: SegmentState) -> bool:
    """After a pause, a track's clock is stale until it sends again."""
    audio_tracks = (track for track in state.tracks.values() if track.clock is not None)
    has_stopped_track = any(track.no_audio_reported or track.gap_expected for track in audio_tracks)
    return state.phase == "open" and not state.pending_texts and not has_stopped_track


def _compute_watermark(state: SegmentState, time: float) -> float:
    """The media time before which every utterance has been emitted, if no pending frame has speech."""
    media_time = state.media_time + (0.0 if _has_audio(state) else time - state.last_arrival_time)
    times = []
    for track in state.tracks.values():
        if track.clock is None or not track.transcribed:
            times.append(media_time - _TRANSCRIBER_LAG_SECONDS)
        elif track.deferred:
            times.append(track.deferred[0].start)
        else:
            times.append(track.clock if track.speech_start is None else track.speech_start)
    return min(times, default=0.0)
