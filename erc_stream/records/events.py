"""Events: what subscribers receive, as JSON."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from erc_stream.records.fields import Language, Role, Seconds, StartedAt, Tags
from erc_stream.records.status import StatusCode

SCHEMA_VERSION = 1
MAX_QUOTE_LENGTH = 1_000
MIN_ASR_CONFIDENCE = 0.5
"""A lower `asr_confidence` makes a turn doubtful. docs/speech.md has the calibration."""

Sentiment = Literal["negative", "neutral", "positive"]
Severity = Literal["info", "warning", "critical"]
Outcome = Literal["calm", "recovered", "upset", "incomplete"]
Probability = Annotated[float, Meta(ge=0, le=1)]
TurnNumber = Annotated[int, Meta(ge=1)]
CauseQuote = Annotated[str, Meta(description="The sentence within the cause turn")]


class _Event(Struct, kw_only=True, frozen=True, omit_defaults=True, tag_field="type"):
    schema: int
    id: Annotated[str, Meta(description="conversation:epoch:seq; events with one id are identical")]
    conversation: str
    epoch: int
    seq: Annotated[int, Meta(ge=1)]
    tags: Tags | None = None
    started_at: StartedAt | None = None


class _TurnFields(_Event, kw_only=True, frozen=True):
    turn: TurnNumber
    speaker: str
    role: Role
    start: Seconds
    end: Seconds
    text: str
    language: Language | None = None
    asr_confidence: Annotated[Probability, Meta(description="Of recognised speech only")] | None = None

    @property
    def is_doubtful(self) -> bool:
        """Whether `text` was recognised with too little confidence to raise or clear an alert."""
        return self.asr_confidence is not None and self.asr_confidence < MIN_ASR_CONFIDENCE


class TurnEvent(_TurnFields, kw_only=True, frozen=True, tag="turn"):
    """One text chunk or spoken utterance, with personal data masked."""

    redacted: Annotated[tuple[str, ...], Meta(description="The kinds of data masked in `text`")] = ()


class EmotionEvent(_TurnFields, kw_only=True, frozen=True, tag="emotion"):
    """The predicted emotion of a turn's speaker. Never published for an agent."""

    emotion: str
    confidence: Probability
    scores: dict[str, Probability]
    sentiment: Sentiment
    valence: Annotated[float, Meta(ge=-1, le=1)]
    inputs: tuple[str, ...]
    model: str


class CauseEvent(_Event, kw_only=True, frozen=True, tag="cause"):
    """One turn that explains an emotion. A turn's causes come strongest first."""

    turn: TurnNumber
    emotion: str
    cause_turn: TurnNumber
    cause_speaker: str
    cause_text: str
    confidence: Probability
    cause_quote: CauseQuote | None = None


class AlertEvent(_Event, kw_only=True, frozen=True, tag="alert"):
    """A rule's condition changed. In one conversation, each rule's events alternate, `raised` first.

    `turn` and `text` are those of the latest turn, or 0 and empty before the first. `speaker` is the
    subject of the alert, and `message` is a human-readable description.
    """

    rule: str
    state: Literal["raised", "cleared"]
    severity: Severity
    turn: Annotated[int, Meta(ge=0)]
    text: str
    time: Seconds
    message: str
    speaker: str | None = None
    cause_turn: TurnNumber | None = None
    cause_speaker: str | None = None
    cause_text: str | None = None
    cause_quote: CauseQuote | None = None
    when: Annotated[str | None, Meta(description="The rule's type, such as `emotion` or `phrase`")] = None
    clears: Annotated[str | None, Meta(description="The id of the event that raised this alert")] = None


class StatusEvent(_Event, kw_only=True, frozen=True, tag="status"):
    """A change in monitoring: a gap opened or closed, or a problem with the input was detected."""

    code: StatusCode
    message: str
    speaker: str | None = None
    time: Seconds | None = None
    seconds: Annotated[
        float | None, Meta(description="The audio lost, for `audio_lost`; the delay, for `delayed`")
    ] = None


class EmotionRun(Struct, frozen=True):
    """Consecutive turns of one speaker with one emotion. `min_valence` is the lowest `valence` among them."""

    speaker: str
    emotion: str
    first_turn: TurnNumber
    last_turn: TurnNumber
    turns: int
    min_valence: Annotated[float, Meta(ge=-1, le=1)] | None = None


class MainCause(Struct, frozen=True):
    """A turn that explains emotions. `weight` sums the confidences of its `cause` events."""

    cause_turn: TurnNumber
    cause_speaker: str
    cause_text: str
    emotion: str
    weight: float


class Monologue(Struct, frozen=True):
    """Consecutive turns of one speaker, with no other speaker's turn and no dead air between them."""

    speaker: str
    start: Seconds
    end: Seconds


class Reason(Struct, frozen=True):
    """The turn in which the customer says why they called."""

    turn: TurnNumber
    speaker: str
    text: str


class SummaryEvent(_Event, kw_only=True, frozen=True, tag="summary"):
    """The last event of a conversation."""

    turns: int
    duration: Seconds
    roles: dict[str, Role]
    emotion_counts: dict[str, dict[str, int]]
    emotion_course: tuple[EmotionRun, ...]
    main_causes: tuple[MainCause, ...]
    talk_share: dict[str, Probability]
    interruptions: dict[str, int]
    dead_air: Seconds
    longest_monologue: Monologue | None
    alert_counts: dict[str, int] = {}
    open_alerts: tuple[AlertEvent, ...] = ()
    outcome: Outcome | None = None
    risk: Annotated[int, Meta(ge=0, le=100)] | None = None
    reason: Reason | None = None


Event = TurnEvent | EmotionEvent | CauseEvent | AlertEvent | StatusEvent | SummaryEvent


def truncate_quote(text: str) -> str:
    """Truncate a turn's `text` to `MAX_QUOTE_LENGTH` characters, for quoting in another event."""
    return text if len(text) <= MAX_QUOTE_LENGTH else text[: MAX_QUOTE_LENGTH - 1] + "…"
