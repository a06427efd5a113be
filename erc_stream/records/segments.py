"""Segments: the segment stage's output and the analyse stage's input. On Kafka they are MessagePack."""

from typing import Annotated

from msgspec import Meta, Struct

from erc_stream.records.fields import Role, SharedRoles, StartedAt, Tags
from erc_stream.records.status import StatusCode

SAMPLE_RATE = 16_000
MAX_SEGMENT_SECONDS = 15.0
SILENCE_STEP_SECONDS = 5.0
MAX_FRAME_COUNT = 4
MAX_FRAME_BYTES = 64_000  # with the longest audio, text and tags, a segment stays under Kafka's 1 MB


class _Segment(Struct, kw_only=True, frozen=True, omit_defaults=True, tag_field="type"):
    """`number` counts up from 1 within an `epoch`, so that duplicates can be detected."""

    conversation: str
    epoch: int
    number: int
    tags: Tags | None = None
    started_at: StartedAt | None = None


class UtteranceSegment(_Segment, kw_only=True, frozen=True, tag="utterance"):
    """One utterance. Without supplied `text`, its words are recognised from `audio`.

    `audio` is 16-bit PCM at `rate` Hz, and `frames` are JPEG images of the speaker. `language` is the
    first subtag of the language that the speaker's chunks declare, in lower case. `shared_roles` is their
    `roles`: with two, `role` is `unknown`, and the analyse stage decides the speaker and the role.

    Only in transit may `rate` be 8,000 Hz. `audio` is then resampled before the analyse stage gets it.
    """

    speaker: str
    role: Role
    start: float
    end: float
    text: str | None = None
    audio: bytes = b""
    frames: tuple[bytes, ...] = ()
    language: str | None = None
    shared_roles: SharedRoles | None = None
    rate: Annotated[int, Meta(ge=8_000, le=SAMPLE_RATE)] = SAMPLE_RATE


class StatusSegment(_Segment, kw_only=True, frozen=True, tag="status"):
    """Becomes a `status` event, in order with the turns."""

    code: StatusCode
    message: str
    speaker: str | None = None
    time: float | None = None
    seconds: float | None = None


class SilenceSegment(_Segment, kw_only=True, frozen=True, tag="silence"):
    """No speech and no monitoring gap from `start` to `end`. Repeated every `SILENCE_STEP_SECONDS`."""

    start: float
    end: float


class EndSegment(_Segment, kw_only=True, frozen=True, tag="end"):
    """The last segment of its epoch."""


Segment = UtteranceSegment | StatusSegment | SilenceSegment | EndSegment
