"""The rules on speakers' emotions: `emotion` and `trend`, and the choice of the cause that they quote."""

from heapq import nlargest
from math import inf
from statistics import fmean
from typing import Annotated, Literal

from msgspec import Meta

from erc_stream.pipeline.analyse.alerts.base import (
    MAX_RULE_SECONDS,
    AnalysedTurn,
    CauseCandidate,
    Rule,
    RuleContext,
    RuleInput,
    RuleResult,
    RuleState,
    SpeakerRuleState,
    describe_speaker,
)
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.records.events import CauseEvent, EmotionEvent, Probability

# The model nearly always gives an outburst as its own cause, but a supervisor needs the turn before it.
_OTHER_SPEAKER_WEIGHT = 1.0
_SAME_SPEAKER_WEIGHT = 0.5
_SAME_TURN_WEIGHT = 0.2
_CAUSE_DECAY_PER_TURN = 0.8

_TurnCount = Annotated[int, Meta(ge=1, le=20)]
_Valence = Annotated[float, Meta(ge=-1, le=1)]
_MonitoredRole = Literal["customer", "participant", "unknown"]


class _SpeakerRule(Rule, kw_only=True, frozen=True):
    """Is evaluated for each speaker. It triggers with any one, and clears when all have recovered."""

    roles: Annotated[tuple[_MonitoredRole, ...], Meta(min_length=1)] = ("customer", "participant", "unknown")
    turns: _TurnCount = 1
    clear_turns: _TurnCount = 3
    clear_valence: _Valence = 1.0
    clear_valence_turns: _TurnCount = 1
    lasting: Annotated[float, Meta(ge=0, le=MAX_RULE_SECONDS)] = 0.0

    @property
    def window_size(self) -> int:
        """How many of a speaker's last turns can contribute to the trigger."""
        return self.turns

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        if not isinstance(rule_input, AnalysedTurn):
            return None
        speaker, emotion = rule_input.event.speaker, rule_input.emotion
        if speaker in state.speakers and not has_emotion_events(rule_input.event.role):
            return _remove_speaker(state, speaker, f"{speaker} is now an agent")
        if emotion is None or rule_input.event.is_doubtful or emotion.role not in self.roles:
            return None

        display_name = describe_speaker(speaker, emotion.role)
        speaker_state = state.speakers.setdefault(speaker, SpeakerRuleState())
        intensity, trigger_reason = self._add_emotion(speaker_state, emotion)
        is_calm = not (intensity or self._blocks_recovery(speaker_state, emotion))
        speaker_state.calm_turn_count = speaker_state.calm_turn_count + 1 if is_calm else 0
        is_positive = is_calm and emotion.valence > self.clear_valence
        speaker_state.positive_turn_count = speaker_state.positive_turn_count + 1 if is_positive else 0
        _update_cause(speaker_state, rule_input, intensity)
        if speaker_state.trigger_time is None:
            if trigger_reason:
                speaker_state.trigger_time = emotion.end
            elif speaker_state.calm_turn_count >= self.window_size:
                speaker_state.cause = None
        elif speaker_state.calm_turn_count >= self.clear_turns or (
            speaker_state.positive_turn_count >= self.clear_valence_turns
        ):
            return _remove_speaker(state, speaker, f"{display_name} has recovered")

        if speaker_state.trigger_time is None or not intensity:
            return None
        if (elapsed_seconds := emotion.end - speaker_state.trigger_time) < self.lasting:
            return None
        if self.lasting:
            trigger_reason = f"{self._describe_emotion(emotion)} for {elapsed_seconds:.0f} s"
        message = f"{display_name} shows {trigger_reason or self._describe_emotion(emotion)}"
        return RuleResult(True, message, speaker=speaker, cause=speaker_state.cause)

    def _add_emotion(self, state: SpeakerRuleState, emotion: EmotionEvent) -> tuple[float, str]:
        """Return the turn's intensity (0 if it is calm), and a reason if the trigger condition is met."""
        raise NotImplementedError

    def _describe_emotion(self, emotion: EmotionEvent) -> str:
        raise NotImplementedError

    def _blocks_recovery(self, state: SpeakerRuleState, emotion: EmotionEvent) -> bool:
        return False


