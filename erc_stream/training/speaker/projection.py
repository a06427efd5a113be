"""Refit the speaker network's last layer in closed form.

After a short training the learnt projection has a low rank, and generalises worse to new speakers.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from erc_stream.models.speaker.architecture import EMBEDDING_SIZE

_SHRINKAGE = 0.05

type _Matrix = NDArray[np.float64]


class PooledCrops(NamedTuple):
    """The last convolution's mean output, [crops, channels], and each crop's class index and level."""

    values: NDArray[np.float32]
    labels: NDArray[np.int64]
    levels_db: NDArray[np.float32]


def fit_projection(augmented: PooledCrops, clean: PooledCrops) -> tuple[_Matrix, _Matrix]:
    """Return the weight and the bias of the projection to an embedding.

    1. Linear discriminant analysis (LDA) on `augmented` finds the directions that separate speakers.
    2. The direction in which a speaker of `clean` moves with their level is vocal effort. It is projected
       out, so that a person who shouts stays the same speaker.
    3. The strongest directions, which are mostly the recording's source and the speaker's sex, are damped,
       since two people in one call often share both.
    """
    mean = augmented.values.mean(axis=0, dtype=np.float64)
    class_means = _compute_class_means(augmented)
    within, between = (x.T @ x / len(x) for x in (augmented.values - class_means, class_means - mean))
    whitening = np.linalg.inv(np.linalg.cholesky(within + _SHRINKAGE * np.diag(np.diag(within) + 1e-4)))
    directions = np.linalg.eigh(whitening @ between @ whitening.T).eigenvectors
    weight = directions[:, ::-1][:, :EMBEDDING_SIZE].T @ whitening

    embeddings = (clean.values - mean) @ weight.T
    effort = weight @ ((clean.values - _compute_class_means(clean)).T @ clean.levels_db)
    weight -= np.outer(effort, effort @ weight) / (effort @ effort + 1e-12)

    variances, axes = np.linalg.eigh(embeddings.T @ embeddings / len(embeddings))
    weight = (axes / np.sqrt(variances + variances.mean())).T @ weight
    return weight, -weight @ mean


def _compute_class_means(crops: PooledCrops) -> _Matrix:
    """Return the mean of each crop's class, [crops, channels]."""
    sums = np.zeros((crops.labels.max() + 1, crops.values.shape[1]))
    np.add.at(sums, crops.labels, crops.values)
    means: _Matrix = sums[crops.labels] / np.bincount(crops.labels)[crops.labels, None]
    return means
