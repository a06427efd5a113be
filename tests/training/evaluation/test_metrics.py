from erc_stream.training.evaluation.metrics import CauseScores, CauseThresholds, LabelScores, compute_scores
from tests.training.sample_predictions import TURNS, build_prediction


def test_scores_match_precomputed_values():
    scores = compute_scores(TURNS, CauseThresholds(0.5))
    assert scores.labels == {"anger": LabelScores(3, 100, 66.67, 80), "neutral": LabelScores(1, 0, 0, 0)}
    assert (scores.weighted_f1, scores.majority_rule_f1, scores.calibration_error) == (60, 64.29, 0.25)
    assert scores.confusion["anger"] == {"anger": 2, "neutral": 1, "joy": 0}
    # Four true pairs, of which the one in the future is missed, or with emotions given left out.
    assert scores.causes == CauseScores(
        pair_f1=66.67,
        other_turn_f1=50,
        itself_rule_f1=28.57,
        previous_rule_f1=57.14,
        cause_f1=66.67,
        given_f1=66.67,
    )


def test_a_context_turn_has_no_score():
    context = build_prediction(None, [], "joy", [(0, 0.9)], [0.9])
    assert compute_scores([*TURNS, context], CauseThresholds(0.5)) == compute_scores(
        TURNS, CauseThresholds(0.5)
    )


def test_causes_are_scored_only_when_both_sides_have_them():
    assert compute_scores(TURNS, CauseThresholds(None)).causes is None
    assert (
        compute_scores([build_prediction("joy", None, "joy", [(0, 0.9)])], CauseThresholds(0.5)).causes
        is None
    )
