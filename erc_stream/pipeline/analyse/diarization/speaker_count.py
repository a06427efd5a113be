"""Decide whether a mono recording with no roles is a service call between two people.

Splitting one person in two is the worse error, so both the voices and the words must show two.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from erc_stream.pipeline.analyse.diarization.spans import Part, merge_spans

_MIN_SPEAKER_SECONDS = 2.0
_MIN_CHANGE_COUNT = 2
_MAX_SIMILARITY = 0.45
_MIN_ROLE_LOG_ODDS = 7.0
_MIN_MEAN_DIFFERENCE = 1.2  # per turn, since the sums of a long recording drift


def has_two_voices(parts: Sequence[Part]) -> bool:
    """Return whether each speaker in `parts` has enough speech, they take turns, and they sound different."""
    if sum(first.speaker != second.speaker for first, second in pairwise(parts)) < _MIN_CHANGE_COUNT:
        return False
    groups = [[part.span for part in parts if part.speaker == speaker] for speaker in (0, 1)]
    if any(sum(span.seconds for span in group) < _MIN_SPEAKER_SECONDS for group in groups):
        return False
    first, second = (merge_spans(group).direction for group in groups)
    return float(first @ second) < _MAX_SIMILARITY


def has_two_roles(parts: Sequence[Part], agent_log_odds: Sequence[float]) -> bool:
    """Return whether `agent_log_odds`, one for each of `parts`, show an agent and a customer."""
    groups: tuple[list[float], list[float]] = [], []
    for part, score in zip(parts, agent_log_odds, strict=True):
        groups[part.speaker].append(score)
    customer, agent = sorted(groups, key=sum)
    return (
        min(sum(agent), -sum(customer)) >= _MIN_ROLE_LOG_ODDS
        and fmean(agent) - fmean(customer) >= _MIN_MEAN_DIFFERENCE
    )
