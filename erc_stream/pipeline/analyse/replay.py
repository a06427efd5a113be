"""Replaying saved events under other alert rules."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.pipeline.analyse.events import create_alert_evaluator, create_envelope
from erc_stream.pipeline.analyse.state import STATE_VERSION, AnalyseState
from erc_stream.records.events import AlertEvent, CauseEvent, EmotionEvent, Event, StatusEvent, SummaryEvent
from erc_stream.records.outcome import assess_summary

_EpochKey = tuple[str, int]


def replay_events(events: Iterable[Event], rules: RuleSet) -> Iterator[Event]:
    """Yield `events` renumbered and deduplicated, with their alerts replaced by those of `rules`."""
    # Each state is paired with the events of its last turn, which the rules have not yet evaluated.
    epochs: dict[_EpochKey, tuple[AnalyseState, list[Event]]] = {}
    last_seqs: dict[_EpochKey, int] = {}
    checked_labels: set[tuple[str, ...]] = set()
    for event in events:
        key = event.conversation, event.epoch
        if event.seq <= last_seqs.get(key, 0) or isinstance(event, AlertEvent):
            continue
        last_seqs[key] = event.seq
        if isinstance(event, EmotionEvent) and (labels := tuple(event.scores)) not in checked_labels:
            rules.check_labels(labels)
            checked_labels.add(labels)
        if key not in epochs:
            epochs[key] = AnalyseState(STATE_VERSION, *key), []
        state, pending_events = epochs[key]
        if not isinstance(event, EmotionEvent | CauseEvent):
            yield from create_alert_evaluator(state, rules).evaluate_events(pending_events)
            pending_events.clear()
        state.tags, state.started_at = event.tags, event.started_at
        if isinstance(event, SummaryEvent):
            yield from create_alert_evaluator(state, rules).evaluate_end(event.roles)
        event = replace(event, **create_envelope(state))
        if isinstance(event, StatusEvent):
            state.gaps.apply_status(event)
        elif isinstance(event, SummaryEvent):
            event = replace(
                event, alert_counts=state.alerts.raise_counts, open_alerts=state.alerts.get_open_alerts()
            )
            outcome, risk = assess_summary(event, input_lost=state.gaps.input_lost)
            event = replace(event, outcome=outcome, risk=risk)
            del epochs[key]
            if not event.epoch:  # files give no duplicates, and another run may use the same name
                del last_seqs[key]
        pending_events.append(event)
        yield event
    for state, pending_events in epochs.values():
        yield from create_alert_evaluator(state, rules).evaluate_events(pending_events)
