"""Labelled predictions for the metric and calibration tests."""

from erc_stream.models.turns import Node, Prediction
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.evaluation.metrics import LabeledPrediction


def build_prediction(
    emotion, causes, predicted, predicted_causes=(), conditional_cause_probabilities=(), scores=None
):
    truth = LabeledTurn("a", "", emotion, None if causes is None else frozenset(causes))
    scores = scores or {predicted: 0.75}
    return LabeledPrediction(
        truth,
        Prediction(
            Node("a", b""), predicted, scores, predicted_causes, ("text",), conditional_cause_probabilities
        ),
    )


TURNS = [
    build_prediction("neutral", [], "joy", [(0, 0.22)], [0.9]),
    build_prediction("anger", [0, 1], "anger", [(0, 0.9), (1, 0.32)], [0.9, 0.4]),
    build_prediction("anger", [-1], "neutral", [], [0.6, 0.1, 0.1]),
    build_prediction("anger", [1], "anger", [(1, 0.6)], [0.1, 0.7, 0.1, 0.1]),
]
