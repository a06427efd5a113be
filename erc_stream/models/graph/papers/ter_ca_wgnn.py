"""TER-CA-WGNN: trimodal emotion recognition with a cumulative attribute-weighted graph network.

Equation numbers are the paper's.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.base import ConversationGnn, GraphOutput, ModalityInput
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.papers.embedding import ModalityEmbedding, compute_masked_mean
from erc_stream.models.graph.papers.layers import build_classifier
from erc_stream.models.graph.papers.recurrence import TurnLstm

_CNN_CHANNEL_COUNT = 8
_CNN_POOLED_LENGTH = 16


class TerCaWgnn(ConversationGnn):
    """One complete graph per turn, whose nodes z are its modalities' speaker embeddings.

    Text is embedded by an LSTM, the voice by a DNN and the face by a CNN. An edge s starts as the
    correlation of its ends. Each layer updates the edges and then the nodes (14-17), and the readout
    pools both (18). Only the LSTM's state passes from turn to turn.
    """

    def __init__(self, config: GraphConfig, label_count: int) -> None:
        width = config.width
        super().__init__(config, (2, width))
        builders = {"voice": _build_dnn, "face": _build_cnn}
        self.embedding = ModalityEmbedding(
            config, {name: builders[name](config) for name in builders if name in self.modality_sizes}
        )
        self.lstm = TurnLstm(width)
        self.norm = nn.LayerNorm(width)
        self.importance = nn.Parameter(torch.zeros(len(self.modality_sizes)))
        self.layers = nn.ModuleList(_WeightedGraphLayer(config) for _ in range(config.layers))
        self.readout = build_classifier(2 * width, width, label_count, config.dropout)

    def forward(self, inputs: Mapping[str, ModalityInput], past: Tensor, edges: Edges) -> GraphOutput:
        u, present = self.embedding(inputs, edges.turn_count)
        text, lstm = self.lstm(u[:, 0], past, edges)
        z = self.norm(torch.cat([text[:, None], u[:, 1:]], dim=1))  # [turns, modalities, width]
        s = z[:, :, None] * z[:, None, :]  # [turns, target, source, width]
        importance = self.importance.expand_as(present).masked_fill(~present, -torch.inf)
        cumulative = torch.zeros_like(z)
        for layer in self.layers:
            z, s, cumulative = layer(z, s, cumulative, importance)
        pooled_nodes = (importance.softmax(dim=1)[..., None] * z).sum(dim=1)
        pooled_edges = compute_masked_mean(
            s.flatten(1, 2), (present[:, :, None] & present[:, None, :]).flatten(1)
        )
        return GraphOutput(lstm, self.readout(torch.cat([pooled_nodes, pooled_edges], dim=1)))


class _WeightedGraphLayer(nn.Module):
    """Edge processing, then node processing by cross-attention along the weighted edges."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        width = config.width
        self.combine_edges = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU())
        self.edge_norm = nn.LayerNorm(width)
        self.edge_weight = nn.Linear(width, 1)
        self.attributes = nn.Linear(width, width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.combine_nodes = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Dropout(config.dropout))
        self.node_norm = nn.LayerNorm(width)

    def forward(self, z: Tensor, s: Tensor, cumulative: Tensor, importance: Tensor) -> tuple[Tensor, ...]:
        p = torch.cat([s, z[:, :, None].expand_as(s), z[:, None, :].expand_as(s)], dim=-1)
        s = self.edge_norm(s + self.combine_edges(p))

        # Each attribute of a node is weighted by the evidence for it from all layers so far.
        cumulative = cumulative + self.attributes(z)
        q, k, v = self.query_key_value(z * cumulative.sigmoid()).chunk(3, dim=-1)
        logits = q @ k.mT / math.sqrt(q.shape[-1]) + self.edge_weight(s).squeeze(-1) + importance[:, None]
        e = logits.softmax(dim=-1) @ v
        return self.node_norm(z + self.combine_nodes(torch.cat([z, e], dim=-1))), s, cumulative


def _build_dnn(config: GraphConfig) -> nn.Module:
    width = config.width
    return nn.Sequential(
        nn.Linear(config.voice_size, width), nn.ReLU(), build_classifier(width, width, width, config.dropout)
    )


def _build_cnn(config: GraphConfig) -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, config.face_size)),
        nn.Conv1d(1, _CNN_CHANNEL_COUNT, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveMaxPool1d(_CNN_POOLED_LENGTH),
        nn.Flatten(),
        nn.Dropout(config.dropout),
        nn.Linear(_CNN_CHANNEL_COUNT * _CNN_POOLED_LENGTH, config.width),
    )
