"""Mapping emotion labels to sentiment and valence."""

from collections.abc import Mapping

from erc_stream.records.events import Sentiment

# A label that is not listed, such as `surprise` or one of a user's own, counts as 0.
_VALENCE_BY_LABEL = {
    "joy": 1.0,
    "positive": 1.0,
    "confusion": -0.3,
    "fear": -0.7,
    "sadness": -0.7,
    "frustration": -0.8,
    "disgust": -0.9,
    "anger": -1.0,
    "negative": -1.0,
}
KNOWN_LABELS = frozenset({"neutral", "surprise", *_VALENCE_BY_LABEL})


def get_sentiment(emotion: str) -> Sentiment:
    """Return the sentiment of the label `emotion`. It ignores the scores, so the two never disagree."""
    value = _VALENCE_BY_LABEL.get(emotion, 0.0)
    return "positive" if value > 0.5 else "negative" if value < -0.5 else "neutral"


def compute_valence(scores: Mapping[str, float]) -> float:
    """Return the mean of the labels' valences, weighted by `scores`, in [-1, 1]."""
    total = sum(_VALENCE_BY_LABEL.get(label, 0.0) * probability for label, probability in scores.items())
    return round(min(max(total, -1.0), 1.0), 4)
