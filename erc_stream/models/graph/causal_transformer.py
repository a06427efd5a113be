"""The "live" architecture: one node per turn, an emotion head on nodes and a cause head on edges."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.base import ConversationGnn, GraphOutput, ModalityInput, build_projection
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.geometric import TransformerConv
from erc_stream.models.graph.late_fusion import LateFusion

_DROPOUT = 0.1
_RELATION_SIZE = 32
_BILINEAR_RANK = 64


class CausalGraphTransformer(ConversationGnn):
    """With x_i the vector of turn i's text, and j over i and the window before it:

        h_i^0     = norm(W x_i)
        h_i^(l+1) = layer_l(h_i^l, {h_j^l}, {r_ji})
        emotion_i = W [h_i^0, h_i^L] + B(h_i^0, h_(i-1)^0)
        cause_ji  = MLP [h_j^L, h_i^L, h_j^L * h_i^L, r_ji]
        reason_i  = W [h_i^0, h_i^L]

    r_ji embeds the distance i - j and whether j has i's speaker. A node holds every h_i^l.
    B is present if `config.multiplies_previous_turn`.
    Late fusion then adjusts a turn's emotion logits by its voice and face, which are stored in no node.
    """

    predicts_causes = True

    def __init__(self, config: GraphConfig, label_count: int) -> None:
        width = config.width
        super().__init__(config, (config.layers + 1, width))
        self.input_projections = nn.ModuleDict({"text": build_projection("text", config)})
        self.late_fusion = nn.ModuleDict(
            {
                name: LateFusion(size, label_count)
                for name, size in self.modality_sizes.items()
                if name != "text"
            }
        )
        self.norm = nn.LayerNorm(width)
        self.distance_embedding = nn.Embedding(config.window + 1, _RELATION_SIZE)
        self.speaker_embedding = nn.Embedding(2, _RELATION_SIZE)
        self.layers = nn.ModuleList(_GraphTransformerLayer(width, config.heads) for _ in range(config.layers))
        self.emotion_head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(2 * width, label_count))
        self.cause_head = nn.Sequential(
            nn.Linear(3 * width + _RELATION_SIZE, width),
            nn.GELU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(width, 1),
        )
        self.reason_head = nn.Linear(2 * width, 1) if config.predicts_reason else None
        self.pair_head = _BilinearHead(width, label_count) if config.multiplies_previous_turn else None

    def forward(self, inputs: Mapping[str, ModalityInput], past: Tensor, edges: Edges) -> GraphOutput:
        x = past.new_zeros(edges.turn_count, past.shape[-1])
        if text := inputs.get("text"):
            x = x.index_copy(0, text.turn_indices, self.input_projections["text"](text.vectors))
        h = [self.norm(x)]
        r = self.distance_embedding(edges.distance) + self.speaker_embedding(edges.same_speaker)
        for depth, layer in enumerate(self.layers):
            h.append(layer(torch.cat([past[:, depth], h[-1]]), h[-1], edges.edge_index, r))

        h_j, h_i = torch.cat([past[:, -1], h[-1]])[edges.source], h[-1][edges.target]
        features = torch.cat([h[0], h[-1]], dim=-1)
        text_emotions = self.emotion_head(features)
        if self.pair_head is not None:
            messages = torch.cat([past[:, 0], h[0]])[edges.source] * (edges.distance == 1)[:, None]
            previous = torch.zeros_like(x).index_add(0, edges.target, messages)
            text_emotions = text_emotions + self.pair_head(h[0], previous)
        return GraphOutput(
            nodes=torch.stack(h, dim=1),
            emotions=self._apply_late_fusion(text_emotions, inputs),
            text_emotions=text_emotions,
            causes=self._score_causes(h_j, h_i, r),
            reasons=None if self.reason_head is None else self.reason_head(features).squeeze(-1),
        )

    def score_distant_causes(self, sources: Tensor, targets: Tensor, same_speaker: Tensor) -> Tensor:
        """A pair beyond the window has the embedding of the largest distance."""
        r = self.distance_embedding.weight[-1] + self.speaker_embedding(same_speaker)
        return self._score_causes(sources[:, -1], targets[:, -1], r)

    def _score_causes(self, h_j: Tensor, h_i: Tensor, r: Tensor) -> Tensor:
        logits: Tensor = self.cause_head(torch.cat([h_j, h_i, h_j * h_i, r], dim=-1))
        return logits.squeeze(-1)

    def _apply_late_fusion(self, logits: Tensor, inputs: Mapping[str, ModalityInput]) -> Tensor:
        """Adjust the text `logits` of each turn that has a voice or a face in `inputs`."""
        for name, fusion in self.late_fusion.items():
            if name in inputs:
                turn_indices, vectors = inputs[name]
                logits = logits.index_copy(0, turn_indices, fusion(logits[turn_indices], vectors))
        return logits


class _BilinearHead(nn.Module):
    """B(a, b) = W (U a * V b)."""

    def __init__(self, width: int, label_count: int) -> None:
        super().__init__()
        self.left, self.right = nn.Linear(width, _BILINEAR_RANK), nn.Linear(width, _BILINEAR_RANK)
        self.output = nn.Linear(_BILINEAR_RANK, label_count, bias=False)
        nn.init.normal_(self.output.weight, std=0.1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        logits: Tensor = self.output(self.left(a) * self.right(b))
        return logits


class _GraphTransformerLayer(nn.Module):
    """Attention over a turn's incoming edges, then a feed-forward block."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = TransformerConv(
            width, width // heads, heads, dropout=_DROPOUT, edge_dim=_RELATION_SIZE
        )
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, sources: Tensor, targets: Tensor, edge_index: Tensor, r: Tensor) -> Tensor:
        attention_output = self.attention((sources, targets), edge_index, r)
        h = self.attention_norm(targets + self.dropout(attention_output))
        output: Tensor = self.feed_forward_norm(h + self.dropout(self.feed_forward(h)))
        return output
