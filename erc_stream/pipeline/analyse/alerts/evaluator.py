"""Evaluating the rules on one conversation, and building its `alert` events.

The inputs are the other events and the segment stage's silence reports, so saved events can be evaluated
under other rules without a model.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from erc_stream.pipeline.analyse.alerts.base import (
    AnalysedTurn,
    ConversationEnd,
    Rule,
    RuleContext,
    RuleInput,
    RuleResult,
    RuleState,
    SilenceInterval,
    matches_tags,
)
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.records.events import (
    AlertEvent,
    CauseEvent,
    EmotionEvent,
    StatusEvent,
    TurnEvent,
    truncate_quote,
)
from erc_stream.records.fields import Role, Tags
from erc_stream.records.status import GapTracker, get_status_effect


class AlertState(Struct, omit_defaults=True):
    """The evaluator's stored state for one conversation.

    Attributes:
        rules: Each rule's state, by name.
        raise_counts: How often each rule has raised an alert.
        last_turn_number: 0 before the first turn.
        last_turn_text: The text that an alert quotes.
        media_time: The latest time in any input, in seconds.
        silence_start: The end of the last turn. None if the time since then was not fully monitored.
        legacy_silent_speakers: Only in old states. `AnalyseState` migrates it to `no_audio` gaps.
    """

    rules: dict[str, RuleState] = {}
    raise_counts: dict[str, int] = field(default_factory=dict, name="counts")
    last_turn_number: int = field(default=0, name="turn")
    last_turn_text: str = field(default="", name="text")
    media_time: float = field(default=0.0, name="now")
    silence_start: float | None = field(default=None, name="silent_from")
    legacy_silent_speakers: list[str] = field(default_factory=list, name="unheard")

    def get_open_alerts(self) -> tuple[AlertEvent, ...]:
        """Return the alerts that are raised and not yet cleared."""
        return tuple(rule.open_alert for rule in self.rules.values() if rule.open_alert)


@dataclass(frozen=True)
class AlertEvaluator:
    """Evaluates `rule_set` on one conversation.

    Attributes:
        rule_set: The rules.
        state: Is updated in place.
        gaps: Is only read. It must already include the events that are passed in.
        tags: The tags of the current input.
        create_envelope: Returns the common fields of the conversation's next event.
    """

    rule_set: RuleSet
    state: AlertState
    gaps: GapTracker
    tags: Tags | None
    create_envelope: Callable[[], dict[str, Any]]

    def evaluate_events(self, events: Iterable[object]) -> list[AlertEvent]:
        """Return the alerts that follow `events`. A turn must come with its emotion and causes."""
        alerts = []
        for rule_input in _group_events(events):
            if isinstance(rule_input, AnalysedTurn):
                alerts += self._evaluate_preceding_silence(rule_input.event)
                self._record_turn(rule_input.event)
            else:
                self._record_status(rule_input)
            alerts += self._evaluate_rules(rule_input)
        return alerts

    def evaluate_silence(self, start: float, end: float) -> list[AlertEvent]:
        """Return the alerts for a silence from `start` to `end`. There are none before the first turn."""
        return self._evaluate_interval(SilenceInterval(start, end, is_reported=True))

    def evaluate_end(self, roles: Mapping[str, Role]) -> list[AlertEvent]:
        """Return the alerts that precede the summary. `roles` has each speaker's final role."""
        return list(self._evaluate_rules(ConversationEnd(roles))) if self.state.last_turn_number else []

    def _evaluate_interval(self, silence: SilenceInterval) -> list[AlertEvent]:
        self.state.media_time = max(self.state.media_time, silence.end)
        return list(self._evaluate_rules(silence)) if self.state.last_turn_number else []

    def _evaluate_preceding_silence(self, turn: TurnEvent) -> list[AlertEvent]:
        """A transcript has no silence reports, so its silences are detected at the next turn."""
        start = self.state.silence_start
        if start is None or self.gaps.get_gap("no_audio") or turn.start <= start:
            return []
        return self._evaluate_interval(SilenceInterval(start, turn.start, is_reported=False))

    def _record_turn(self, turn: TurnEvent) -> None:
        state = self.state
        state.last_turn_number, state.last_turn_text = turn.turn, truncate_quote(turn.text)
        state.media_time = max(state.media_time, turn.end)
        state.silence_start = max(state.silence_start or 0.0, turn.end) if turn.end > turn.start else None

    def _record_status(self, status: StatusEvent) -> None:
        self.state.media_time = max(self.state.media_time, status.time or 0.0)
        if get_status_effect(status).breaks_timeline:
            self.state.silence_start = None

    def _evaluate_rules(self, rule_input: RuleInput) -> Iterator[AlertEvent]:
        yield from self._drop_changed_rules()
        for name, rule in self.rule_set.rules.items():
            if (rule_state := self.state.rules.get(name)) is None:
                rule_state = self.state.rules[name] = RuleState(rule.scope_hash)
            result = self._evaluate_rule(rule, rule_state, rule_input)
            if result and result.is_triggered != bool(rule_state.open_alert):
                yield self._toggle_alert(name, rule_state, result, rule)

    def _drop_changed_rules(self) -> Iterator[AlertEvent]:
        """The state may have been stored under another rule file."""
        for name, rule_state in list(self.state.rules.items()):
            rule = self.rule_set.rules.get(name)
            if rule is None or rule.scope_hash != rule_state.scope_hash:
                del self.state.rules[name]
                if rule_state.open_alert:
                    result = RuleResult(False, f"the rule was {'changed' if rule else 'removed'}")
                    yield self._toggle_alert(name, rule_state, result, None)

    def _evaluate_rule(self, rule: Rule, rule_state: RuleState, rule_input: RuleInput) -> RuleResult | None:
        # Each event has its own speaker's tags, so a match is latched. Otherwise it would flap.
        if not rule_state.has_matched_tags:
            rule_state.has_matched_tags = matches_tags(self.tags, rule.tags)
        if rule.unless_tags and not rule_state.is_exempt:
            rule_state.is_exempt = matches_tags(self.tags, rule.unless_tags)
        if rule_state.is_exempt:
            return RuleResult(False, "the conversation's tags exempt it")
        if not (rule_state.has_matched_tags or rule.tracks_untagged_input):
            return None
        result = rule.evaluate(rule_input, rule_state, RuleContext(self.state.media_time, self.gaps))
        return result if rule_state.has_matched_tags else None

    def _toggle_alert(
        self, name: str, rule_state: RuleState, result: RuleResult, rule: Rule | None
    ) -> AlertEvent:
        """Clear the rule's open alert, or raise one if it has none. `rule` is needed only to raise."""
        state, open_alert, cause = self.state, rule_state.open_alert, result.cause
        origin = open_alert or rule
        assert origin is not None
        time = round(state.media_time if result.time is None else result.time, 3)
        event = AlertEvent(
            **self.create_envelope(),
            rule=name,
            state="cleared" if open_alert else "raised",
            severity=origin.severity,
            when=origin.when,
            turn=state.last_turn_number,
            text=state.last_turn_text,
            time=max(time, open_alert.time) if open_alert else time,
            message=result.message if open_alert else origin.message or result.message,
            speaker=result.speaker or (open_alert.speaker if open_alert else None),
            cause_turn=cause.turn if cause else None,
            cause_speaker=cause.speaker if cause else None,
            cause_text=cause.text if cause else None,
            cause_quote=cause.quote if cause else None,
            clears=open_alert.id if open_alert else None,
        )
        rule_state.open_alert = None if open_alert else event
        if not open_alert:
            state.raise_counts[name] = state.raise_counts.get(name, 0) + 1
        return event


def _group_events(events: Iterable[object]) -> list[AnalysedTurn | StatusEvent]:
    rule_inputs: list[AnalysedTurn | StatusEvent] = []
    turn = None
    for event in events:
        match event:
            case TurnEvent():
                rule_inputs.append(turn := AnalysedTurn(event, None, []))
            case EmotionEvent() if turn and turn.event.turn == event.turn:
                turn.emotion = event
            case CauseEvent() if turn and turn.event.turn == event.turn:
                turn.causes.append(event)
            case StatusEvent():
                rule_inputs.append(event)
    return rule_inputs
