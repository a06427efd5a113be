"""The base class and the input and output types of every graph architecture."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.arrays import FloatArray, GraphArrays, GraphBatch, IndexArray
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.standardizer import Standardizer


class ModalityInput(NamedTuple):
    """The vectors of one modality, and the indices of the new turns that have it."""

    turn_indices: Tensor  # [present]
    vectors: Tensor  # [present, size]


class GraphOutput(NamedTuple):
    """The results for the new turns."""

    nodes: Tensor  # [turns, *node_shape]: what a later call takes as `past`
    emotions: Tensor  # [turns, labels], logits
    causes: Tensor | None = None  # [edges], logits that the source caused the target's emotion, if any
    auxiliary_emotions: tuple[Tensor, ...] = ()  # logits of auxiliary classifiers, which only the loss reads
    reasons: Tensor | None = None  # [turns], logits that the turn states the reason for the call
    text_emotions: Tensor | None = None  # [turns, labels], `emotions` before late fusion


class ConversationGnn(nn.Module, ABC):
    """Computes new nodes from cached ones. Training is the same call with an empty cache.

    No information flows from a later turn, so a node is final once computed. It is a `GraphBackend`.
    """

    predicts_causes: ClassVar[bool] = False

    def __init__(self, config: GraphConfig, node_shape: tuple[int, int]) -> None:
        super().__init__()
        self.modality_sizes = config.modality_sizes
        self.node_shape = node_shape
        self.standardizers = nn.ModuleDict(
            {
                name: Standardizer(size)
                for name, size in self.modality_sizes.items()
                if name != "text" or config.standardizes_text
            }
        )

    @abstractmethod
    def forward(self, inputs: Mapping[str, ModalityInput], past: Tensor, edges: Edges) -> GraphOutput:
        """Run the new turns.

        Args:
            inputs: The new turns' vectors, by modality name.
            past: The cached nodes, [past turns, *node_shape].
            edges: The edges into the new turns.
        """

    def score_distant_causes(self, sources: Tensor, targets: Tensor, same_speaker: Tensor) -> Tensor:
        """Return the cause logits of node pairs that are further apart than the window: [pairs].

        Only a graph that outputs `reasons` implements it.

        Args:
            sources: The candidate causes' nodes, [pairs, *node_shape].
            targets: The emotional turns' nodes, [pairs, *node_shape].
            same_speaker: 1 where both turns have the same speaker and otherwise 0, [pairs].
        """
        raise NotImplementedError(f"{type(self).__name__} does not score causes beyond its window")

    def standardize_inputs(self, inputs: Mapping[str, ModalityInput]) -> dict[str, ModalityInput]:
        """Return `inputs` as `forward` takes them: as z-scores, where the modality has a standardizer."""
        return {
            name: ModalityInput(indices, self.standardizers[name](x) if name in self.standardizers else x)
            for name, (indices, x) in inputs.items()
        }

    def run_batch(self, batch: GraphBatch) -> tuple[GraphOutput, Edges]:
        """Move `batch` to the device and run it. Gradients reach those of its vectors that are tensors."""
        inputs = {
            name: ModalityInput(*map(self._to_tensor, arrays)) for name, arrays in batch.modalities.items()
        }
        edges = Edges(*self._to_tensor(batch.edges))
        return self(self.standardize_inputs(inputs), self._to_tensor(batch.past), edges), edges

    def disable_gradients(self) -> AbstractContextManager[object]:
        return torch.inference_mode()

    @torch.inference_mode()
    def predict(self, batch: GraphBatch) -> GraphArrays:
        output, _ = self.run_batch(batch)
        tensors = {name: getattr(output, name) for name in GraphArrays._fields}
        return GraphArrays(**{name: x.cpu().numpy() for name, x in tensors.items() if x is not None})

    @torch.inference_mode()
    def predict_distant_causes(
        self, sources: FloatArray, targets: FloatArray, same_speaker: IndexArray
    ) -> FloatArray:
        tensors = self._to_tensor(sources), self._to_tensor(targets), self._to_tensor(same_speaker)
        return self.score_distant_causes(*tensors).cpu().numpy()

    def _to_tensor(self, array: FloatArray | IndexArray | Tensor) -> Tensor:
        return torch.as_tensor(array, device=next(self.parameters()).device)


def build_projection(modality: str, config: GraphConfig) -> nn.Module:
    """Build a linear map from the vectors of `modality` to `config.width`."""
    size = config.modality_sizes[modality]
    linear = nn.Linear(size, config.width)
    if modality != "text":  # these are already standardized, and have too few features for dropout
        return linear
    return nn.Sequential(nn.LayerNorm(size), nn.Dropout(config.dropout), linear)