class EmotionRule(_SpeakerRule, kw_only=True, frozen=True, tag="emotion"):
    """Triggers if the `turns` highest scores among the last `window` turns have a mean >= `above`.

    One score >= `once_above` triggers it too. A turn's score is the sum of its scores for `emotions`.
    """

    emotions: Annotated[tuple[str, ...], Meta(min_length=1)]
    above: Annotated[float, Meta(gt=0, le=1)] = 0.6
    window: _TurnCount = 1
    once_above: Probability | None = None
    clear_below: Annotated[float, Meta(gt=0, le=1)] | None = None
    held_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (threshold := self.calm_threshold) > self.above:
            raise ValueError(f'"clear_below" ({threshold:g}) may not exceed "above" ({self.above:g})')
        if self.once_above is not None and self.once_above < self.above:
            raise ValueError(f'"above" ({self.above:g}) may not exceed "once_above" ({self.once_above:g})')

    @property
    def window_size(self) -> int:
        return max(self.window, self.turns)

    @property
    def calm_threshold(self) -> float:
        """A turn whose score is below this is calm."""
        return self.clear_below or self.above / 2

    def is_upset(self, emotion: EmotionEvent, *, was_upset: bool) -> bool:
        """Return a speaker's state after `emotion`, from one turn that reaches `above` until a calm one."""
        score = _sum_scores(emotion, self.emotions)
        return score >= self.above or (was_upset and (score >= self.calm_threshold or self._is_held(emotion)))

    def _add_emotion(self, state: SpeakerRuleState, emotion: EmotionEvent) -> tuple[float, str]:
        score = _sum_scores(emotion, self.emotions)
        state.recent_values = [*state.recent_values, score][-self.window_size :]
        if score < self.calm_threshold:
            return 0.0, ""
        mean_score = sum(nlargest(self.turns, state.recent_values)) / self.turns  # unspoken turns count as 0
        is_triggered = mean_score >= self.above or score >= (self.once_above or inf)
        return score, self._describe_emotion(emotion) if is_triggered else ""

    def _describe_emotion(self, emotion: EmotionEvent) -> str:
        return max(self.emotions, key=lambda label: emotion.scores.get(label, 0.0))

    def _blocks_recovery(self, state: SpeakerRuleState, emotion: EmotionEvent) -> bool:
        """A change from anger to an emotion in `held_by`, such as sadness, is not a recovery."""
        return state.trigger_time is not None and self._is_held(emotion)

    def _is_held(self, emotion: EmotionEvent) -> bool:
        return _sum_scores(emotion, self.held_by) >= self.above


class TrendRule(_SpeakerRule, kw_only=True, frozen=True, tag="trend"):
    """Triggers if the mean valence of the last `turns` turns <= min(`below`, baseline - `drop`).

    The baseline is the mean valence of up to `2 * turns` turns before them.
    """

    drop: Annotated[float, Meta(gt=0, le=2)] = 0.4
    turns: _TurnCount = 2
    below: _Valence = -0.2

    def _add_emotion(self, state: SpeakerRuleState, emotion: EmotionEvent) -> tuple[float, str]:
        state.recent_values = valences = [*state.recent_values, emotion.valence][-3 * self.turns :]
        if state.trigger_time is not None:
            return max(state.recovery_valence - emotion.valence, 0.0), ""
        earlier_valences, latest = valences[: -self.turns], fmean(valences[-self.turns :])
        baseline = fmean(earlier_valences or valences[:1])
        state.recovery_valence = min(baseline - self.drop / 2, self.below + self.drop / 2)
        intensity = max(state.recovery_valence - emotion.valence, 0.0)
        if intensity and earlier_valences and baseline - latest >= self.drop and latest <= self.below:
            return intensity, f"{self._describe_emotion(emotion)} (valence {baseline:.2f} to {latest:.2f})"
        return intensity, ""

    def _describe_emotion(self, emotion: EmotionEvent) -> str:
        return "a worsening mood"


def _remove_speaker(state: RuleState, speaker: str, message: str) -> RuleResult | None:
    """Return a result that clears the alert, unless another speaker still triggers the rule."""
    del state.speakers[speaker]
    are_all_calm = all(other.trigger_time is None for other in state.speakers.values())
    return RuleResult(False, message, speaker=speaker) if are_all_calm else None


def _sum_scores(emotion: EmotionEvent, labels: tuple[str, ...]) -> float:
    return min(sum(score for label, score in emotion.scores.items() if label in labels), 1.0)


def _update_cause(state: SpeakerRuleState, turn: AnalysedTurn, intensity: float) -> None:
    if state.cause:
        state.cause.weight *= _CAUSE_DECAY_PER_TURN
    for cause in turn.causes:
        weight = intensity * cause.confidence * _get_source_weight(cause, turn.event.speaker)
        if weight > (state.cause.weight if state.cause else 0.0):
            state.cause = CauseCandidate(
                cause.cause_turn, cause.cause_speaker, cause.cause_text, weight, cause.cause_quote
            )


def _get_source_weight(cause: CauseEvent, speaker: str) -> float:
    if cause.cause_turn == cause.turn:
        return _SAME_TURN_WEIGHT
    return _SAME_SPEAKER_WEIGHT if cause.cause_speaker == speaker else _OTHER_SPEAKER_WEIGHT
