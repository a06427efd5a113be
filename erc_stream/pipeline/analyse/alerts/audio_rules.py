"""The rules on missing speech and missing audio: `dead_air` and `lost_audio`."""

from typing import Annotated

from msgspec import Meta

from erc_stream.pipeline.analyse.alerts.base import (
    MAX_RULE_SECONDS,
    AnalysedTurn,
    Rule,
    RuleContext,
    RuleInput,
    RuleResult,
    RuleState,
    SilenceInterval,
    format_duration,
)
from erc_stream.records.events import StatusEvent
from erc_stream.records.segments import SILENCE_STEP_SECONDS


class DeadAirRule(Rule, kw_only=True, frozen=True, tag="dead_air"):
    """Triggers after `seconds` without speech, and clears at the next turn or pause."""

    seconds: Annotated[float, Meta(ge=SILENCE_STEP_SECONDS, le=MAX_RULE_SECONDS)] = 30.0

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        match rule_input:
            case SilenceInterval(start=start, end=end) if round(end - start, 3) >= self.seconds:
                message = f"nobody has spoken for {format_duration(self.seconds)}"
                return RuleResult(True, message, start + self.seconds)
            case AnalysedTurn(event=event):
                return RuleResult(False, "the silence has ended", event.start)
            case StatusEvent(code="paused"):
                return RuleResult(False, "monitoring is paused")
        return None


class LostAudioRule(Rule, kw_only=True, frozen=True, tag="lost_audio"):
    """Triggers while a track has no audio, or if the last `within` seconds lost `seconds` or more.

    It clears when the loss is below `seconds / 2`.
    """

    seconds: Annotated[float, Meta(gt=0, le=MAX_RULE_SECONDS)] = 10.0
    within: Annotated[float, Meta(ge=10, le=600)] = 60.0

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        window_start = context.media_time - self.within
        state.lost_seconds = {time: loss for time, loss in state.lost_seconds.items() if time > window_start}
        speaker = None
        if isinstance(rule_input, StatusEvent) and rule_input.code == "audio_lost":
            time, speaker = int(context.media_time), rule_input.speaker
            state.lost_seconds[time] = state.lost_seconds.get(time, 0.0) + (rule_input.seconds or 0.0)
        if gap := context.gaps.get_gap("no_audio"):
            return RuleResult(True, f"no audio is arriving from {gap.speaker}", speaker=gap.speaker)
        total_seconds = sum(state.lost_seconds.values())
        if total_seconds >= self.seconds:
            return RuleResult(True, f"{total_seconds:.1f} s of audio did not arrive", speaker=speaker)
        return RuleResult(False, "audio is arriving again") if total_seconds < self.seconds / 2 else None
