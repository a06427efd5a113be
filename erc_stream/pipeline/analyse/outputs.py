"""Building one epoch's events from its items. Each item is applied to the state atomically."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from erc_stream.models.passages import omit_middle
from erc_stream.pipeline.analyse.alerts.evaluator import AlertEvaluator
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.pipeline.analyse.batch import EpochBatch, SegmentItem, describe_failure
from erc_stream.pipeline.analyse.cause_quotes import MAX_STORED_TEXT_LENGTH
from erc_stream.pipeline.analyse.events import (
    build_emotion_events,
    build_status_event,
    build_summary_event,
    build_turn_event,
    create_alert_evaluator,
)
from erc_stream.pipeline.analyse.languages import TurnLanguage, identify_text_language, update_language_state
from erc_stream.pipeline.analyse.past_turns import trim_past_turns
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.pipeline.analyse.state import AnalyseState, PastTurn
from erc_stream.pipeline.stage import Reject
from erc_stream.records.events import Event, TurnEvent
from erc_stream.records.segments import EndSegment, SilenceSegment, StatusSegment, UtteranceSegment
from erc_stream.records.status import Gap, GapTracker

type Outputs = list[Event | Reject]

_RESET_MESSAGE = "part of the conversation's state was lost; it goes on from here"
_MAX_DOUBTFUL_TURN_COUNT = 3
_MIN_SENTENCE_WORD_COUNT = 4  # a name or a spelled letter has a low confidence on any audio
_STATE_DECODER = msgspec.msgpack.Decoder(AnalyseState)
_EVENTS_DECODER = msgspec.msgpack.Decoder(list[Event])


@dataclass(frozen=True)
class OutputBuilder:
    """`model_name` goes into `emotion` events, and the state keeps `window_size` past turns.

    A turn gets an emotion only in one of `model_languages`.
    """

    rules: RuleSet
    model_name: str
    window_size: int
    model_languages: Sequence[str]

    def build_outputs(self, epoch: EpochBatch) -> tuple[AnalyseState, Outputs]:
        """Return the new state and the outputs. Both can be encoded and decoded, whatever the input."""
        try:
            return _apply_atomically(epoch.state, partial(self._apply_items, epoch.items))
        except Exception:
            state = epoch.state
        outputs: Outputs = []
        for item in epoch.items:
            state, new_outputs = self._apply_with_fallback(item, state)
            outputs += new_outputs
        return state, outputs

    def _apply_with_fallback(self, item: SegmentItem, state: AnalyseState) -> tuple[AnalyseState, Outputs]:
        """If `item` fails on `state` and not on a reset state, the state was at fault; otherwise the item."""
        apply_item = partial(self._apply_items, [item])
        try:
            return _apply_atomically(state, apply_item)
        except Exception as error:
            reject = Reject(state.conversation, item.index, describe_failure("building the events", error))

        def apply_after_reset(reset_state: AnalyseState) -> Outputs:
            return [
                reject,
                build_status_event(reset_state, "state_reset", _RESET_MESSAGE),
                *apply_item(reset_state),
            ]

        skip_item = partial(self._skip_item, item, reject)
        for initial_state, apply in (_reset_state(state), apply_after_reset), (state, skip_item):
            try:
                return _apply_atomically(initial_state, apply)
            except Exception:
                continue
        state = _reset_state(state)
        return state, skip_item(state)

    def _apply_items(self, items: list[SegmentItem], state: AnalyseState) -> Outputs:
        return [output for item in items for output in self._apply_item(item, state)]

    def _apply_item(self, item: SegmentItem, state: AnalyseState) -> Outputs:
        segment = item.segment
        outputs: Outputs = []
        state.tags, state.started_at = segment.tags, segment.started_at or state.started_at
        if item.past_turns_failure:
            state.past_turns = []
            outputs.append(Reject(state.conversation, item.index, item.past_turns_failure))
        is_reset = isinstance(segment, StatusSegment) and segment.code == "state_reset"
        if (item.after_loss or item.past_turns_failure) and not is_reset:
            outputs.append(build_status_event(state, "state_reset", _RESET_MESSAGE))
        evaluator = create_alert_evaluator(state, self.rules)
        match segment:
            case UtteranceSegment() if item.failure:
                message = f"the utterance at {segment.start:.1f} s could not be analysed"
                outputs.append(Reject(state.conversation, item.index, item.failure))
                outputs.append(build_status_event(state, "analysis_failed", message, segment.speaker))
            case UtteranceSegment() if item.features.text:
                outputs += self._add_turn(item, segment, state)
            case UtteranceSegment() if (
                code := item.features.language
            ) and item.features.has_unsupported_language:
                _, status = update_language_state(
                    state.language_streaks, segment.speaker, TurnLanguage(code), self.model_languages
                )
                outputs += [build_status_event(state, *status, segment.speaker)] if status else []
            case StatusSegment():
                fields = {"time": segment.time, "seconds": segment.seconds}
                outputs.append(
                    build_status_event(state, segment.code, segment.message, segment.speaker, **fields)
                )
            case EndSegment():
                outputs += evaluator.evaluate_events(outputs)
                return [*outputs, *_end_conversation(state, evaluator)]
        outputs += evaluator.evaluate_events(outputs)
        if isinstance(segment, SilenceSegment):
            outputs += evaluator.evaluate_silence(segment.start, segment.end)
        return outputs

    def _add_turn(self, item: SegmentItem, segment: UtteranceSegment, state: AnalyseState) -> list[Event]:
        text, confidence = item.features.text, item.features.asr_confidence
        code = item.features.language or segment.language
        language = (
            TurnLanguage(code)
            if code
            else identify_text_language(state.text_languages, segment.speaker, text)
        )
        if item.prediction is None:  # a filler
            return [build_turn_event(state, segment, text, language.code, item.redacted, confidence)]
        is_readable, status = update_language_state(
            state.language_streaks, segment.speaker, language, self.model_languages
        )
        events: list[Event] = [build_status_event(state, *status, segment.speaker)] if status else []
        events.append(
            turn := build_turn_event(state, segment, text, language.code, item.redacted, confidence)
        )
        state.past_turns.append(
            PastTurn(turn.turn, omit_middle(text, MAX_STORED_TEXT_LENGTH), item.prediction.node)
        )
        if is_readable and has_emotion_events(segment.role):
            events += build_emotion_events(state, turn, item.prediction, self.model_name)
            events += _report_doubtful_turns(state, turn)
        trim_past_turns(state, self.window_size)
        return events

    def _skip_item(self, item: SegmentItem, reject: Reject, state: AnalyseState) -> Outputs:
        """Report `item` as failed. No field of its segment is used, since any may be the cause."""
        if item.past_turns_failure:
            state.past_turns = []
        if item.prediction:  # later predictions of this batch count their causes' distances through this node
            node = msgspec.structs.replace(item.prediction.node, speaker="", text="")
            state.past_turns.append(PastTurn(None, "", node))
            trim_past_turns(state, self.window_size)
        status = build_status_event(state, "analysis_failed", "a segment could not be analysed")
        return [reject, status, *(_end_conversation(state) if isinstance(item.segment, EndSegment) else [])]


def _apply_atomically(
    state: AnalyseState, apply: Callable[[AnalyseState], Outputs]
) -> tuple[AnalyseState, Outputs]:
    """Run `apply` on a copy of `state`. Raise if the copy or an event would not decode after encoding."""
    state = _STATE_DECODER.decode(msgspec.msgpack.encode(state))
    outputs = apply(state)
    _STATE_DECODER.decode(msgspec.msgpack.encode(state))
    events = [output for output in outputs if not isinstance(output, Reject)]
    _EVENTS_DECODER.decode(msgspec.msgpack.encode(events))
    return state, outputs


def _reset_state(state: AnalyseState) -> AnalyseState:
    """Keep the numbering, the redaction state, and the past turns to which this batch's predictions refer."""
    return msgspec.structs.replace(
        state.copy_numbering(),
        turn_count=state.turn_count,
        model_fingerprint=state.model_fingerprint,
        past_turns=state.past_turns,
        missed_words=state.missed_words,
        redaction=state.redaction,
        spoken_languages=state.spoken_languages,
        gaps=GapTracker(first_loss=Gap("state_reset", _RESET_MESSAGE)),
    )


def _end_conversation(state: AnalyseState, evaluator: AlertEvaluator | None = None) -> list[Event]:
    state.apply_inferred_roles()
    is_delayed = state.gaps.get_gap("delayed") is not None
    statuses = [build_status_event(state, "caught_up", "analysis has caught up")] if is_delayed else []
    alerts = evaluator.evaluate_end(state.roles) if evaluator else []
    return [*statuses, *alerts, build_summary_event(state)]


def _report_doubtful_turns(state: AnalyseState, turn: TurnEvent) -> list[Event]:
    """Low-confidence turns raise no alert, so a speaker with only such turns is not being monitored."""
    if len(turn.text.split()) < _MIN_SENTENCE_WORD_COUNT:
        return []
    count = state.doubtful_turn_counts.pop(turn.speaker, 0) + 1
    if not turn.is_doubtful:
        return []
    state.doubtful_turn_counts[turn.speaker] = count
    if count != _MAX_DOUBTFUL_TURN_COUNT:
        return []
    message = f"{count} consecutive sentences were recognised with too little confidence to raise an alert"
    return [build_status_event(state, "input_incomplete", message, turn.speaker, time=turn.end)]
