"""MultiCauseNet: emotions and their causes from a Transformer and GAT hybrid.

Equation numbers are the paper's.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.base import ConversationGnn, GraphOutput, ModalityInput
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.geometric import GATConv
from erc_stream.models.graph.papers.embedding import ModalityEmbedding, compute_masked_mean
from erc_stream.models.graph.papers.layers import FeedForward, MaskedAttention, TransformerLayer

_RELATION_SIZE = 32
_GAT_WINDOW = 4

# A node's rows. From _F on come the projected modalities, and then the input of each Transformer layer.
_PRESENT, _TRANSFORMER, _COMBINED, _F = range(4)


class MultiCauseNet(ConversationGnn):
    """F_fused       = self- and cross-attention over the projected modalities   (17-24)
    H_transformer = Transformer(F_fused), over the whole window               (31-32)
    H_GAT         = GAT(H_transformer), over the nearest turns                (27-28, 33)
    H_combined    = attention over the two, each processed on its own         (36-42)
    pair_ji       = sigmoid(a LeakyReLU(W [H_i || H_j || r_ji]))              (in place of 35)

    r_ji embeds distance and speaker, which makes the attention temporal. H_transformer has an emotion
    classifier of its own, for L_transformer (34).
    """

    predicts_causes = True

    def __init__(self, config: GraphConfig, label_count: int) -> None:
        width, heads = config.width, config.heads
        super().__init__(config, (_F + len(config.modality_sizes) + config.layers, width))
        self.projection = ModalityEmbedding(config)
        self.distance_embedding = nn.Embedding(config.window + 1, _RELATION_SIZE)
        self.speaker_embedding = nn.Embedding(2, _RELATION_SIZE)
        self.fusion = _FeatureFusion(config)
        self.transformer = nn.ModuleList(
            TransformerLayer(config, _RELATION_SIZE) for _ in range(config.layers)
        )
        self.gat = GATConv(
            (width, width), width // heads, heads, add_self_loops=False, edge_dim=_RELATION_SIZE
        )
        self.process_transformer = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.process_gat = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.dropout = nn.Dropout(config.dropout)
        self.transformer_emotions = nn.Linear(width, label_count)
        self.emotions = nn.Linear(width, label_count)
        self.pairs = nn.Sequential(
            nn.Linear(2 * width + _RELATION_SIZE, width), nn.LeakyReLU(0.2), nn.Linear(width, 1)
        )

    def forward(self, inputs: Mapping[str, ModalityInput], past: Tensor, edges: Edges) -> GraphOutput:
        f, present = self.projection(inputs, edges.turn_count)
        modality_count, width = f.shape[1:]
        r = self.distance_embedding(edges.distance) + self.speaker_embedding(edges.same_speaker)
        presence_mask = torch.cat([past[:, _PRESENT, :modality_count] > 0, present])
        h = [self.fusion(torch.cat([past[:, _F : _F + modality_count], f]), presence_mask, edges, r)]
        for depth, layer in enumerate(self.transformer):
            h.append(layer(torch.cat([past[:, _F + modality_count + depth], h[-1]]), h[-1], edges, r))
        h_transformer = h.pop()

        is_local = edges.distance <= _GAT_WINDOW
        sources = torch.cat([past[:, _TRANSFORMER], h_transformer])
        h_gat = self.gat((sources, h_transformer), edges.select_edges(is_local).edge_index, r[is_local])
        global_features, local_features = self.process_transformer(h_transformer), self.process_gat(h_gat)
        alpha = torch.sigmoid((global_features * local_features).sum(dim=1, keepdim=True) / math.sqrt(width))
        combined = torch.lerp(local_features, global_features, alpha)

        all_nodes = self.dropout(torch.cat([past[:, _COMBINED], combined]))
        new_nodes = all_nodes[len(past) :]
        presence_row = functional.pad(present.float(), (0, width - modality_count))
        return GraphOutput(
            nodes=torch.stack([presence_row, h_transformer, combined, *f.unbind(1), *h], dim=1),
            emotions=self.emotions(new_nodes),
            causes=self.pairs(
                torch.cat([new_nodes[edges.target], all_nodes[edges.source], r], dim=1)
            ).squeeze(1),
            auxiliary_emotions=(self.transformer_emotions(h_transformer),),
        )


class _FeatureFusion(nn.Module):
    """Each modality attends to itself and to the others over the window; the turn's are then pooled."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.self_attention = MaskedAttention(config, _RELATION_SIZE)
        self.cross_attention = MaskedAttention(config, _RELATION_SIZE)
        self.combine = nn.Linear(2 * config.width, config.width)
        self.feed_forward = FeedForward(config.width, config.dropout)

    def forward(self, f: Tensor, presence_mask: Tensor, edges: Edges, r: Tensor) -> Tensor:
        """`f` is [past and new turns, modalities, width], and `presence_mask` shows which are present."""
        turn_count, modality_count = edges.turn_count, f.shape[1]
        present, sources, queries = (
            presence_mask[-turn_count:],
            f.flatten(0, 1),
            f[-turn_count:].flatten(0, 1),
        )
        edge, target_modality, source_modality = (
            (present[edges.target, :, None] & presence_mask[edges.source, None, :]).nonzero().T
        )
        modality_edges = Edges(
            edges.source[edge] * modality_count + source_modality,
            edges.target[edge] * modality_count + target_modality,
            edges.distance[edge],
            edges.same_speaker[edge],
        )
        o_self = self.self_attention(
            sources,
            queries,
            modality_edges.select_edges(target_modality == source_modality),
            r[edge[target_modality == source_modality]],
        )
        o_cross = self.cross_attention(
            sources,
            queries,
            modality_edges.select_edges(target_modality != source_modality),
            r[edge[target_modality != source_modality]],
        )
        fused = self.feed_forward(queries + self.combine(torch.cat([o_self, o_cross], dim=1)))
        return compute_masked_mean(fused.view(turn_count, modality_count, -1), present)
