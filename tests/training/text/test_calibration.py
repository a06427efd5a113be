import numpy as np
import pytest
from msgspec.structs import replace

from erc_stream.training.evaluation.metrics import LabeledPrediction
from erc_stream.training.text.calibration import fit_cause_thresholds, fit_temperature, fit_upset_threshold
from tests.training.sample_predictions import TURNS, build_prediction


def test_the_thresholds_keep_the_true_pairs_and_drop_the_false():
    cause, given = fit_cause_thresholds(TURNS)
    assert 0.22 < cause <= 0.32
    assert 0.1 < given <= 0.4


def test_of_equally_good_thresholds_the_least_extreme_is_selected():
    assert fit_cause_thresholds([build_prediction("anger", [1], "anger", [(1, 0.9)], [0.0, 0.9])]) == (
        0.5,
        0.5,
    )


def test_the_temperature_brings_confidence_to_accuracy():
    confident_scores = {"joy": 0.9, "fear": 0.1}
    turns = [
        build_prediction(emotion, None, "joy", scores=confident_scores)
        for emotion in ("joy", "joy", "joy", "fear")
    ]
    softened = np.array([0.9, 0.1]) ** (1 / fit_temperature(turns))
    assert softened[0] / softened.sum() == pytest.approx(0.75)


def test_the_upset_threshold_counts_turns_that_a_minority_calls_upset():
    def build_turn(upset_fraction, score):
        truth, prediction = build_prediction("neutral", None, "neutral", scores={"anger": score})
        return LabeledPrediction(replace(truth, upset_fraction=upset_fraction), prediction)

    turns = [build_turn(0.6, 0.8), build_turn(0.4, 0.32), *[build_turn(0.0, 0.22)] * 5]
    assert 0.22 < fit_upset_threshold(turns) <= 0.32
    assert fit_upset_threshold(TURNS) is None
