"""Upset rates: overall, by day and by tag."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from msgspec.structs import asdict

from erc_services.history.insights.queries import CallRecord
from erc_services.history.insights.records import (
    SMALL_SAMPLE_COUNT,
    DayCounts,
    OutcomeCounts,
    TagBreakdown,
    TagCounts,
)

_MAX_TAG_KEY_COUNT = 8
_MAX_TAG_VALUE_COUNT = 50
_MIN_CALLS_PER_TAG_VALUE = 1.5  # below it the key is an identifier, such as a ticket number
_FIRST_TAG_KEY = "queue"


def count_outcomes(records: Iterable[CallRecord]) -> OutcomeCounts:
    """Return the outcome counts and rates of `records`."""
    counts = Counter(record.outcome for record in records)
    ever_upset_count = counts["recovered"] + counts["upset"]
    assessed_count = ever_upset_count + counts["calm"]
    return OutcomeCounts(
        conversation_count=counts.total(),
        calm_count=counts["calm"],
        recovered_count=counts["recovered"],
        upset_count=counts["upset"],
        upset_rate=compute_share(ever_upset_count, assessed_count),
        recovered_share=compute_share(counts["recovered"], ever_upset_count),
        is_small_sample=assessed_count < SMALL_SAMPLE_COUNT,
    )


def compute_share(count: int, total: int) -> float | None:
    """Return `count / total` to four decimals, or None if `total` is 0."""
    return round(count / total, 4) if total else None


def count_days(records: Sequence[CallRecord], days: Sequence[date]) -> list[DayCounts]:
    """Return the counts of each day from the first call to the last. `days` has the day of each record."""
    records_by_day = defaultdict(list)
    for record, day in zip(records, days, strict=True):
        records_by_day[day].append(record)
    day_count = (max(days) - min(days)).days + 1 if days else 0
    first_day = min(days, default=date.min)
    all_days = (first_day + timedelta(offset) for offset in range(day_count))
    return [DayCounts(day=day, **asdict(count_outcomes(records_by_day[day]))) for day in all_days]


def count_tags(records: Sequence[CallRecord]) -> list[TagBreakdown]:
    """Return a breakdown for each tag key: the queue first, then the keys with the fewest values."""
    by_key = defaultdict[str, defaultdict[str, list[CallRecord]]](lambda: defaultdict(list))
    for record in records:
        for key, label in record.tags.items():
            by_key["" if key == label else key][label].append(record)
    keys = [
        key
        for key, by_label in by_key.items()
        if key in ("", _FIRST_TAG_KEY)
        or sum(map(len, by_label.values())) >= _MIN_CALLS_PER_TAG_VALUE * len(by_label)
    ]
    keys.sort(key=lambda key: (key.casefold() != _FIRST_TAG_KEY, len(by_key[key]) < 2, len(by_key[key]), key))
    return [_build_breakdown(key, by_key[key]) for key in keys[:_MAX_TAG_KEY_COUNT]]


def _build_breakdown(key: str, records_by_label: dict[str, list[CallRecord]]) -> TagBreakdown:
    values = [
        TagCounts(tag=label, value=label.removeprefix(f"{key}: "), **asdict(count_outcomes(records)))
        for label, records in records_by_label.items()
    ]
    values.sort(
        key=lambda counts: (-_compute_rate_lower_bound(counts), -counts.conversation_count, counts.tag)
    )
    return TagBreakdown(name=key, value_count=len(values), values=values[:_MAX_TAG_VALUE_COUNT])


def _compute_rate_lower_bound(counts: OutcomeCounts) -> float:
    """Return the Wilson lower bound, at 95%, so that one upset call of one does not rank first."""
    if counts.upset_rate is None:
        return -1.0
    rate, z_squared = counts.upset_rate, 1.96**2
    total = counts.calm_count + counts.recovered_count + counts.upset_count
    margin = math.sqrt(z_squared * (total * rate * (1 - rate) + z_squared / 4))
    return round((total * rate + z_squared / 2 - margin) / (total + z_squared), 6)
