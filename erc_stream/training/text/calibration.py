"""Calibration on dev data: temperature scaling, and the upset and cause thresholds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from erc_stream.models.predictor import Predictor
from erc_stream.models.turns import compute_upset_score
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.evaluation.metrics import (
    CauseThresholds,
    LabeledPrediction,
    compute_given_f1,
    compute_pair_f1,
    predict_corpus,
)

_CANDIDATE_THRESHOLDS = [step / 20 for step in range(1, 20)]
_CANDIDATE_TEMPERATURES = [step / 20 for step in range(10, 81)]
DEFAULT_CAUSE_THRESHOLD = 0.3

MIN_DEV_TURN_COUNT = 100
"""The fewest labelled turns on which a temperature is fitted, or `custom` selects an epoch."""
MIN_POSITIVE_TURN_COUNT = 50
"""The fewest turns with a cause, or with an upset label, on which that threshold is fitted."""


class DevCounts(NamedTuple):
    """How many turns have an emotion, a cause, and an `upset_fraction` above 0."""

    labeled: int
    caused: int
    upset: int


def count_dev_turns(conversations: Iterable[Conversation]) -> DevCounts:
    """Count the turns of `conversations` that each calibrated parameter depends on."""
    turns = [turn for conversation in conversations for turn in conversation if turn.emotion]
    return DevCounts(
        len(turns), sum(bool(turn.causes) for turn in turns), sum(bool(turn.upset_fraction) for turn in turns)
    )


def calibrate_predictor(predictor: Predictor, dev: Sequence[Conversation]) -> Predictor:
    """Return `predictor` with its temperature fitted on `dev`, then the thresholds, which depend on it.

    A parameter for which `dev` has too few turns keeps its value: see `describe_calibration`.
    """
    counts = count_dev_turns(dev)
    if counts.labeled >= MIN_DEV_TURN_COUNT:
        temperature = fit_temperature(predict_corpus(replace(predictor, temperature=1.0), dev))
        predictor = replace(predictor, temperature=temperature)
    if predictor.upset_threshold is not None and counts.upset >= MIN_POSITIVE_TURN_COUNT:
        predictor = replace(predictor, upset_threshold=fit_upset_threshold(predict_corpus(predictor, dev)))
    if predictor.predicts_causes and counts.caused >= MIN_POSITIVE_TURN_COUNT:
        cause, given = fit_cause_thresholds(predict_corpus(replace(predictor, cause_threshold=0.0), dev))
        predictor = replace(predictor, cause_threshold=cause, given_threshold=given)
    return predictor


def describe_calibration(predictor: Predictor, dev: Sequence[Conversation]) -> list[str]:
    """Return one sentence per parameter of the calibrated `predictor`: whether it was fitted on `dev`."""
    counts = count_dev_turns(dev)
    parameters = [
        ("temperature", predictor.temperature, counts.labeled, MIN_DEV_TURN_COUNT, "an emotion"),
        (
            "upset threshold",
            predictor.upset_threshold,
            counts.upset,
            MIN_POSITIVE_TURN_COUNT,
            "an upset vote",
        ),
        ("cause threshold", predictor.cause_threshold, counts.caused, MIN_POSITIVE_TURN_COUNT, "a cause"),
    ]
    return [
        f"The {name} is {value}, fitted on {count:,} dev turns with {label}."
        if count >= minimum
        else f"The {name} stays {value}: fitting it takes {minimum} dev turns with {label}, not {count}."
        for name, value, count, minimum, label in parameters
        if value is not None
    ]


def fit_temperature(predictions: Sequence[LabeledPrediction]) -> float:
    """Return the maximum-likelihood temperature for `predictions` that were made at temperature 1."""
    labeled_scores = [
        (prediction.scores, truth)
        for truth, prediction in predictions
        if truth.emotion and truth.emotion in prediction.scores
    ]
    if not labeled_scores:
        return 1.0
    log_probabilities = np.log(np.array([list(scores.values()) for scores, _ in labeled_scores]) + 1e-12)
    # A turn with an upset fraction has a soft target, so that the upset score estimates that fraction.
    targets = [
        [label == truth.emotion for label in scores]
        if truth.upset_fraction is None
        else truth.compute_target(list(scores))
        for scores, truth in labeled_scores
    ]
    gold_log_probabilities = (np.array(targets) * log_probabilities).sum(axis=1)
    return max(
        _CANDIDATE_TEMPERATURES,
        key=lambda temperature: float(
            np.mean(
                gold_log_probabilities / temperature
                - np.logaddexp.reduce(log_probabilities / temperature, axis=1)
            )
        ),
    )


def fit_upset_threshold(predictions: Sequence[LabeledPrediction]) -> float | None:
    """Return the threshold that maximizes the expected F1 of upset against one random listener.

    Returns None if no turn of `predictions` has an `upset_fraction` above 0.
    """
    pairs = [
        (truth.upset_fraction, compute_upset_score(prediction.scores))
        for truth, prediction in predictions
        if truth.upset_fraction is not None
    ]
    fractions, scores = np.array(pairs).reshape(-1, 2).T
    if not fractions.any():
        return None

    def compute_expected_f1(threshold: float) -> float:
        is_upset = scores >= threshold
        return float(2 * fractions[is_upset].sum() / (is_upset.sum() + fractions.sum()))

    return _select_threshold(compute_expected_f1)


def fit_cause_thresholds(predictions: Sequence[LabeledPrediction]) -> CauseThresholds:
    """Return the thresholds that maximize F1, for `predictions` that were made with threshold 0."""
    if not any(turn.truth.causes for turn in predictions):
        return CauseThresholds(DEFAULT_CAUSE_THRESHOLD)
    return CauseThresholds(
        _select_threshold(lambda threshold: compute_pair_f1(predictions, threshold)),
        _select_threshold(lambda threshold: compute_given_f1(predictions, threshold)),
    )


def _select_threshold(compute_f1: Callable[[float], float]) -> float:
    """Return the best candidate. Of equally good ones, the nearest to 0.5 is the least extreme."""
    return max(_CANDIDATE_THRESHOLDS, key=lambda threshold: (compute_f1(threshold), -abs(threshold - 0.5)))
