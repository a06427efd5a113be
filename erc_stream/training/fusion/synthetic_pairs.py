"""Synthetic pairs of a turn's text and an unrelated speaker's voice or face, matching and mismatched.

The probabilities below are estimates of how often people express an emotion; no available corpus measures
that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from erc_stream.models.turns import NEUTRAL
from erc_stream.training.fusion.modality_samples import ModalitySamples

_EXPRESSIVE_GIVEN_NEUTRAL_TEXT = 0.12
_MATCHING_FRACTION, _MISMATCHED_FRACTION = 0.35, 0.1  # of emotional turns; the rest get a neutral sample
_EXPRESSION_BY_LABEL = {"frustration": "anger"}
# The classifiers are less accurate on live input than on their training data.
_LOGIT_NOISE_STD = 0.7


class SyntheticPairs(NamedTuple):
    """The sampled voice or face vectors, and the target distribution of each pair."""

    vectors: Tensor  # [turns, size]
    targets: Tensor  # [turns, labels]


def sample_pairs(
    text_labels: Tensor,
    labels: Sequence[str],
    samples: ModalitySamples,
    is_neutral_text: Tensor | None = None,
) -> SyntheticPairs:
    """Sample one of `samples` for each turn.

    Emotional text keeps its label. Neutral text with an expressive sample takes that sample's votes.

    Args:
        text_labels: Each turn's text label, as an index into `labels`.
        labels: The model's labels, with neutral first.
        samples: The voice or face samples.
        is_neutral_text: Whether neutral is each turn's most probable label, if `text_labels` were sampled.
    """
    votes = _map_votes(samples, labels)
    is_acted_neutral, is_ordinary = samples.get_mask(NEUTRAL), samples.get_mask("ordinary")
    neutral_weights = _normalize_weights(
        _normalize_weights(is_acted_neutral) + _normalize_weights(is_ordinary)
    )
    expressive_weights = _normalize_weights(~(is_acted_neutral | is_ordinary))
    expression_votes = _map_votes(samples, [_EXPRESSION_BY_LABEL.get(label, label) for label in labels]).T
    matching_weights = torch.stack(
        [_normalize_weights(row.square()) if row.any() else neutral_weights for row in expression_votes]
    )
    probabilities = (
        _MATCHING_FRACTION * matching_weights
        + _MISMATCHED_FRACTION * expressive_weights
        + (1 - _MATCHING_FRACTION - _MISMATCHED_FRACTION) * neutral_weights
    )
    probabilities[0] = torch.lerp(neutral_weights, expressive_weights, _EXPRESSIVE_GIVEN_NEUTRAL_TEXT)

    sample_indices = torch.multinomial(probabilities, len(text_labels), replacement=True)[
        text_labels, torch.arange(len(text_labels))
    ]
    targets = torch.nn.functional.one_hot(text_labels, len(labels)).float()
    is_neutral = text_labels == 0 if is_neutral_text is None else (text_labels == 0) | is_neutral_text
    uses_sample_votes = is_neutral & (expressive_weights[sample_indices] > 0)
    votes[:, 0] += 1 - votes.sum(dim=1)  # a label that the model lacks counts as neutral
    targets[uses_sample_votes] = votes[sample_indices[uses_sample_votes]]
    vectors = samples.vectors[sample_indices]
    return SyntheticPairs(
        (vectors + _LOGIT_NOISE_STD * torch.randn_like(vectors)).log_softmax(dim=1), targets
    )


def _map_votes(samples: ModalitySamples, labels: Sequence[str]) -> Tensor:
    return samples.votes @ torch.tensor(
        [[float(sample_label == label) for label in labels] for sample_label in samples.labels]
    )


def _normalize_weights(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=1e-9)
