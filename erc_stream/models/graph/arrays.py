"""A graph's inputs and outputs as NumPy arrays, and the interface that its torch and ONNX backends share."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

type FloatArray = NDArray[np.float32]
type IndexArray = NDArray[np.int64]


class GraphBatch(NamedTuple):
    """The arguments of `ConversationGnn.forward`, before standardization.

    Attributes:
        modalities: For each modality that a new turn has, the indices of those turns and their vectors.
        past: The cached nodes, [past turns, *node_shape].
        edges: The result of `build_edges`.
    """

    modalities: Mapping[str, tuple[IndexArray, FloatArray | Tensor]]
    past: FloatArray
    edges: IndexArray

    def count_edges_by_turn(self) -> IndexArray:
        """Return the number of edges into each new turn."""
        return np.bincount(self.edges[1])


class GraphArrays(NamedTuple):
    """The fields of `GraphOutput` that inference reads."""

    nodes: FloatArray
    emotions: FloatArray
    causes: FloatArray | None = None
    reasons: FloatArray | None = None
    text_emotions: FloatArray | None = None


class GraphBackend(Protocol):
    """A graph network for inference."""

    @property
    def modality_sizes(self) -> Mapping[str, int]:
        """The vector size of each input modality."""

    @property
    def node_shape(self) -> tuple[int, int]:
        """The shape of one turn's node."""

    def disable_gradients(self) -> AbstractContextManager[object]:
        """Return a context for the text encoder's call, since that encoder may be in training."""

    def predict(self, batch: GraphBatch) -> GraphArrays:
        """Return the nodes and logits of the new turns of `batch`."""

    def predict_distant_causes(
        self, sources: FloatArray, targets: FloatArray, same_speaker: IndexArray
    ) -> FloatArray:
        """Return the result of `ConversationGnn.score_distant_causes`."""


def build_edges(speakers: Sequence[tuple[Sequence[str], Sequence[str]]], window: int) -> IndexArray:
    """Build the edges of a batch: [4, edges], whose rows are the fields of `Edges`.

    Args:
        speakers: For each conversation, the speakers of its past turns and of its new turns.
        window: The maximum distance of an edge, in turns.
    """
    past_count = sum(len(past) for past, _ in speakers)
    past_offset, new_offset = 0, past_count
    edges = []
    for past, new in speakers:
        names = [*past, *new]
        nodes = [*range(past_offset, past_offset + len(past)), *range(new_offset, new_offset + len(new))]
        edges += [
            (
                nodes[turn - distance],
                nodes[turn] - past_count,
                distance,
                names[turn - distance] == names[turn],
            )
            for turn in range(len(past), len(names))
            for distance in range(min(turn, window) + 1)
        ]
        past_offset += len(past)
        new_offset += len(new)
    return np.array(edges, np.int64).T.copy()
