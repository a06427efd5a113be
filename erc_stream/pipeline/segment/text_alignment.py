"""Decide how long supplied text waits for its own audio or video frames. Later text queues behind it."""

from erc_stream.pipeline.segment.media_buffer import FRAME_INTERVAL_SECONDS
from erc_stream.pipeline.segment.state import PendingText, SegmentState, SpeakerState
from erc_stream.records.fields import allows_voice_and_face
from erc_stream.records.segments import MAX_SEGMENT_SECONDS

MEDIA_TIMEOUT_SECONDS = 1.0
_MAX_PENDING_COUNT = 16
_TOLERANCE_SECONDS = 0.05


def is_text_ready(state: SegmentState, time: float) -> bool:
    """Whether the first pending text is to be emitted at `time`: its media has arrived, or will not."""
    text = state.pending_texts[0]
    others = (track for name, track in state.tracks.items() if name != text.speaker)
    return (
        len(state.pending_texts) > _MAX_PENDING_COUNT
        or not _lacks_media(state, text)
        or time >= get_text_deadline(state)
        # Files have no runner clock, so the other speakers' audio shows that time has passed.
        or any((track.clock or 0.0) > text.end + MAX_SEGMENT_SECONDS for track in others)
    )


def get_text_deadline(state: SegmentState) -> float:
    """On the runner clock. While audio arrives, the first pending text waits for up to its own duration."""
    text = state.pending_texts[0]
    audio_expected_until = max(state.tracks[text.speaker].expected_arrival_time or 0.0, text.arrival_time)
    latest = text.arrival_time + min(text.end - text.start, MAX_SEGMENT_SECONDS)
    return min(audio_expected_until, latest) + MEDIA_TIMEOUT_SECONDS


def _lacks_media(state: SegmentState, text: PendingText) -> bool:
    track = state.tracks[text.speaker]
    if text.end <= text.start or track.no_audio_reported or not allows_voice_and_face(track.role):
        return False
    return _get_media_end(state, track) < text.end - _TOLERANCE_SECONDS


def _get_media_end(state: SegmentState, track: SpeakerState) -> float:
    if not track.transcribed:
        return track.blocks[-1].end if track.blocks else 0.0
    if track.clock is None and track.frames:
        return track.frames[-1].start + 2 * FRAME_INTERVAL_SECONDS
    # A speaker that has sent no media yet probably uses the same `transcribe` as the others.
    is_expected = track.clock is None and not all(other.transcribed for other in state.tracks.values())
    return 0.0 if is_expected else float("inf")
