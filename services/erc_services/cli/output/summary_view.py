"""Formatting of a `summary` event for the terminal."""

from collections.abc import Iterator

from erc_services.cli.output.terminal import format_quote, format_timestamp
from erc_services.conversations.text import format_speaker
from erc_stream.records.events import SummaryEvent
from erc_stream.records.outcome import assess_summary

_MAX_EMOTION_RUNS = 10  # above this, a speaker's emotions are shown as counts instead of a sequence


def format_summary(summary: SummaryEvent, loss_reason: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield the lines of `summary` as (label, text). `loss_reason` says why some input was not analysed."""
    if not summary.turns:
        yield "summary", "no speech or text"
        if loss_reason:
            yield "outcome", _format_outcome(summary, loss_reason)
        yield from _format_alerts(summary)
        return

    def get_name(speaker: str) -> str:
        return format_speaker(speaker, summary.roles.get(speaker, "unknown"))

    duration = f" in {format_timestamp(summary.duration)}" if summary.duration else ""
    yield "summary", f"{summary.turns} turn{'s' * (summary.turns != 1)}{duration}"
    yield "outcome", _format_outcome(summary, loss_reason)
    yield from _format_alerts(summary)
    for speaker, counts in summary.emotion_counts.items():
        emotions = [run.emotion for run in summary.emotion_course if run.speaker == speaker]
        if 0 < len(emotions) <= _MAX_EMOTION_RUNS:
            yield "emotions", f"{get_name(speaker)}: {' → '.join(emotions)}"
        else:
            ranked = sorted(counts.items(), key=lambda item: -item[1])
            yield (
                "emotions",
                f"{get_name(speaker)}: {', '.join(f'{emotion} {count}' for emotion, count in ranked)}",
            )
    for cause in summary.main_causes:
        yield "cause", f"{cause.emotion} from turn {cause.cause_turn}: {format_quote(cause.cause_text)}"
    yield (
        "talk",
        ", ".join(f"{get_name(speaker)} {share:.0%}" for speaker, share in summary.talk_share.items()),
    )
    if longest := summary.longest_monologue:
        yield (
            "flow",
            f"interruptions {sum(summary.interruptions.values())}, dead air {summary.dead_air:.0f} s, "
            f"longest monologue {longest.end - longest.start:.0f} s ({get_name(longest.speaker)})",
        )


def _format_outcome(summary: SummaryEvent, loss_reason: str | None) -> str:
    outcome, risk = summary.outcome, summary.risk
    if outcome is None or risk is None:
        outcome, risk = assess_summary(summary, input_lost=loss_reason is not None)
    if outcome == "incomplete" and not summary.emotion_course:
        loss_reason = loss_reason or "no emotion was read"
    return f"{outcome}, risk {risk}" + (f" ({loss_reason})" if loss_reason else "")


def _format_alerts(summary: SummaryEvent) -> Iterator[tuple[str, str]]:
    open_rules = {alert.rule for alert in summary.open_alerts}
    for rule, count in summary.alert_counts.items():
        times = "once" if count == 1 else f"{count} times"
        yield "alert", f"{rule}: raised {times}, and {'not cleared' if rule in open_rules else 'cleared'}"
