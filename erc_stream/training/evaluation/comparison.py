"""Paired comparison of two models on held-out conversations, with 95% confidence intervals."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from erc_stream.training.evaluation.metrics import LabeledPrediction, count_cause_pairs

MIN_CONVERSATION_COUNT = 20
"""With fewer conversations, a bootstrap interval is too narrow: it has zero width if all of them agree."""

_RESAMPLE_COUNT = 2_000
_NORMAL_QUANTILE = 1.96  # two-sided, 95%

ConversationPredictions = Sequence[Sequence[LabeledPrediction]]
_Counts = NDArray[np.float64]  # [..., 3, classes]: true positives, gold items, predicted items


class Estimate(NamedTuple):
    """A score and the bounds of its 95% confidence interval, in percent."""

    value: float
    lower: float
    upper: float


class MetricComparison(NamedTuple):
    """One metric before and after training, and the difference."""

    before: Estimate
    after: Estimate
    change: Estimate

    @property
    def verdict(self) -> Literal["better", "worse", "inconclusive"]:
        """Whether the interval of `change` excludes zero, and on which side."""
        return "better" if self.change.lower > 0 else "worse" if self.change.upper < 0 else "inconclusive"


class Comparison(NamedTuple):
    """The size of a held-out set, and the comparison of each metric on it, by the metric's name."""

    conversation_count: int
    turn_count: int
    metrics: dict[str, MetricComparison]


def compare_predictions(before: ConversationPredictions, after: ConversationPredictions) -> Comparison:
    """Compare two models' predictions of the same conversations, each of which has a labelled turn.

    The turns of a conversation are correlated, so the sampling unit is the conversation. Intervals are
    percentiles of a paired bootstrap. Below `MIN_CONVERSATION_COUNT`, only accuracy is compared, with
    Wilson intervals that count each conversation as one observation.

    Args:
        before: The first model's predictions, one sequence per conversation.
        after: The second model's, in the same order.
    """
    labels = sorted(
        {
            label
            for turns in (*before, *after)
            for truth, prediction in turns
            if truth.emotion
            for label in (truth.emotion, prediction.emotion)
        }
    )
    label_counts = np.array([[_count_labels(turns, labels) for turns in model] for model in (before, after)])
    turn_count = int(label_counts[0, :, 1].sum())
    if len(before) < MIN_CONVERSATION_COUNT:
        accuracy = _compare_proportions(_compute_accuracy(label_counts.sum(axis=1)), len(before))
        return Comparison(len(before), turn_count, {"Emotions, accuracy": accuracy})

    metrics = {
        "Emotions, accuracy": _bootstrap_metric(_compute_accuracy, label_counts),
        "Emotions, weighted F1": _bootstrap_metric(_compute_weighted_f1, label_counts),
    }
    pair_counts = np.array([list(map(count_cause_pairs, model)) for model in (before, after)], float)
    if np.count_nonzero(pair_counts[0, :, 1]) >= MIN_CONVERSATION_COUNT:
        metrics["Causes, pair F1"] = _bootstrap_metric(_compute_weighted_f1, pair_counts[..., None])
    return Comparison(len(before), turn_count, metrics)


def _count_labels(turns: Sequence[LabeledPrediction], labels: Sequence[str]) -> _Counts:
    counts = np.zeros((3, len(labels)))
    for truth, prediction in turns:
        if truth.emotion:
            counts[0, labels.index(truth.emotion)] += truth.emotion == prediction.emotion
            counts[1, labels.index(truth.emotion)] += 1
            counts[2, labels.index(prediction.emotion)] += 1
    return counts


def _compute_accuracy(counts: _Counts) -> NDArray[np.float64]:
    true_positives, gold, _ = np.moveaxis(counts, -2, 0)
    return np.asarray(true_positives.sum(axis=-1) / gold.sum(axis=-1))


def _compute_weighted_f1(counts: _Counts) -> NDArray[np.float64]:
    true_positives, gold, predicted = np.moveaxis(counts, -2, 0)
    f1 = 2 * true_positives / np.maximum(gold + predicted, 1)
    return np.asarray((f1 * gold).sum(axis=-1) / np.maximum(gold.sum(axis=-1), 1))


def _bootstrap_metric(
    compute_metric: Callable[[_Counts], NDArray[np.float64]], counts: _Counts
) -> MetricComparison:
    """Resample the conversations of `counts`, [2 models, conversations, 3, classes]."""
    rng, conversation_count = np.random.default_rng(0), counts.shape[1]
    rows = counts.swapaxes(0, 1).copy()
    resampled_counts = [
        np.tensordot(np.bincount(indices, minlength=conversation_count), rows, 1)
        for indices in (rng.integers(conversation_count, size=len(rows)) for _ in range(_RESAMPLE_COUNT))
    ]
    before, after = 100 * compute_metric(np.array([rows.sum(axis=0), *resampled_counts])).T
    return MetricComparison(
        *(
            Estimate(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())
            for values in (before, after, after - before)
        )
    )


def _compare_proportions(proportions: NDArray[np.float64], sample_size: int) -> MetricComparison:
    """Return the Wilson interval of both `proportions`, and Newcombe's interval of their difference."""
    before, after = (_compute_wilson_interval(proportion, sample_size) for proportion in proportions.tolist())
    change = after.value - before.value
    lower = change - math.hypot(after.value - after.lower, before.upper - before.value)
    upper = change + math.hypot(after.upper - after.value, before.value - before.lower)
    return MetricComparison(before, after, Estimate(change, lower, upper))


def _compute_wilson_interval(proportion: float, sample_size: int) -> Estimate:
    shrinkage = _NORMAL_QUANTILE**2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(100 * proportion, 100 * max(center - margin, 0), 100 * min(center + margin, 1))
