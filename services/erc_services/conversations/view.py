"""One conversation, accumulated from its events."""

from collections import deque
from datetime import datetime

from msgspec.structs import replace

from erc_services.conversations.alerts import AlertHistory
from erc_services.conversations.records import (
    AlertEntry,
    Cause,
    ConversationDetail,
    ConversationMetrics,
    EmotionResult,
    Quote,
    SpeakerMetrics,
    TurnLine,
)
from erc_services.conversations.tags import merge_tag_labels
from erc_services.conversations.text import format_speaker, truncate_text
from erc_services.conversations.transcript import TranscriptBuffer
from erc_services.conversations.upset import is_speaker_upset
from erc_stream.pipeline.analyse.alerts.emotion_rules import EmotionRule
from erc_stream.pipeline.analyse.emotion_history import EmotionHistory
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.pipeline.analyse.talk_metrics import TalkMetrics
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.records.events import (
    AlertEvent,
    CauseEvent,
    EmotionEvent,
    Event,
    StatusEvent,
    SummaryEvent,
    TurnEvent,
)
from erc_stream.records.fields import Role
from erc_stream.records.outcome import Assessment, assess_conversation, assess_summary
from erc_stream.records.status import Gap, GapTracker

_MAX_LABEL_COUNT = 64
_MAX_VALENCE_COUNT = 16
_MAX_QUOTE_LENGTH = 300
_MAX_EPOCH_COUNT = 16
_SHARED_CHANNEL_SPEAKERS = ("speaker-1", "speaker-2")

_START_MISSING = Gap("input_incomplete", "the beginning of this call was not received")
_EVENTS_MISSING = Gap("input_incomplete", "some events of this call were not received")
_STATE_LOST = Gap("state_reset", "the engine lost its state of this call, and went on without it")


