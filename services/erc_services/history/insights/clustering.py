"""Agglomerative clustering of unit vectors, with average linkage on cosine similarity.

scikit-learn and SciPy do not fit into the `edge` install. A test checks that this linkage equals theirs.
"""

from typing import NamedTuple

import numpy as np

from erc_services.history.insights.encoder import Indices, Vectors, normalize_vectors

# The mean similarity from which clusters merge. It rises, since more leaves have closer neighbours.
_MERGE_SIMILARITY_BY_LEAF_COUNT = {150: 0.27, 2_500: 0.48}
_MAX_SAMPLE_SIZE = 2_500  # the linkage's time and memory are quadratic in it
_NEIGHBOR_COUNT = 6
_MIN_NEIGHBOR_SIMILARITY = 0.22
_MIN_ASSIGNMENT_SIMILARITY = 0.35
_CENTERING_PRIOR_COUNT = 100
_MAX_CENTERING_NORM = 0.25
_ASSIGNMENT_BATCH_SIZE = 2_048


class Merge(NamedTuple):
    """The cluster whose representative is row `source` joins that of row `target`."""

    source: int
    target: int
    similarity: float


class Dendrogram:
    """The cluster hierarchy of the rows of `vectors`. The result is deterministic.

    Equal rows are one leaf. Past `_MAX_SAMPLE_SIZE` leaves, the repeated ones and a random sample are linked,
    and each other leaf follows its nearest neighbour among them, if that is similar.
    """

    def __init__(self, vectors: Vectors) -> None:
        first_rows: dict[bytes, int] = {}
        equal_rows = [first_rows.setdefault(vector.tobytes(), row) for row, vector in enumerate(vectors)]
        leaf_rows, self._leaves, counts = np.unique(
            np.array(equal_rows, np.intp), return_inverse=True, return_counts=True
        )
        vectors = _center_vectors(vectors[leaf_rows])
        order = np.argsort(np.random.default_rng(0).random(len(counts)) - counts)
        self._sample, other_leaves = np.sort(order[:_MAX_SAMPLE_SIZE]), order[_MAX_SAMPLE_SIZE:]
        sample_vectors = vectors[self._sample]
        leaf_counts, thresholds = zip(*_MERGE_SIMILARITY_BY_LEAF_COUNT.items(), strict=True)
        min_similarity = float(np.interp(np.log1p(len(vectors)), np.log1p(leaf_counts), thresholds))
        self._merges = compute_merges(_smooth_vectors(sample_vectors, counts[self._sample]), min_similarity)
        self._followed_leaves = np.arange(len(vectors))
        for start in range(0, len(other_leaves), _ASSIGNMENT_BATCH_SIZE):
            leaves = other_leaves[start : start + _ASSIGNMENT_BATCH_SIZE]
            similarities = vectors[leaves] @ sample_vectors.T
            nearest = similarities.argmax(axis=1)
            is_similar = similarities[np.arange(len(leaves)), nearest] >= _MIN_ASSIGNMENT_SIMILARITY
            self._followed_leaves[leaves[is_similar]] = self._sample[nearest[is_similar]]

    def find_clusters(self, min_similarity: float = 0.0) -> Indices:
        """Return an id for each row's cluster. A higher `min_similarity` subdivides the clusters."""
        clusters = np.arange(len(self._followed_leaves))
        for source, target, similarity in reversed(self._merges):
            if similarity >= min_similarity:
                clusters[self._sample[source]] = clusters[self._sample[target]]
        return clusters[self._followed_leaves[self._leaves]]


def compute_merges(vectors: Vectors, min_similarity: float) -> list[Merge]:
    """Return the merges of `vectors` down to `min_similarity`, each after those of its two clusters.

    This is the nearest-neighbour chain algorithm, which takes quadratic time.
    """
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -np.inf)
    sizes = [1] * len(vectors)
    penalties = np.zeros(len(vectors), np.float32)  # -inf for a row that is merged, or can merge no further
    merges = []
    for first_row in range(len(vectors)):
        while penalties[first_row] == 0:
            chain = [first_row]
            while chain:
                row = chain[-1]
                candidates = similarities[row] + penalties
                nearest = int(candidates.argmax())
                if candidates[nearest] < min_similarity:
                    penalties[chain.pop()] = -np.inf
                elif len(chain) > 1 and (nearest in chain or candidates[chain[-2]] == candidates[nearest]):
                    source, target = chain.pop(), chain.pop()
                    merges.append(Merge(source, target, float(candidates[target])))
                    weighted_sum = sizes[source] * similarities[source] + sizes[target] * similarities[target]
                    sizes[target] += sizes[source]
                    similarities[target] = similarities[:, target] = weighted_sum / sizes[target]
                    penalties[source] = -np.inf
                else:
                    chain.append(nearest)
    return merges


def _center_vectors(vectors: Vectors) -> Vectors:
    """Subtract what all the rows share, such as a trade's vocabulary.

    The mean is shrunk and limited, since that of few rows, or of one dominant cluster, is a cluster's topic.
    """
    mean = vectors.sum(axis=0) / (len(vectors) + _CENTERING_PRIOR_COUNT)
    return normalize_vectors(vectors - mean / max(float(np.linalg.norm(mean)) / _MAX_CENTERING_NORM, 1))


def _smooth_vectors(vectors: Vectors, counts: Indices) -> Vectors:
    """Average each vector with its similar neighbours, which suppresses the words that only it has.

    A vector that stands for several rows, as given by `counts`, weighs more.
    """
    if len(vectors) == 0:
        return vectors
    similarities = vectors @ vectors.T
    count = min(_NEIGHBOR_COUNT + 1, len(vectors))  # a vector is its own neighbour
    neighbors = np.argpartition(similarities, -count, axis=1)[:, -count:]
    weights = np.take_along_axis(similarities, neighbors, axis=1)
    weights[weights < _MIN_NEIGHBOR_SIMILARITY] = 0
    weights *= np.sqrt(counts, dtype=np.float32)[neighbors]
    return normalize_vectors(np.einsum("nk,nkd->nd", weights, vectors[neighbors]))
