"""Fit the role classifier's term weights."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from erc_stream.text.role_classifier import compute_term_scale, extract_terms

_LOSS_SCALE = 0.3  # relative to the L2 penalty
_MIN_WEIGHTED_TERM_COUNT = 4.0
_MIN_WEIGHT = 0.08


class RoleExample(NamedTuple):
    """One turn, and the name of the dataset that it comes from."""

    source: str
    text: str
    is_agent: bool


def fit_term_weights(examples: Sequence[RoleExample]) -> dict[str, float]:
    """Return the weights for `RoleClassifier`.

    Within each source both roles weigh the same, so that a topic or a language is no evidence. A source
    weighs as the square root of its size, so that a small one still counts.
    """
    group_sizes = Counter((example.source, example.is_agent) for example in examples)
    source_sizes = Counter(example.source for example in examples)
    largest_size = max(source_sizes.values())
    sample_weights = np.array(
        [
            (largest_size * source_sizes[source]) ** 0.5 / 2 / group_sizes[source, is_agent]
            for source, _, is_agent in examples
        ]
    )
    vectorizer = CountVectorizer(analyzer=extract_terms, dtype=np.float64)
    counts = vectorizer.fit_transform(example.text for example in examples)
    scales = np.array([compute_term_scale(count) for count in np.diff(counts.indptr)])
    is_frequent = counts.T @ sample_weights >= min(_MIN_WEIGHTED_TERM_COUNT, sample_weights.max())
    model = LogisticRegression(fit_intercept=False, max_iter=300).fit(
        counts[:, is_frequent].multiply(scales[:, None]).tocsr(),
        [example.is_agent for example in examples],
        _LOSS_SCALE * sample_weights,
    )
    terms = vectorizer.get_feature_names_out()[is_frequent]
    return {
        term: round(float(weight), 2)
        for term, weight in zip(terms, model.coef_[0], strict=True)
        if abs(weight) >= _MIN_WEIGHT
    }
