"""Build a conversation's segments: numbered, with its metadata, and with times within the events' bounds."""

from typing import Any

from erc_stream.pipeline.segment.silence import update_silence_timer
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.pipeline.stage import Reject
from erc_stream.records.fields import MAX_MEDIA_SECONDS, Role, SharedRoles
from erc_stream.records.segments import (
    SAMPLE_RATE,
    EndSegment,
    Segment,
    SilenceSegment,
    StatusSegment,
    UtteranceSegment,
)
from erc_stream.records.status import StatusCode


def clamp_time(time: float) -> float:
    """Round `time` to milliseconds and clamp it, since a clock offset can move a valid time out of range."""
    return round(min(max(time, 0.0), MAX_MEDIA_SECONDS), 3)


class SegmentEmitter:
    """Appends the segments of one epoch to `outputs`."""

    def __init__(self, state: SegmentState, outputs: list[Segment | Reject]) -> None:
        self._state, self._outputs = state, outputs

    def emit_utterance(
        self,
        speaker: str,
        role: Role,
        start: float,
        end: float,
        *,
        text: str | None = None,
        audio: bytes = b"",
        rate: int = SAMPLE_RATE,
        frames: tuple[bytes, ...] = (),
        shared_roles: SharedRoles | None = None,
    ) -> None:
        """Emit an `UtteranceSegment` with these fields. `start` and `end` are clamped media times.

        `shared_roles` defaults to those of the speaker's track.
        """
        times = {"start": clamp_time(start), "end": clamp_time(max(start, end))}
        track = self._state.tracks[speaker]
        if shared_roles is None and role == "unknown":
            shared_roles = track.shared_roles
        self._emit_segment(
            UtteranceSegment,
            speaker=speaker,
            role=role,
            text=text,
            audio=audio,
            rate=rate,
            frames=frames,
            language=track.language,
            shared_roles=shared_roles,
            **times,
        )

    def emit_status(
        self, code: StatusCode, message: str, speaker: str | None = None, seconds: float | None = None
    ) -> None:
        """Emit a `StatusSegment` with these fields, at the conversation's current media time."""
        time = clamp_time(self._state.media_time)
        self._emit_segment(
            StatusSegment, code=code, message=message, speaker=speaker, time=time, seconds=seconds
        )

    def emit_silence(self, start: float, end: float) -> None:
        """Emit a `SilenceSegment` from media time `start` to `end`."""
        self._emit_segment(SilenceSegment, start=clamp_time(start), end=clamp_time(end))

    def emit_end(self) -> None:
        self._emit_segment(EndSegment)

    def _emit_segment(self, segment_type: type[Segment], **fields: Any) -> None:
        state = self._state
        state.number += 1
        segment = segment_type(
            conversation=state.conversation,
            epoch=state.epoch,
            number=state.number,
            tags=state.tags,
            started_at=state.started_at,
            **fields,
        )
        self._outputs.append(segment)
        update_silence_timer(state, segment)
