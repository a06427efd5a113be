"""The insights of one period: from the history's rows to an `Insights`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from erc_services.history.calls import build_call_condition
from erc_services.history.database import History
from erc_services.history.filters import CallFilter
from erc_services.history.insights.encoder import SentenceEncoder
from erc_services.history.insights.grouping import Group, TextGroups
from erc_services.history.insights.period import TimeRange, resolve_period
from erc_services.history.insights.queries import CallRecord, Sentence, read_call_records
from erc_services.history.insights.rates import compute_share, count_days, count_outcomes, count_tags
from erc_services.history.insights.records import (
    SMALL_SAMPLE_COUNT,
    CallQuote,
    CauseGroup,
    Insights,
    Period,
    ReplyGroup,
)

_MAX_CAUSE_GROUP_COUNT = 40
_MAX_REPLY_GROUP_COUNT = 8
_FULL_CONTENT_WEIGHT = 5.0  # about two nouns
_REASON_CONFIDENCE_RATIO = 0.3


@dataclass(slots=True)
class AnalyzedCall:
    """`cause_label` is None unless the group of `cause` is in `Insights.causes`."""

    record: CallRecord
    started_at: datetime
    cause: Sentence | None
    cause_label: str | None = None


class PeriodAnalysis(NamedTuple):
    """`calls` are the period's, oldest first."""

    insights: Insights
    calls: list[AnalyzedCall]


def analyze_period(history: History, call_filter: CallFilter, time_zone: tzinfo = UTC) -> PeriodAnalysis:
    """Return the insights of the calls that pass `call_filter`. No other call influences any part of them.

    Args:
        history: The database.
        call_filter: The user's filter and access limit. `resolve_period` completes its period.
        time_zone: In which days begin.
    """
    with history.read() as connection:
        period = resolve_period(history, connection, call_filter)
        both_periods = replace(call_filter, since=period.previous.since, until=period.until)
        all_records = read_call_records(connection, build_call_condition(history, connection, both_periods))
    records = [record for record in all_records if record.started_at >= period.since]
    previous_records = [record for record in all_records if record.started_at < period.since]

    encoder = SentenceEncoder()
    calls = [
        AnalyzedCall(
            record, datetime.fromtimestamp(record.started_at, time_zone), _choose_cause(record, encoder)
        )
        for record in records
    ]
    days = count_days(records, [call.started_at.date() for call in calls])
    causes, new_and_rising = _group_causes(calls, previous_records, [row.day for row in days], encoder)
    insights = Insights(
        period=_summarize_period(period, records, time_zone),
        previous_period=_summarize_period(period.previous, previous_records, time_zone),
        time_zone=getattr(time_zone, "key", None) or f"{datetime.fromtimestamp(period.until, time_zone):%Z}",
        filters=list(_describe_filter(call_filter)),
        cause_count=sum(call.cause is not None for call in calls),
        causes=causes,
        new_and_rising=new_and_rising,
        replies=_group_replies(calls, encoder),
        days=days,
        tags=count_tags(records),
    )
    return PeriodAnalysis(insights, calls)


def _choose_cause(record: CallRecord, encoder: SentenceEncoder) -> Sentence | None:
    """Return the call's most confident cause that names a topic, as "This is ridiculous" does not.

    The reason for the call competes with a lower confidence, so it is chosen where no cause names one.
    """
    confidences = dict(record.causes)
    if record.reason and (confidences or record.outcome in ("recovered", "upset")):
        confidences.setdefault(record.reason, _REASON_CONFIDENCE_RATIO * max(confidences.values(), default=1))
    if len(confidences) <= 1:
        return next(iter(confidences), None)

    def score_sentence(sentence: Sentence) -> tuple[float, float, int, str]:
        specificity = min(encoder.compute_content_weight(sentence.text) / _FULL_CONTENT_WEIGHT, 1) ** 2
        confidence = round(confidences[sentence], 6)  # the order of its sum depends on the database
        return round(confidence * specificity, 6), confidence, -sentence.turn, sentence.text

    return max(confidences, key=score_sentence)


