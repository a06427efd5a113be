"""Emotion and cause metrics with their baselines. Cause metrics follow the ECF and RECCON papers."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import msgspec
import numpy as np
from sklearn.metrics import f1_score, precision_recall_fscore_support

from erc_stream.models.predictor import Predictor
from erc_stream.models.turns import NEUTRAL, Prediction
from erc_stream.training.data.conversations import Conversation, LabeledTurn


class LabeledPrediction(NamedTuple):
    """A gold turn and its prediction. A list of these contains whole conversations in order."""

    truth: LabeledTurn
    prediction: Prediction


def _to_percent(fraction: float) -> float:
    return round(100 * float(fraction), 2)


_CausePairs = set[tuple[int, int]]  # (turn index, distance to the cause turn)


class CauseScores(msgspec.Struct, frozen=True):
    """Micro F1 scores, in percent. A cause outside the graph's window is a false negative."""

    pair_f1: float
    """Over (emotion turn, cause turn), with predicted emotions. A later cause is a false negative."""
    other_turn_f1: float
    """The same, without the turns that cause themselves."""
    itself_rule_f1: float
    """Pair F1 of the baseline in which every predicted emotional turn causes itself."""
    previous_rule_f1: float
    """Pair F1 of the baseline in which the previous turn is the cause."""
    cause_f1: float
    """Over turns: is this one the cause of any emotion? ECF's cause extraction."""
    given_f1: float
    """Over pairs of a gold emotional turn and itself or an earlier turn: RECCON's positive F1."""


def compute_cause_scores(
    predictions: Sequence[LabeledPrediction], threshold: float, given_threshold: float
) -> CauseScores:
    """Score causes at `threshold` with predicted emotions, and at `given_threshold` with gold emotions."""
    truth, predicted = _get_gold_pairs(predictions), _get_predicted_pairs(predictions, threshold)
    emotional_indices = [
        index for index, turn in _iter_cause_labeled_turns(predictions) if turn.prediction.emotion != NEUTRAL
    ]
    self_pairs = {(index, 0) for index in range(len(predictions))}
    return CauseScores(
        pair_f1=_compute_f1(truth, predicted),
        other_turn_f1=_compute_f1(truth - self_pairs, predicted - self_pairs),
        itself_rule_f1=_compute_f1(truth, {(index, 0) for index in emotional_indices}),
        previous_rule_f1=_compute_f1(truth, {(index, 1) for index in emotional_indices}),
        cause_f1=_compute_f1(
            {index - distance for index, distance in truth},
            {index - distance for index, distance in predicted},
        ),
        given_f1=compute_given_f1(predictions, given_threshold),
    )


def compute_pair_f1(predictions: Sequence[LabeledPrediction], threshold: float) -> float:
    """Return `CauseScores.pair_f1` for the causes with confidence >= `threshold`."""
    return _compute_f1(_get_gold_pairs(predictions), _get_predicted_pairs(predictions, threshold))


def compute_given_f1(predictions: Sequence[LabeledPrediction], threshold: float) -> float:
    """Return `CauseScores.given_f1` for the causes with conditional probability >= `threshold`."""
    truth = {
        (index, distance)
        for index, distance in _get_gold_pairs(predictions)
        if distance >= 0 and predictions[index].truth.is_emotional
    }
    predicted = {
        (index, distance)
        for index, turn in _iter_cause_labeled_turns(predictions)
        if turn.truth.is_emotional
        for distance, probability in enumerate(turn.prediction.conditional_cause_probabilities)
        if probability >= threshold
    }
    return _compute_f1(truth, predicted)


def count_cause_pairs(predictions: Sequence[LabeledPrediction]) -> tuple[int, int, int]:
    """Return the numbers of correctly predicted, gold and predicted cause pairs in `predictions`."""
    truth, predicted = _get_gold_pairs(predictions), _get_predicted_pairs(predictions, 0.0)
    return len(truth & predicted), len(truth), len(predicted)


def _iter_cause_labeled_turns(
    predictions: Sequence[LabeledPrediction],
) -> Iterator[tuple[int, LabeledPrediction]]:
    return (
        (index, turn)
        for index, turn in enumerate(predictions)
        if turn.truth.emotion and turn.truth.causes is not None
    )


def _get_gold_pairs(predictions: Sequence[LabeledPrediction]) -> _CausePairs:
    return {
        (index, distance)
        for index, turn in _iter_cause_labeled_turns(predictions)
        for distance in turn.truth.causes or ()
    }


def _get_predicted_pairs(predictions: Sequence[LabeledPrediction], threshold: float) -> _CausePairs:
    return {
        (index, distance)
        for index, turn in _iter_cause_labeled_turns(predictions)
        for distance, confidence in turn.prediction.causes
        if confidence >= threshold
    }


def _compute_f1(truth: Set[object], predicted: Set[object]) -> float:
    return _to_percent(2 * len(truth & predicted) / max(1, len(truth) + len(predicted)))


