"""The insights of a period. Their JSON is the output of `insights --json`, described in docs/insights.md."""

from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from erc_stream.records.events import Outcome

SMALL_SAMPLE_COUNT = 30
"""A figure that rests on fewer calls is marked with `is_small_sample`."""

type Trend = Literal["new", "rising", "falling"]


class CallQuote(Struct, frozen=True, kw_only=True):
    """A sentence of `turn` in the call whose key is `call`."""

    conversation: str
    call: str
    turn: int
    role: str
    text: str
    started_at: datetime
    outcome: Outcome | None


class OutcomeCounts(Struct, frozen=True, kw_only=True):
    """Calls by outcome. An incomplete or open call is in `conversation_count` only.

    Attributes:
        upset_rate: The share of the calm, recovered and upset calls that are recovered or upset.
        recovered_share: The share of the recovered and upset calls that are recovered.
        is_small_sample: Whether `upset_rate` rests on fewer than `SMALL_SAMPLE_COUNT` calls.
    """

    conversation_count: int
    calm_count: int
    recovered_count: int
    upset_count: int
    upset_rate: float | None
    recovered_share: float | None
    is_small_sample: bool


class Period(OutcomeCounts, frozen=True, kw_only=True):
    """The calls that began from `since` and before `until`."""

    since: datetime
    until: datetime


class DayCounts(OutcomeCounts, frozen=True, kw_only=True):
    day: date


class TagCounts(OutcomeCounts, frozen=True, kw_only=True):
    """`tag` is the whole label, for a filter, and `value` is the label without its key."""

    tag: str
    value: str


class TagBreakdown(Struct, frozen=True, kw_only=True):
    """The worst of the `value_count` values of the tag key `name`, which is empty for tags without a key."""

    name: str
    value_count: int
    values: list[TagCounts]


class CauseGroup(Struct, frozen=True, kw_only=True):
    """The calls whose main causes mean the same.

    Attributes:
        share: `conversation_count`, as a share of all the period's calls.
        previous_count: The group's calls in the period before. None if that period has no calls at all.
        change: The relative change of `share`, where 1 is a doubling. None unless `previous_count` is over 0.
        trend: None unless the change is statistically significant.
        daily_counts: The group's calls on each of `Insights.days`.
        quotes: Typical sentences. The first has the label.
    """

    label: str
    conversation_count: int
    share: float
    previous_count: int | None
    change: float | None
    trend: Trend | None
    recovered_count: int
    upset_count: int
    recovered_share: float | None
    is_small_sample: bool
    daily_counts: list[int]
    quotes: list[CallQuote]


class ReplyGroup(Struct, frozen=True, kw_only=True):
    """Agents' replies that mean the same, each of which preceded a recovery."""

    label: str
    conversation_count: int
    is_small_sample: bool
    quotes: list[CallQuote]


class Insights(Struct, frozen=True, kw_only=True):
    """`causes` and `replies` are largest first, and `new_and_rising` is those of `causes`, strongest first.

    Attributes:
        filters: The tags, emotion, outcome and access limit that selected the calls, for display.
        cause_count: The period's calls that have a cause, whether or not its group is in `causes`.
    """

    period: Period
    previous_period: Period
    time_zone: str
    filters: list[str]
    cause_count: int
    causes: list[CauseGroup]
    new_and_rising: list[CauseGroup]
    replies: list[ReplyGroup]
    days: list[DayCounts]
    tags: list[TagBreakdown]
