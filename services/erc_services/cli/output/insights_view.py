"""A period's insights, as text for the terminal."""

from collections.abc import Sequence
from datetime import timedelta

from erc_services.cli.output.terminal import format_quote, print_line
from erc_services.conversations.text import truncate_text
from erc_services.history.insights.records import (
    SMALL_SAMPLE_COUNT,
    CallQuote,
    CauseGroup,
    Insights,
    OutcomeCounts,
)

_CAUSE_COUNT = 10
_REPLY_COUNT = 3
_TAG_KEY_COUNT = 3
_TAG_VALUE_COUNT = 8
_MAX_DAY_COUNT = 14
_MAX_NAME_LENGTH = 30
_BAR_WIDTH = 20


def print_insights(insights: Insights) -> None:
    """Print the largest groups and the worst tags. The JSON has more of each."""
    period, previous = insights.period, insights.previous_period
    dates = f"{period.since:%Y-%m-%d} to {period.until - timedelta(seconds=1):%Y-%m-%d}"
    print_line(f"{', '.join([dates, *insights.filters])}: {_format_call_count(period.conversation_count)}")
    if not period.conversation_count:
        print_line("No call matches: widen the filters, or add calls with `analyze --history`.")
        return
    print_line(f"This period:   {_describe_outcomes(period)}")
    print_line(
        f"Period before: {_describe_outcomes(previous) if previous.conversation_count else 'no calls'}"
    )
    _print_section("Top causes", _format_causes(insights.causes[:_CAUSE_COUNT]) or ["None was found."])
    _print_section("New or rising", _format_causes(insights.new_and_rising))
    reply_lines = [
        f"{reply.conversation_count:5,}{_get_marker(reply.is_small_sample)} {_format_quote(reply.quotes[0])}"
        for reply in insights.replies[:_REPLY_COUNT]
    ]
    _print_section("Replies that came before a recovery", reply_lines)
    days = [(f"{row.day:%a %Y-%m-%d}", row) for row in insights.days if row.conversation_count]
    _print_section("Upset rate by day", _format_rates(days[-_MAX_DAY_COUNT:]) if len(days) > 1 else [])
    for breakdown in insights.tags[:_TAG_KEY_COUNT]:
        rows = [(row.value, row) for row in breakdown.values[:_TAG_VALUE_COUNT]]
        _print_section(f"Upset rate by {breakdown.name or 'tag'}", _format_rates(rows))
    print_line("")
    print_line(f"* A small sample: fewer than {SMALL_SAMPLE_COUNT} calls.")


def _print_section(title: str, lines: Sequence[str]) -> None:
    for line in ["", title, *lines] if lines else []:
        print_line(line)


def _describe_outcomes(counts: OutcomeCounts) -> str:
    if counts.upset_rate is None:
        return "no call has an outcome yet"
    text = (
        f"{counts.upset_rate:.0%}{_get_marker(counts.is_small_sample).strip()} of calls had an upset customer"
    )
    if counts.recovered_share is None:
        return text
    return f"{text}; {counts.recovered_count:,} recovered, and {counts.upset_count:,} ended upset"


def _format_causes(causes: Sequence[CauseGroup]) -> list[str]:
    lines = []
    for cause in causes:
        details = [_describe_change(cause)] if cause.previous_count is not None else []
        if upset_count := cause.recovered_count + cause.upset_count:
            details.append(f"{cause.recovered_count:,} of {upset_count:,} upset recovered")
        suffix = f"  ({'; '.join(details)})" if details else ""
        lines.append(
            f"{cause.conversation_count:5,}{_get_marker(cause.is_small_sample)} {cause.label}{suffix}"
        )
        lines.append(f"       {_format_quote(cause.quotes[0])}")
    return lines


def _describe_change(cause: CauseGroup) -> str:
    has_change = cause.change is not None and cause.trend != "new"
    parts = [cause.trend, f"{cause.change:+.0%}" if has_change else None, f"{cause.previous_count:,} before"]
    return ", ".join(filter(None, parts))


def _format_rates(rows: Sequence[tuple[str, OutcomeCounts]]) -> list[str]:
    width = min(max(len(name) for name, _ in rows), _MAX_NAME_LENGTH)
    lines = []
    for name, counts in rows:
        rate = "-" if counts.upset_rate is None else f"{counts.upset_rate:.0%}"
        bar = "█" * round(_BAR_WIDTH * (counts.upset_rate or 0))
        lines.append(
            f"  {truncate_text(name, _MAX_NAME_LENGTH):{width}}  {bar:·<{_BAR_WIDTH}} {rate:>4}"
            f"{_get_marker(counts.is_small_sample)} {_format_call_count(counts.conversation_count)}"
        )
    return lines


def _format_quote(quote: CallQuote) -> str:
    return f"{format_quote(quote.text)} ({quote.role}, {quote.conversation} #{quote.turn})"


def _format_call_count(count: int) -> str:
    return f"{count:,} call{'' if count == 1 else 's'}"


def _get_marker(is_small_sample: bool) -> str:
    return "*" if is_small_sample else " "
