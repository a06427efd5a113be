"""The read model's output. The page's scripts read these fields by name, as JSON."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from erc_stream.records.events import Sentiment, Severity
from erc_stream.records.fields import Role

CardState = Literal["alert", "upset", "unmonitored", "incomplete", "waiting", "recovered", "calm"]
"""In the wall's order. An ended conversation's state is its outcome."""


class Quote(Struct, frozen=True):
    """The text of turn number `turn`, or one sentence of it if `is_excerpt`. It may be truncated."""

    turn: int
    speaker_label: str
    text: str
    is_excerpt: bool = False


class Cause(Struct, frozen=True):
    quote: Quote
    confidence: float


class EmotionResult(Struct, frozen=True):
    """The fields of an `EmotionEvent` that are shown."""

    emotion: str
    confidence: float
    sentiment: Sentiment
    valence: float
    inputs: tuple[str, ...]


class TurnLine(Struct, tag="turn"):
    """`line` numbers a conversation's turns and notes together, from 1.

    `doubtful` is true if `asr_confidence` is too low for the words to be trusted.
    """

    line: int
    turn: int
    speaker: str
    speaker_label: str
    role: Role
    start: float
    end: float
    text: str
    asr_confidence: float | None = None
    doubtful: bool = False
    language: str | None = None
    result: EmotionResult | None = None
    causes: list[Cause] = []


class NoteLine(Struct, frozen=True, tag="note"):
    """A status or an alert, at its position in the transcript. `code` is the status code or the rule."""

    line: int
    kind: Literal["status", "raised", "cleared"]
    code: str
    text: str


TranscriptLine = TurnLine | NoteLine


class AlertEntry(Struct):
    """An alert that was raised.

    Attributes:
        id: That of the `raised` event.
        time: Media time.
        raised_at: Unix time, where it is known.
        taken_by: Who has acknowledged it, which the dashboard fills in. Empty for a shared credential.
    """

    id: str
    rule: str
    severity: Severity
    message: str
    time: float
    turn: int
    cause: Quote | None
    raised_at: float | None
    cleared: bool = False
    taken_by: str | None = None


class SpeakerMetrics(Struct, frozen=True):
    """`share` is the speaker's fraction of the talk time, or of the words if turns have no times."""

    speaker: str
    speaker_label: str
    role: Role
    share: float
    interruptions: int


class ConversationMetrics(Struct, frozen=True):
    speakers: list[SpeakerMetrics]
    dead_air: float  # seconds
    longest_monologue: tuple[str, float] | None  # speaker label and seconds


class Card(Struct, frozen=True):
    """A conversation on the wall, which is sorted by `rank`.

    Attributes:
        epoch: The first epoch, which tells apart conversations with one `name`. It is a string, since
            JavaScript rounds large integers.
        severity: That of the most severe alert that is not cleared.
        gap: Why a live conversation is not fully monitored now.
        incomplete: Why part of the conversation was never analysed, or never received here.
        quote: The cause of the alert or the emotion if `quotes_cause`, and otherwise the latest turn.
        alert_raised_at: When the alert in `headline` was raised, in Unix time.
        open_alert_id: The id of the most severe alert that is not cleared.
        second_voice: The message of the latest `second_voice` status.
        language: That of the latest turn that has one.
        taken_by: As in `AlertEntry`, for the alert `open_alert_id`.
    """

    name: str
    epoch: str
    state: CardState
    severity: Severity | None
    risk: int
    headline: str
    gap: str | None
    incomplete: str | None
    quote: Quote | None
    quotes_cause: bool
    alert_raised_at: float | None
    open_alert_id: str | None
    second_voice: str | None
    language: str | None
    valences: list[float]
    tags: list[str]
    turn_count: int
    duration: float
    ended: bool
    rank: tuple[int, int, int, int]
    started_at: datetime | None
    taken_by: str | None = None


class ConversationDetail(Struct, frozen=True):
    """A conversation's transcript, alerts and metrics.

    Attributes:
        first_line: Lines before this one have been dropped.
        lines: They replace those with the same numbers, or all earlier ones if `is_snapshot`.
        sentiments: The sentiment of each label that the model scored.
    """

    name: str
    is_snapshot: bool
    first_line: int
    lines: list[TranscriptLine]
    alerts: list[AlertEntry]
    metrics: ConversationMetrics
    sentiments: dict[str, Sentiment]
