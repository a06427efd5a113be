"""Testing whether a group's share of calls differs from that in the period before."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from erc_services.history.insights.records import Trend

_FALSE_DISCOVERY_RATE = 0.05
_MIN_TESTED_COUNT = 5
_MIN_NEW_RATIO = 5.0  # not infinite, since any group also attracts a few unrelated sentences
_MIN_CHANGE_RATIO = 1.25


class TrendTest(NamedTuple):
    """`log_p` is the natural logarithm of the one-sided p-value."""

    trend: Trend | None
    log_p: float


def detect_trends(
    counts: Sequence[tuple[int, int]], call_count: int, previous_call_count: int
) -> list[TrendTest]:
    """Return each group's trend, by an exact binomial test with the Benjamini-Hochberg correction.

    Args:
        counts: Each group's calls in the period, and in the period before.
        call_count: All calls of the period.
        previous_call_count: All calls of the period before.
    """
    tests = [TrendTest(None, 0.0)] * len(counts)
    if not call_count or not previous_call_count:
        return tests
    probability = call_count / (call_count + previous_call_count)
    candidates: dict[int, TrendTest] = {}
    for index, (count, previous_count) in enumerate(counts):
        if (total := count + previous_count) < _MIN_TESTED_COUNT:
            continue
        ratio = count * previous_call_count / (previous_count * call_count) if previous_count else math.inf
        if ratio >= 1:
            log_p = _compute_log_tail(count, total, probability)
        else:
            log_p = _compute_log_tail(previous_count, total, 1 - probability)
        candidates[index] = TrendTest(_classify_ratio(ratio), log_p)
    ranked = sorted(candidates, key=lambda index: candidates[index].log_p)
    significant_ranks = (
        rank
        for rank, index in enumerate(ranked, 1)
        if candidates[index].log_p <= math.log(_FALSE_DISCOVERY_RATE / 2 * rank / len(ranked))  # two-sided
    )
    for index in ranked[: max(significant_ranks, default=0)]:
        tests[index] = candidates[index]
    return tests


def _classify_ratio(ratio: float) -> Trend | None:
    if ratio >= _MIN_CHANGE_RATIO:
        return "new" if ratio >= _MIN_NEW_RATIO else "rising"
    return "falling" if ratio <= 1 / _MIN_CHANGE_RATIO else None


def _compute_log_tail(success_count: int, trial_count: int, probability: float) -> float:
    """Return log P(X >= `success_count`) for a binomial X."""
    counts = np.arange(1, trial_count + 1)
    log_ratios = np.log((trial_count - counts + 1) / counts * probability / (1 - probability))
    log_masses = trial_count * math.log1p(-probability) + np.concatenate([[0.0], np.cumsum(log_ratios)])
    return float(np.logaddexp.reduce(log_masses[success_count:]))
