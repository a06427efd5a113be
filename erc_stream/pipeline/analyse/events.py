"""Building a conversation's numbered events, and updating the summary's state with each."""

from typing import Any

from erc_stream.models.turns import Prediction
from erc_stream.pipeline.analyse.alerts.evaluator import AlertEvaluator
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.pipeline.analyse.past_turns import get_past_turn, get_reason
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.pipeline.analyse.valence import compute_valence, get_sentiment
from erc_stream.records.events import (
    SCHEMA_VERSION,
    CauseEvent,
    EmotionEvent,
    Event,
    StatusEvent,
    SummaryEvent,
    TurnEvent,
    truncate_quote,
)
from erc_stream.records.fields import MAX_MEDIA_SECONDS
from erc_stream.records.outcome import assess_conversation
from erc_stream.records.segments import UtteranceSegment
from erc_stream.records.status import StatusCode


def clamp_seconds(seconds: float) -> float:
    """Limit `seconds` to the range of a `Seconds` field. NaN becomes 0."""
    return min(seconds, MAX_MEDIA_SECONDS) if seconds > 0 else 0.0


def create_envelope(state: AnalyseState) -> dict[str, Any]:
    """Increment `state.seq`, and return the common fields of the next event."""
    state.seq += 1
    return {
        "schema": SCHEMA_VERSION,
        "id": f"{state.conversation}:{state.epoch}:{state.seq}",
        "conversation": state.conversation,
        "epoch": state.epoch,
        "seq": state.seq,
        "tags": state.tags,
        "started_at": state.started_at,
    }


def build_status_event(
    state: AnalyseState, code: StatusCode, message: str, speaker: str | None = None, **fields: Any
) -> StatusEvent:
    """Return the next event, a status with any further `fields`, and apply it to `state`."""
    event = StatusEvent(**create_envelope(state), code=code, message=message, speaker=speaker, **fields)
    state.talk_metrics.add_status(event)
    state.gaps.apply_status(event)
    return event


def create_alert_evaluator(state: AnalyseState, rules: RuleSet) -> AlertEvaluator:
    """Return an evaluator of `rules` that updates `state`."""
    return AlertEvaluator(rules, state.alerts, state.gaps, state.tags, lambda: create_envelope(state))


def build_turn_event(
    state: AnalyseState,
    segment: UtteranceSegment,
    text: str,
    language: str,
    redacted: tuple[str, ...] = (),
    asr_confidence: float | None = None,
) -> TurnEvent:
    """Count a turn in `state` and its talk metrics. `text` is already masked, for the kinds in `redacted`."""
    state.turn_count += 1
    state.roles[segment.speaker] = segment.role
    state.talk_metrics.add_turn(segment.speaker, segment.start, segment.end, text)
    return TurnEvent(
        **create_envelope(state),
        turn=state.turn_count,
        speaker=segment.speaker,
        role=segment.role,
        start=segment.start,
        end=segment.end,
        text=text,
        language=language,
        asr_confidence=None if asr_confidence is None else round(asr_confidence, 2),
        redacted=redacted,
    )


def build_emotion_events(
    state: AnalyseState, turn: TurnEvent, prediction: Prediction, model_name: str
) -> list[Event]:
    """Return the `emotion` event of `turn`, which is the last in `state.past_turns`, and then its causes."""
    scores = {label: round(probability, 4) for label, probability in prediction.scores.items()}
    emotion = EmotionEvent(
        **create_envelope(state),
        turn=turn.turn,
        speaker=turn.speaker,
        role=turn.role,
        start=turn.start,
        end=turn.end,
        text=turn.text,
        language=turn.language,
        asr_confidence=turn.asr_confidence,
        emotion=prediction.emotion,
        confidence=scores[prediction.emotion],
        scores=scores,
        sentiment=get_sentiment(prediction.emotion),
        valence=compute_valence(scores),
        inputs=prediction.inputs,
        model=model_name,
    )
    state.emotion_history.add_emotion(emotion)
    state.gaps.apply_emotion()
    events: list[Event] = [emotion]
    for distance, confidence in prediction.causes:
        source = get_past_turn(state, distance)
        if source.turn is None:
            continue
        cause = CauseEvent(
            **create_envelope(state),
            turn=turn.turn,
            emotion=prediction.emotion,
            cause_turn=source.turn,
            cause_speaker=source.node.speaker,
            cause_text=truncate_quote(source.quote),
            cause_quote=prediction.cause_quotes.get(distance) or None,
            confidence=round(confidence, 4),
        )
        state.emotion_history.add_cause(cause)
        events.append(cause)
    return events


def build_summary_event(state: AnalyseState) -> SummaryEvent:
    """Return the last event of the epoch in `state`."""
    talk, history, open_alerts = state.talk_metrics, state.emotion_history, state.alerts.get_open_alerts()
    outcome, risk = assess_conversation(
        history.runs, open_alerts, state.alerts.raise_counts, input_lost=state.gaps.input_lost
    )
    return SummaryEvent(
        **create_envelope(state),
        turns=state.turn_count,
        duration=talk.end,
        roles=state.roles,
        emotion_counts=history.counts,
        emotion_course=tuple(history.runs),
        main_causes=history.get_main_causes(),
        talk_share=talk.get_talk_shares(),
        interruptions=talk.interruptions,
        dead_air=round(max(talk.dead_air, 0.0), 3),
        longest_monologue=talk.longest_monologue,
        alert_counts=state.alerts.raise_counts,
        open_alerts=open_alerts,
        outcome=outcome,
        risk=risk,
        reason=get_reason(state),
    )
