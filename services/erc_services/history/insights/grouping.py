"""Grouping calls' sentences by meaning, and describing each group with a label and quotes."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erc_services.history.insights.clustering import Dendrogram
from erc_services.history.insights.encoder import Indices, SentenceEncoder, normalize_vectors
from erc_services.history.insights.labels import choose_label
from erc_services.history.insights.trends import TrendTest, detect_trends

QUOTE_COUNT = 5
_LABEL_TEXT_COUNT = 24
_DEMOTION_SIMILARITY = 0.25
_SUBGROUP_SIMILARITIES = (0.6, 0.75, 0.9, math.inf)


@dataclass
class Group:
    """`rows` index the group's texts in the period. `previous_count` are in the period before."""

    rows: Indices
    previous_count: int
    test: TrendTest


class TextGroups:
    """The texts of a period and of the period before, clustered together so that their counts compare.

    Args:
        encoder: The request's encoder.
        texts: One for each call of the period that has one.
        previous_texts: The same, for the period before.
        call_counts: All calls of the period and of the period before, with a text or without.

    Attributes:
        groups: Those with a text in the period, largest first. A text without a content word is in none.
    """

    def __init__(
        self,
        encoder: SentenceEncoder,
        texts: Sequence[str],
        previous_texts: Sequence[str] = (),
        call_counts: tuple[int, int] = (0, 0),
    ) -> None:
        self._encoder, self._texts, self._call_counts = encoder, texts, call_counts
        self._used_labels: set[str] = set()
        self._vectors = encoder.encode_texts([*texts, *previous_texts])
        rows = np.flatnonzero(self._vectors.any(axis=1))
        self._is_current: NDArray[np.bool] = rows < len(texts)
        cluster_ids, counts, tests = self._test_clusters(self._find_clusters(Dendrogram(self._vectors[rows])))
        current_rows = rows[self._is_current][np.argsort(cluster_ids[self._is_current], kind="stable")]
        row_sets = np.split(current_rows, np.cumsum([count for count, _ in counts], dtype=np.intp))
        groups = map(Group, row_sets, [previous_count for _, previous_count in counts], tests, strict=False)
        self.groups = sorted(
            (group for group in groups if len(group.rows)),
            key=lambda group: (-len(group.rows), group.rows[0]),
        )

    def describe_group(self, group: Group, demoted_rows: Container[int] = ()) -> tuple[str, list[int]]:
        """Return a label that no earlier group has, and the rows of typical and distinct texts to quote.

        Args:
            group: One of `groups`.
            demoted_rows: These count as typical only if they are much closer to the group's mean than others.
        """
        rows = group.rows[::-1]  # of equal texts, the latest is quoted
        centroid = normalize_vectors(self._vectors[rows].sum(axis=0))
        scores = self._vectors[rows] @ centroid
        scores[[row in demoted_rows for row in rows.tolist()]] -= _DEMOTION_SIMILARITY
        ranked_rows: list[int] = rows[np.argsort(-scores.round(4), kind="stable")].tolist()
        typical_rows = ranked_rows[: max(len(rows) // 2, QUOTE_COUNT)]
        typical_rows = typical_rows[:: math.ceil(len(typical_rows) / _LABEL_TEXT_COUNT)]
        texts = [self._texts[row] for row in typical_rows]
        label = choose_label(texts, centroid, self._encoder, self._used_labels)
        self._used_labels.add(label.lower())
        label_rows = [row for row in typical_rows if label.lower() in self._texts[row].lower()]
        rows_by_text: dict[str, int] = {}
        for row in label_rows[:1] + ranked_rows:
            rows_by_text.setdefault(self._texts[row].casefold().strip(" .!?"), row)
            if len(rows_by_text) == QUOTE_COUNT:
                break
        return label, list(rows_by_text.values())

    def _find_clusters(self, dendrogram: Dendrogram) -> Indices:
        """A new cause may resemble an old one, so the new subclusters of an old cluster are split from it."""
        clusters = dendrogram.find_clusters()
        is_in_new_cluster, is_split = self._find_new_rows(clusters), np.zeros(len(clusters), np.bool)
        for similarity in _SUBGROUP_SIMILARITIES:
            is_split |= self._find_new_rows(dendrogram.find_clusters(similarity)) & ~is_in_new_cluster
        return 2 * clusters + is_split

    def _find_new_rows(self, clusters: Indices) -> NDArray[np.bool]:
        cluster_ids, _, tests = self._test_clusters(clusters)
        return np.array([test.trend == "new" for test in tests], np.bool)[cluster_ids]

    def _test_clusters(self, clusters: Indices) -> tuple[Indices, list[tuple[int, int]], list[TrendTest]]:
        """Return `clusters` numbered from 0, and each one's counts in the two periods and trend."""
        distinct, cluster_ids = np.unique(clusters, return_inverse=True)
        current_counts, previous_counts = (
            np.bincount(cluster_ids[mask], minlength=len(distinct)).tolist()
            for mask in (self._is_current, ~self._is_current)
        )
        counts = list(zip(current_counts, previous_counts, strict=True))
        return cluster_ids, counts, detect_trends(counts, *self._call_counts)
