"""Linear discriminant analysis (LDA) for the head's linear branch, whose errors differ from the network's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from erc_stream.models.voice.head import VoiceHead, compute_statistics
from erc_stream.training.voice.crema_d import LABELS
from erc_stream.training.voice.examples import VoiceExample

_WINDOW_FRAMES, _MIN_WINDOW_FRAMES = 27, 9  # long utterances are split into windows
_ORDINARY_COVARIANCE_WEIGHT = 0.3
_SHRINKAGE = 0.5


def fit_lda(examples: Sequence[VoiceExample], head: VoiceHead) -> tuple[Tensor, Tensor]:
    """Return the LDA weights [statistics, labels] and biases for `examples`, standardized by `head`.

    The class means use acted speech only. The difference between ordinary and acted neutral speech counts
    as within-class variance, so those directions are suppressed and not learned as evidence for neutral.
    """
    windows = [
        (example, torch.from_numpy(window).float()[None])
        for example in examples
        for window in np.array_split(example.frames, max(round(len(example.frames) / _WINDOW_FRAMES), 1))
        if len(window) >= _MIN_WINDOW_FRAMES
    ]
    features = torch.cat([compute_statistics(head.standardize_frames(window)) for _, window in windows])
    labels = torch.tensor([LABELS.index(example.label) for example, _ in windows])
    is_acted = torch.tensor([example.votes is not None for example, _ in windows])
    mean, std = features.mean(dim=0), features.std(dim=0) + 1e-6
    features = (features - mean) / std
    class_means = torch.stack(
        [features[is_acted & (labels == label)].mean(dim=0) for label in range(len(LABELS))]
    )
    residuals = features - class_means[labels]
    covariance = _SHRINKAGE * torch.eye(features.shape[1])
    for rows, weight in ((residuals[is_acted], 1.0), (residuals[~is_acted], _ORDINARY_COVARIANCE_WEIGHT)):
        covariance += weight * rows.T @ rows / len(rows)
    weights = torch.cholesky_solve(class_means.T, torch.linalg.cholesky(covariance))
    biases = -(class_means.T * weights).sum(dim=0) / 2 - (mean / std) @ weights
    return weights / std[:, None], biases