class ConversationView:
    """One or more consecutive epochs of a conversation. Only `transcript` grows without bound.

    A later epoch's turn numbers, and its times if they restart, are offset to follow the earlier ones.

    Args:
        name: The conversation id.
        epoch: The epoch of the first event.
        serial: Distinguishes conversations with one `name`, and breaks ties in the wall's order.
        upset_rule: See `is_speaker_upset`.

    Attributes:
        revision: Is incremented when lines before the last one change.
        is_start_missing: Whether the first event continues a conversation that began before it.
        upset_turns: For each speaker who is upset, the latest negative turn since that began.
    """

    def __init__(self, name: str, epoch: int, serial: int, upset_rule: EmotionRule | None = None) -> None:
        self.name, self.first_epoch, self.serial = name, epoch, serial
        self._upset_rule = upset_rule
        self.revision = 0
        self.started_at: datetime | None = None
        self.is_start_missing = False
        self.emotion_labels: dict[str, None] = {}  # an ordered set
        self.epochs = deque([epoch], maxlen=_MAX_EPOCH_COUNT)
        self.last_seq = 0
        self.transcript = TranscriptBuffer()
        self.alert_history = AlertHistory()
        self.gaps = GapTracker()
        self.summary: SummaryEvent | None = None
        self.last_turn: TurnLine | None = None
        self.last_emotion_turns: dict[str, TurnLine] = {}  # by speaker
        self.upset_turns: dict[str, TurnLine] = {}
        self.language: str | None = None
        self.second_voice: str | None = None
        self.valences: deque[float] = deque(maxlen=_MAX_VALENCE_COUNT)
        self.tags: dict[str, str] = {}  # the label of each key
        self._talk_metrics, self._emotion_history = TalkMetrics(), EmotionHistory()
        self._roles: dict[str, Role] = {}
        self._unconfirmed_gaps: list[Gap] = []  # the status that closes them may be among missing events
        self._has_timed_out = self._was_interrupted = False
        self._turn_offset = 0
        self._time_offset: float | None = 0.0  # None until a later epoch's first turn

    @property
    def turn_count(self) -> int:
        if self.summary:
            return self._turn_offset + self.summary.turns
        return self.last_turn.turn if self.last_turn else 0

    @property
    def duration(self) -> float:
        return max(self._talk_metrics.end, self.summary.duration if self.summary else 0.0)

    def is_continued_by(self, event: Event) -> bool:
        """Whether `event`, the first of another epoch, is of this conversation and not of a reused id."""
        if self.summary is None:
            return True
        if self._was_interrupted and _is_state_reset(event):  # as by a restart of `serve`
            return True
        # An engine that writes no `outcome` does not announce a continuation either.
        return self._has_timed_out and (event.seq > 1 or _is_state_reset(event) or not self.summary.outcome)

    def add_event(self, event: Event, received_at: float | None = None) -> bool:
        """Apply `event`, and return false if it is a duplicate: delivery is at least once.

        Args:
            event: Of the current epoch, or of a new one that continues the conversation.
            received_at: Unix time, for an alert's age.
        """
        if event.epoch not in self.epochs:
            self._start_epoch(event)
        elif event.epoch != self.epochs[-1] or event.seq <= self.last_seq:
            return False
        if not self.transcript.last_line_number:
            self.is_start_missing = event.seq > 1 or _is_state_reset(event)
        if event.seq != self.last_seq + 1:
            self._unconfirmed_gaps = list(self.gaps.open_gaps)
            self.add_gap(_EVENTS_MISSING if self.transcript.last_line_number else _START_MISSING)
        self.last_seq = event.seq
        if event.tags is not None:
            self.tags = merge_tag_labels(self.tags, event.tags)
        self.started_at = self.started_at or event.started_at
        match event:
            case TurnEvent():
                self._add_turn(event)
            case EmotionEvent():
                self._add_emotion(event)
            case CauseEvent():
                if quote := self._quote_cause(event):
                    self.transcript.add_cause(event.turn + self._turn_offset, Cause(quote, event.confidence))
            case AlertEvent():
                self._add_alert(event, received_at)
            case StatusEvent():
                self._has_timed_out |= event.code == "timed_out"
                self._was_interrupted |= event.code == "input_incomplete"
                self.add_gap(Gap(event.code, event.message, event.speaker, event.seconds))
            case SummaryEvent():
                self._add_summary(event)
        return True

    def add_gap(self, gap: Gap) -> None:
        """Apply a status, from an event or from the reader itself, and note it in the transcript."""
        self.transcript.add_note("status", gap.code, self.describe_gap(gap))
        if gap.code == "second_voice":
            self.second_voice = self.describe_gap(gap)
        self.gaps.apply_status(gap)
        self._talk_metrics.add_status(gap)

    def describe_gap(self, gap: Gap) -> str:
        """Return the message of `gap`, prefixed with the label of its speaker, if any."""
        return f"{self._get_label(gap.speaker)}: {gap.message}" if gap.speaker else gap.message

    def get_assessment(self) -> Assessment:
        """Return the outcome and risk. Events that were lost in transit count as lost input."""
        summary, history, input_lost = self.summary, self.alert_history, self.gaps.input_lost
        if summary and len(self.epochs) == 1:
            is_known = summary.outcome in ("upset", "incomplete") or not input_lost
            if summary.outcome and summary.risk is not None and is_known:
                return Assessment(summary.outcome, summary.risk)
            return assess_summary(summary, input_lost=input_lost)
        open_alerts = history.open_events.values()
        return assess_conversation(
            self._emotion_history.runs, open_alerts, history.raised_rules, input_lost=input_lost
        )

    def get_detail(self, from_line_number: int = 0) -> ConversationDetail:
        """Return the lines from `from_line_number` on, or a snapshot of all of them if it is 0."""
        return ConversationDetail(
            name=self.name,
            is_snapshot=from_line_number == 0,
            first_line=self.transcript.first_line_number,
            lines=self.transcript.get_lines(from_line_number),
            alerts=self.alert_history.alerts,
            metrics=self._get_metrics(),
            sentiments={label: get_sentiment(label) for label in self.emotion_labels},
        )

    def quote_turn(self, turn_number: int, speaker: str, text: str) -> Quote:
        return Quote(turn_number, self._get_label(speaker), truncate_text(text, _MAX_QUOTE_LENGTH))

    def _quote_cause(self, event: CauseEvent | AlertEvent) -> Quote | None:
        if not event.cause_turn:
            return None
        text = event.cause_quote or event.cause_text or ""
        quote = self.quote_turn(event.cause_turn + self._turn_offset, event.cause_speaker or "", text)
        return replace(quote, is_excerpt=bool(event.cause_quote))

    def _get_label(self, speaker: str) -> str:
        return format_speaker(speaker, self._roles.get(speaker, "unknown"))

    def _start_epoch(self, event: Event) -> None:
        self._turn_offset, self._time_offset = max(self.turn_count, self._turn_offset), None
        self.epochs.append(event.epoch)
        self.last_seq, self.summary = 0, None
        self._has_timed_out = self._was_interrupted = False
        self.alert_history.start_epoch()
        self.gaps.apply_summary()  # the new epoch announces the gaps that still hold
        if not _is_state_reset(event):
            self.add_gap(_STATE_LOST)

    def _set_role(self, speaker: str, role: Role) -> None:
        """A role that was unknown, or was inferred in a shared channel, also applies to the earlier turns."""
        previous_role, previous_label = self._roles.get(speaker, role), self._get_label(speaker)
        self._roles[speaker] = role
        if not has_emotion_events(role) and speaker in self.last_emotion_turns:
            # These emotions were read before the speaker was known to be an agent.
            del self.last_emotion_turns[speaker]
            self.upset_turns.pop(speaker, None)
            self.valences.clear()
            self._emotion_history.runs = [run for run in self._emotion_history.runs if run.speaker != speaker]
        if role == previous_role or not (previous_role == "unknown" or speaker in _SHARED_CHANNEL_SPEAKERS):
            return
        label = self._get_label(speaker)

        def relabel_quote(quote: Quote) -> Quote:
            return replace(quote, speaker_label=label) if quote.speaker_label == previous_label else quote

        def relabel_turn(turn: TurnLine) -> None:
            turn.causes = [replace(cause, quote=relabel_quote(cause.quote)) for cause in turn.causes]
            if turn.speaker == speaker:
                turn.role, turn.speaker_label = role, label
                if not has_emotion_events(role):
                    turn.result, turn.causes = None, []

        self.transcript.update_turns(relabel_turn)
        for alert in self.alert_history.alerts:
            alert.cause = alert.cause and relabel_quote(alert.cause)
        self.revision += 1

    def _add_turn(self, event: TurnEvent | EmotionEvent) -> TurnLine:
        speaker, role = event.speaker, event.role
        self._set_role(speaker, role)
        self.language = event.language or self.language
        if self._time_offset is None:
            self._time_offset = max(self._talk_metrics.end - event.start, 0.0)
        turn = TurnLine(
            line=self.transcript.last_line_number + 1,
            turn=event.turn + self._turn_offset,
            speaker=speaker,
            speaker_label=self._get_label(speaker),
            role=role,
            start=event.start + self._time_offset,
            end=event.end + self._time_offset,
            text=event.text,
            asr_confidence=event.asr_confidence,
            doubtful=event.is_doubtful,
            language=event.language,
        )
        self._talk_metrics.add_turn(speaker, turn.start, turn.end, turn.text)
        self.transcript.add_line(turn)
        self.last_turn = turn
        return turn

    def _add_emotion(self, event: EmotionEvent) -> None:
        turn = self.last_turn
        if turn is None or turn.turn != event.turn + self._turn_offset:
            turn = self._add_turn(event)
        if not has_emotion_events(turn.role):
            return
        turn.result = EmotionResult(
            event.emotion, event.confidence, event.sentiment, event.valence, event.inputs
        )
        self.last_emotion_turns[turn.speaker] = turn
        if len(self.emotion_labels) < _MAX_LABEL_COUNT:
            self.emotion_labels |= dict.fromkeys(event.scores)
        was_upset = turn.speaker in self.upset_turns
        if not is_speaker_upset(event, self._upset_rule, was_upset=was_upset):
            self.upset_turns.pop(turn.speaker, None)
        elif not was_upset or (event.sentiment == "negative" and not event.is_doubtful):
            self.upset_turns[turn.speaker] = turn
        self.valences.append(round(event.valence, 2))
        self._emotion_history.add_emotion(event)
        self.alert_history.add_sentiment(event.sentiment)
        self.gaps.apply_emotion()
        self.gaps.open_gaps = [gap for gap in self.gaps.open_gaps if gap not in self._unconfirmed_gaps]
        self._unconfirmed_gaps = []

    def _add_alert(self, event: AlertEvent, received_at: float | None) -> None:
        self.transcript.add_note(event.state, event.rule, event.message)
        if event.state == "raised":
            self._raise_alert(event, received_at)
        else:
            self.alert_history.clear_rule(event.rule)

    def _raise_alert(self, event: AlertEvent, raised_at: float | None) -> None:
        cause = self._quote_cause(event)
        time, turn = event.time + (self._time_offset or 0.0), event.turn + self._turn_offset
        alert = AlertEntry(event.id, event.rule, event.severity, event.message, time, turn, cause, raised_at)
        self.alert_history.raise_alert(event, alert)

    def _add_summary(self, event: SummaryEvent) -> None:
        self.summary = event
        for speaker, role in event.roles.items():
            self._set_role(speaker, role)
        self.gaps.apply_summary()
        self.alert_history.clear_rules_except({alert.rule for alert in event.open_alerts})
        for alert in event.open_alerts:
            open_event = self.alert_history.open_events.get(alert.rule)
            if open_event is None or open_event.id != alert.id:  # its own event was not received
                self._raise_alert(alert, None)

    def _get_metrics(self) -> ConversationMetrics:
        """A summary of the whole conversation is preferred, since it covers turns that were not received."""
        summary = self.summary if len(self.epochs) == 1 else None
        talk = summary or self._talk_metrics
        shares = summary.talk_share if summary else self._talk_metrics.get_talk_shares()
        speakers = [
            SpeakerMetrics(
                name, self._get_label(name), role, shares.get(name, 0.0), talk.interruptions.get(name, 0)
            )
            for name, role in self._roles.items()
        ]
        longest = talk.longest_monologue
        monologue = (self._get_label(longest.speaker), longest.end - longest.start) if longest else None
        return ConversationMetrics(speakers, max(talk.dead_air, 0.0), monologue)


def _is_state_reset(event: Event) -> bool:
    return isinstance(event, StatusEvent) and event.code == "state_reset"
