"""What every rule type shares: its common keys, its inputs, its result and its stored state.

A rule's fields are the keys of a rule file, which docs/alerts.md explains. The state is stored, so a new
state field needs a default and a renamed one keeps its stored name.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta, Struct, field

from erc_stream.records.events import AlertEvent, CauseEvent, EmotionEvent, Severity, StatusEvent, TurnEvent
from erc_stream.records.fields import Role, Tags
from erc_stream.records.status import GapTracker

MAX_RULE_SECONDS = 86_400

_TagValue = str | int | float | bool
TagFilter = dict[str, _TagValue | Annotated[tuple[_TagValue, ...], Meta(min_length=1)]] | tuple[str, ...]


class CauseCandidate(Struct, omit_defaults=True):
    """A turn that an alert may quote as its cause. The candidate with the highest `weight` is kept."""

    turn: int
    speaker: str
    text: str
    weight: float
    quote: str | None = None


class SpeakerRuleState(Struct, omit_defaults=True):
    """The state of one emotion or trend rule for one speaker.

    Attributes:
        recent_values: The scores or valences of the speaker's last turns.
        calm_turn_count: The number of consecutive calm turns.
        positive_turn_count: The number of consecutive calm turns with a valence over `clear_valence`.
        trigger_time: When the rule's condition became true for the speaker. None while it is false.
        recovery_valence: The valence at which a trend ends.
        cause: The best cause so far.
    """

    recent_values: list[float] = field(default_factory=list, name="recent")
    calm_turn_count: int = field(default=0, name="calm_turns")
    positive_turn_count: int = 0
    trigger_time: float | None = field(default=None, name="since")
    recovery_valence: float = field(default=0.0, name="recovery")
    cause: CauseCandidate | None = None


class PhraseMatch(Struct):
    """`phrase` as in the rule file, the start of the turn in which it began, and the turn that ended it."""

    phrase: str
    time: float
    source: CauseCandidate


class PhraseSpeakerState(Struct, omit_defaults=True):
    """The state of one phrase or missing-phrase rule for one speaker.

    Attributes:
        role: The speaker's last known role. It applies to their earlier turns too.
        last_words: The folded words that the speaker's next turn may continue.
        last_start: The start of the speaker's last turn, in seconds.
        last_end: The end of that turn.
        match: The speaker's first match.
        has_missed_input: Some of the speaker's words before the deadline are not known.
    """

    role: Role = "unknown"
    last_words: list[str] = []
    last_start: float = 0.0
    last_end: float = 0.0
    match: PhraseMatch | None = None
    has_missed_input: bool = False


class RuleState(Struct, omit_defaults=True):
    """The state of one rule in one conversation.

    Attributes:
        scope_hash: The rule's `scope_hash` when this state was created.
        has_matched_tags: An event has matched the rule's `tags`.
        is_exempt: An event has matched the rule's `unless_tags`.
        open_alert: The alert that is raised and not yet cleared.
        speakers: The state for each speaker, in an emotion or trend rule.
        lost_seconds: The duration of lost audio, by the second of media time in which it was reported.
        phrase_speakers: The state for each speaker, in a phrase or missing-phrase rule.
        last_turn_number: The last turn that a missing-phrase rule has read.
        has_missed_input: A missing-phrase rule has not read everything before its deadline.
        is_settled: No later input can change a missing-phrase rule's result.
    """

    scope_hash: int = field(name="subject")
    has_matched_tags: bool = field(default=False, name="tagged")
    is_exempt: bool = field(default=False, name="exempt")
    open_alert: AlertEvent | None = field(default=None, name="raised")
    speakers: dict[str, SpeakerRuleState] = field(default_factory=dict, name="moods")
    lost_seconds: dict[int, float] = field(default_factory=dict, name="losses")
    phrase_speakers: dict[str, PhraseSpeakerState] = {}
    last_turn_number: int = 0
    has_missed_input: bool = False
    is_settled: bool = False


@dataclass
class AnalysedTurn:
    """A `turn` event with its `emotion` and `cause` events."""

    event: TurnEvent
    emotion: EmotionEvent | None
    causes: list[CauseEvent]


@dataclass(frozen=True)
class SilenceInterval:
    """A fully monitored interval without speech, in seconds of media time.

    With `is_reported` it comes from the segment stage, so no utterance was open at `end`. Otherwise it is
    the time between two turns.
    """

    start: float
    end: float
    is_reported: bool


@dataclass(frozen=True)
class ConversationEnd:
    """The last input of a conversation, with each speaker's final role."""

    roles: Mapping[str, Role]


type RuleInput = AnalysedTurn | SilenceInterval | StatusEvent | ConversationEnd


@dataclass(frozen=True)
class RuleContext:
    """The conversation's media time in seconds and its monitoring gaps. Both include the current input."""

    media_time: float
    gaps: GapTracker


@dataclass(frozen=True)
class RuleResult:
    """Whether a rule's alert should be raised. `time` is when that began, if before the current input."""

    is_triggered: bool
    message: str
    time: float | None = None
    speaker: str | None = None
    cause: CauseCandidate | None = None


class Rule(Struct, kw_only=True, frozen=True, tag_field="when"):
    """The base class of the rule types."""

    tracks_untagged_input: ClassVar[bool] = False
    """Whether `evaluate` also runs before `tags` match, to update the state. Its result is then ignored."""

    severity: Severity = "warning"
    enabled: bool = True
    message: Annotated[str, Meta(max_length=200)] = ""
    tags: TagFilter = ()
    unless_tags: TagFilter = ()

    @property
    def when(self) -> str:
        """The rule's type, as a rule file names it."""
        return str(self.__struct_config__.tag)

    @property
    def scope_hash(self) -> int:
        """A checksum of the rule's type, tag filters, roles and phrases. Thresholds do not affect it."""
        return zlib.crc32(msgspec.json.encode(self._get_scope(), order="sorted"))

    def _get_scope(self) -> list[object]:
        return [self.when, self.tags, self.unless_tags, getattr(self, "roles", ())]

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        """Update `state` with `rule_input`. None leaves the alert unchanged, which gives hysteresis."""
        raise NotImplementedError


def matches_tags(tags: Tags | None, tag_filter: TagFilter) -> bool:
    """Whether `tags` has every entry of `tag_filter`. Values compare as text, as phone systems send them."""
    if isinstance(tag_filter, tuple):
        return set(map(_normalize_tag, tag_filter)) <= set(map(_normalize_tag, tags or ()))
    pairs = tags.items() if isinstance(tags, dict) else ()
    actual = {_normalize_tag(key): _normalize_tag(value) for key, value in pairs}
    return all(
        actual.get(_normalize_tag(key))
        in set(map(_normalize_tag, values if isinstance(values, tuple) else [values]))
        for key, values in tag_filter.items()
    )


def describe_speaker(speaker: str, role: Role) -> str:
    """Name `speaker` in an alert's message by `role` if possible, since it is often only a channel name."""
    return f"the {role}" if role in ("customer", "agent") else speaker


def format_duration(seconds: float) -> str:
    """Format `seconds` for an alert's message: in minutes if it is a whole number of them."""
    return f"{seconds / 60:g} min" if seconds % 60 == 0 else f"{seconds:g} s"


def _normalize_tag(value: _TagValue) -> str:
    return str(value).strip().casefold()
