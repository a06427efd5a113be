"""Evaluation of a face bundle on FER+."""

import numpy as np
from numpy.typing import NDArray

from erc_stream.models.face.classifier import ExpressionClassifier
from erc_stream.training.face.ferplus import LABELS, FaceDataset
from erc_stream.training.model_card import Table


def evaluate_face_classifier(classifier: ExpressionClassifier, splits: dict[str, FaceDataset]) -> Table:
    """Return the accuracy and recall of `classifier`, with one column for each of `splits`."""
    columns = [_compute_split_metrics(classifier, faces) for faces in splits.values()]
    return [
        ["Percent (faces)", *splits],
        *([name, *(column[name] for column in columns)] for name in columns[0]),
    ]


def has_majority_label(votes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Apply FER+'s rule to each row of `votes`: without single votes, one label has over half."""
    counted_votes = np.where(votes > 1, votes, 0)
    return np.asarray(2 * counted_votes.max(axis=1) > counted_votes.sum(axis=1))


def _compute_split_metrics(classifier: ExpressionClassifier, faces: FaceDataset) -> dict[str, str]:
    gold_labels = faces.votes.argmax(axis=1)  # a tie selects the first label, in the publisher's order
    is_correct = classifier.classify_faces(list(faces.images)).argmax(axis=1) == gold_labels
    groups = {
        "Accuracy, faces with a majority label": is_correct[has_majority_label(faces.votes)],
        "Accuracy, all faces, by the most votes": is_correct,
        **{
            f"Recall of {label}, all faces": is_correct[gold_labels == index]
            for index, label in enumerate(LABELS)
        },
    }
    return {
        name: f"{100 * outcomes.mean():.1f} ({len(outcomes):,})" if len(outcomes) else "-"
        for name, outcomes in groups.items()
    }
