import random

import pytest

from erc_stream.training.evaluation.comparison import compare_predictions
from erc_stream.training.evaluation.metrics import CauseThresholds, compute_scores
from erc_stream.training.evaluation.tables import build_comparison_table
from tests.training.sample_predictions import build_prediction

LABELS = ("neutral", "joy", "anger")


def build_conversations(correct_count, conversation_count, turn_count=1):
    return [
        [build_prediction("anger", None, "anger" if index < correct_count else "joy")] * turn_count
        for index in range(conversation_count)
    ]


def build_random_conversations(seed):
    gold_rng, rng = random.Random(0), random.Random(seed)
    return [
        [
            build_prediction(
                gold_rng.choice((None, *LABELS)) if turn_index else "anger",
                [gold_rng.randrange(2)],
                rng.choice(LABELS),
                [(rng.randrange(2), 0.9)],
            )
            for turn_index in range(5)
        ]
        for _ in range(30)
    ]


def test_point_estimates_equal_the_scores_of_evaluate():
    before, after = build_random_conversations(1), build_random_conversations(2)
    comparison = compare_predictions(before, after)
    scores = compute_scores([turn for turns in after for turn in turns], CauseThresholds(0.0))
    assert comparison.turn_count == scores.turns
    assert [metric.after.value for metric in comparison.metrics.values()] == pytest.approx(
        [scores.accuracy, scores.weighted_f1, scores.causes.pair_f1], abs=0.01
    )


@pytest.mark.parametrize(
    ("correct_count", "expected"), [(70, "better"), (51, "inconclusive"), (50, "inconclusive"), (30, "worse")]
)
def test_the_verdict_needs_an_interval_that_excludes_zero(correct_count, expected):
    comparison = compare_predictions(build_conversations(50, 100), build_conversations(correct_count, 100))
    assert comparison.metrics["Emotions, accuracy"].verdict == expected


def test_correlated_turns_do_not_narrow_an_interval():
    short, long = (
        compare_predictions(build_conversations(10, 30, turn_count), build_conversations(14, 30, turn_count))
        for turn_count in (1, 20)
    )
    assert long.metrics["Emotions, accuracy"].change == pytest.approx(
        short.metrics["Emotions, accuracy"].change
    )


def test_a_small_sample_gets_only_accuracy_with_wilson_intervals():
    comparison = compare_predictions(build_conversations(5, 10), build_conversations(10, 10))
    assert build_comparison_table("", comparison)[1:] == [
        ["Emotions, accuracy", "50.0 (24 to 76)", "100.0 (72 to 100)", "+50.0 (+12 to +76)"]
    ]
