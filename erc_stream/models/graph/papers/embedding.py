"""Embed every modality of every turn at one width, including missing modalities."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.base import ModalityInput, build_projection


class ModalityEmbedding(nn.Module):
    """Runs one encoder per modality, text first. A learned vector replaces a missing modality.

    A modality with no encoder of its own in `encoders` is projected linearly.
    """

    def __init__(self, config: GraphConfig, encoders: Mapping[str, nn.Module] | None = None) -> None:
        super().__init__()
        custom_encoders = encoders or {}
        self.encoders = nn.ModuleDict(
            {
                name: custom_encoders[name] if name in custom_encoders else build_projection(name, config)
                for name in config.modality_sizes
            }
        )
        self.missing_embeddings = nn.ParameterDict(
            {name: torch.zeros(config.width) for name in config.modality_sizes}
        )

    def forward(self, inputs: Mapping[str, ModalityInput], turn_count: int) -> tuple[Tensor, Tensor]:
        """Return the vectors, [turns, modalities, width], and which are present, [turns, modalities].

        Text always counts as present, so that no turn is left without a node.
        """
        vectors, present = [], []
        for name, encoder in self.encoders.items():
            x = self.missing_embeddings[name].expand(turn_count, -1)
            is_present = torch.full((turn_count,), name == "text", device=x.device)
            if name in inputs:
                x = x.index_copy(0, inputs[name].turn_indices, encoder(inputs[name].vectors))
                is_present[inputs[name].turn_indices] = True
            vectors.append(x)
            present.append(is_present)
        return torch.stack(vectors, dim=1), torch.stack(present, dim=1)


def compute_masked_mean(x: Tensor, present: Tensor) -> Tensor:
    """Average `x`, [turns, n, width], over the entries where `present`, [turns, n], is true."""
    return (x * present[..., None]).sum(dim=1) / present.sum(dim=1, keepdim=True)