def _group_causes(
    calls: Sequence[AnalyzedCall],
    previous_records: Sequence[CallRecord],
    days: Sequence[date],
    encoder: SentenceEncoder,
) -> tuple[list[CauseGroup], list[CauseGroup]]:
    """Return `Insights.causes` and `Insights.new_and_rising`, and set the `cause_label` of `calls`."""
    members = [(call, call.cause) for call in calls if call.cause]
    previous_texts = [cause.text for record in previous_records if (cause := _choose_cause(record, encoder))]
    call_counts = len(calls), len(previous_records)
    text_groups = TextGroups(encoder, [cause.text for _, cause in members], previous_texts, call_counts)
    # A customer's own words describe a problem better than an agent's reply does.
    agent_rows = {row for row, (_, cause) in enumerate(members) if cause.role == "agent"}

    def build_group(group: Group) -> CauseGroup:
        label, quote_rows = text_groups.describe_group(group, agent_rows)
        group_calls = [members[row][0] for row in group.rows.tolist()]
        for call in group_calls:
            call.cause_label = label
        count, outcomes = len(group_calls), count_outcomes(call.record for call in group_calls)
        expected_count = previous_records and group.previous_count * len(calls) / len(previous_records)
        day_indices = [(call.started_at.date() - days[0]).days for call in group_calls]
        return CauseGroup(
            label=label,
            conversation_count=count,
            share=compute_share(count, len(calls)) or 0.0,
            previous_count=group.previous_count if previous_records else None,
            change=round(count / expected_count - 1, 4) if expected_count else None,
            trend=group.test.trend,
            recovered_count=outcomes.recovered_count,
            upset_count=outcomes.upset_count,
            recovered_share=outcomes.recovered_share,
            is_small_sample=count < SMALL_SAMPLE_COUNT,
            daily_counts=np.bincount(day_indices, minlength=len(days)).tolist(),
            quotes=[_build_quote(*members[row]) for row in quote_rows],
        )

    listed = [
        (build_group(group), group.test.log_p)
        for rank, group in enumerate(text_groups.groups)
        if rank < _MAX_CAUSE_GROUP_COUNT or group.test.trend in ("new", "rising")
    ]
    strongest_first = sorted(listed, key=lambda pair: pair[1])
    return [cause for cause, _ in listed], [
        cause for cause, _ in strongest_first if cause.trend in ("new", "rising")
    ]


def _group_replies(calls: Sequence[AnalyzedCall], encoder: SentenceEncoder) -> list[ReplyGroup]:
    members = [(call, call.record.reply) for call in calls if call.record.reply]
    text_groups = TextGroups(encoder, [reply.text for _, reply in members])
    return [
        ReplyGroup(
            label=label,
            conversation_count=len(group.rows),
            is_small_sample=len(group.rows) < SMALL_SAMPLE_COUNT,
            quotes=[_build_quote(*members[row]) for row in quote_rows],
        )
        for group in text_groups.groups[:_MAX_REPLY_GROUP_COUNT]
        for label, quote_rows in [text_groups.describe_group(group)]
    ]


def _build_quote(call: AnalyzedCall, sentence: Sentence) -> CallQuote:
    record = call.record
    return CallQuote(
        conversation=record.conversation,
        call=record.key,
        started_at=call.started_at,
        outcome=record.outcome,
        **sentence._asdict(),
    )


def _summarize_period(time_range: TimeRange, records: Sequence[CallRecord], time_zone: tzinfo) -> Period:
    since, until = (datetime.fromtimestamp(time, time_zone) for time in time_range)
    return Period(since=since, until=until, **asdict(count_outcomes(records)))


def _describe_filter(call_filter: CallFilter) -> Iterator[str]:
    if call_filter.allowed_tags is not None:
        yield " or ".join(sorted(call_filter.allowed_tags))
    yield from call_filter.tags
    if call_filter.emotion:
        yield f"emotion: {call_filter.emotion}"
    if call_filter.outcome:
        yield f"outcome: {call_filter.outcome}"