_CONFIDENCE_BIN_COUNT = 10


class CauseThresholds(NamedTuple):
    """A model's `cause_threshold` and `given_threshold`."""

    cause: float | None
    given: float = 0.5


class LabelScores(msgspec.Struct, frozen=True):
    """One label's support (`turns`), and its precision, recall and F1 in percent."""

    turns: int
    precision: float
    recall: float
    f1: float


class ConfidenceBin(msgspec.Struct, frozen=True):
    """One bin of a reliability diagram: its turn count, mean confidence and accuracy."""

    turns: int
    confidence: float
    accuracy: float


class Scores(msgspec.Struct, frozen=True):
    """A model's scores on one split's labelled turns, in percent."""

    turns: int
    accuracy: float
    weighted_f1: float
    macro_f1: float
    majority_rule_f1: float
    """Weighted F1 of the majority-class baseline."""
    calibration_error: float
    """Expected calibration error over the bins of `reliability`, from 0 to 1."""
    reliability: list[ConfidenceBin]
    labels: dict[str, LabelScores]
    confusion: dict[str, dict[str, int]]
    """The confusion matrix: counts by gold label, then by predicted label."""
    causes: CauseScores | None


def predict_conversations(
    predictor: Predictor, conversations: Sequence[Conversation]
) -> list[list[LabeledPrediction]]:
    """Run `conversations` through `predictor`, and pair each turn with its prediction."""
    batch = [((), [turn.to_turn_input() for turn in turns]) for turns in conversations]
    return [
        [LabeledPrediction(*pair) for pair in zip(turns, turn_predictions, strict=True)]
        for turns, turn_predictions in zip(conversations, predictor.predict(batch), strict=True)
    ]


def predict_corpus(predictor: Predictor, conversations: Sequence[Conversation]) -> list[LabeledPrediction]:
    """Return the result of `predict_conversations` as one list."""
    return [turn for turns in predict_conversations(predictor, conversations) for turn in turns]


def evaluate_predictor(predictor: Predictor, conversations: Sequence[Conversation]) -> Scores:
    """Score `predictor` on `conversations`: emotions, and causes if both sides have them."""
    return compute_scores(
        predict_corpus(predictor, conversations),
        CauseThresholds(predictor.cause_threshold, predictor.given_threshold),
    )


def compute_scores(predictions: Sequence[LabeledPrediction], thresholds: CauseThresholds) -> Scores:
    """Score the labelled turns of `predictions`, counting the causes that reach `thresholds`."""
    labeled = [turn for turn in predictions if turn.truth.emotion]
    truth = [str(turn.truth.emotion) for turn in labeled]
    predicted = [turn.prediction.emotion for turn in labeled]
    labels = [label for label, _ in Counter(truth).most_common()]
    precision, recall, f1, counts = precision_recall_fscore_support(
        truth, predicted, labels=labels, zero_division=0, average=None
    )
    pairs = Counter(zip(truth, predicted, strict=True))
    columns = list(dict.fromkeys([*labels, *predicted]))
    bins = _compute_reliability_bins(labeled)
    causes = None
    if thresholds.cause is not None and any(turn.truth.causes is not None for turn in labeled):
        causes = compute_cause_scores(predictions, thresholds.cause, thresholds.given)
    return Scores(
        turns=len(labeled),
        accuracy=_to_percent(np.average(recall, weights=counts)),
        weighted_f1=_to_percent(np.average(f1, weights=counts)),
        macro_f1=_to_percent(f1.mean()),
        majority_rule_f1=_to_percent(f1_score(truth, labels[:1] * len(truth), average="weighted")),
        calibration_error=round(
            sum(interval.turns * abs(interval.confidence - interval.accuracy) for interval in bins)
            / len(truth),
            4,
        ),
        reliability=bins,
        labels={
            label: LabelScores(
                int(counts[index]),
                _to_percent(precision[index]),
                _to_percent(recall[index]),
                _to_percent(f1[index]),
            )
            for index, label in enumerate(labels)
        },
        confusion={label: {column: pairs[label, column] for column in columns} for label in labels},
        causes=causes,
    )


def _compute_reliability_bins(labeled: Sequence[LabeledPrediction]) -> list[ConfidenceBin]:
    confidence = np.array([prediction.scores[prediction.emotion] for _, prediction in labeled])
    is_correct = np.array([truth.emotion == prediction.emotion for truth, prediction in labeled])
    bin_indices = np.minimum(confidence * _CONFIDENCE_BIN_COUNT, _CONFIDENCE_BIN_COUNT - 1).astype(int)
    return [
        ConfidenceBin(
            int(in_bin.sum()),
            round(float(confidence[in_bin].mean()), 4),
            round(float(is_correct[in_bin].mean()), 4),
        )
        for in_bin in (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    ]
