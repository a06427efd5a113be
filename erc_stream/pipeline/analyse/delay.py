"""The `delayed` and `caught_up` statuses, which a runner publishes outside the stage."""

from erc_stream.pipeline.analyse.events import build_status_event, clamp_seconds
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.records.events import Event

_MIN_GROWTH_SECONDS = 2.0
_MIN_GROWTH_RATIO = 0.1


def report_delay(
    state: AnalyseState, was_delayed: bool, delay: float, threshold: float
) -> tuple[bool, list[Event]]:
    """Return whether the conversation is delayed now, and the status to publish, if any.

    `delayed` is repeated when `delay` has grown by both 2 s and 10% or has halved, which bounds its rate.
    `caught_up` follows under half of `threshold`. The stage itself sends it before a delayed call's summary.

    Args:
        state: Is changed, so it must not be in a running `AnalyseStage.build_outputs`.
        was_delayed: The flag that the previous call returned.
        delay: Seconds since the arrival of the oldest waiting chunk, so it covers both stages.
        threshold: The delay in seconds above which the conversation is delayed.
    """
    if state.ended:
        return False, []
    gap = state.gaps.get_gap("delayed")
    was_delayed |= gap is not None
    if was_delayed and delay < threshold / 2:
        return False, [build_status_event(state, "caught_up", "analysis has caught up")]
    if not was_delayed and delay <= threshold:
        return False, []
    if gap and gap.seconds is not None:
        min_growth = max(_MIN_GROWTH_SECONDS, _MIN_GROWTH_RATIO * gap.seconds)
        if gap.seconds / 2 <= delay < gap.seconds + min_growth:
            return True, []
    seconds = round(clamp_seconds(delay), 1)
    return True, [
        build_status_event(state, "delayed", f"analysis is {seconds:.0f} s behind", seconds=seconds)
    ]
