"""MER-HGraph: multimodal emotion recognition on hypergraphs. Equation numbers are the paper's."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.base import ConversationGnn, GraphOutput, ModalityInput
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.geometric import scatter
from erc_stream.models.graph.papers.embedding import ModalityEmbedding, compute_masked_mean
from erc_stream.models.graph.papers.layers import build_classifier
from erc_stream.models.graph.papers.recurrence import TurnLstm
from erc_stream.models.graph.papers.speakers import SpeakerEmbedding

_FRAME_WIDTH = 32

# A node's rows. From _X on, each convolution has its input for every modality.
_SLOT, _PRESENT, _LSTM, _X = 0, 1, 2, 4


class MerHGraph(ConversationGnn):
    """x^A = DTWB(u^A), x^T = LSTM(u^T), x^V = W u^V, each plus the speaker's embedding  (1-6)

    Each modality of a turn is a vertex, in two hyperedges. The Intra-HGraph's holds that modality of
    the turn and its window, and the Inter-HGraph's holds the turn's modalities. The classifier reads
    the turn's vertices before and after each convolution (12-14).
    """

    def __init__(self, config: GraphConfig, label_count: int) -> None:
        modality_count, width = len(config.modality_sizes), config.width
        super().__init__(config, (_X + config.layers * modality_count, width))
        self.layer_count = config.layers
        self.embedding = ModalityEmbedding(
            config, {"voice": _DynamicTemporalWindows(config)} if config.voice_size else {}
        )
        self.lstm = TurnLstm(width)
        self.speaker_embedding = SpeakerEmbedding(config)
        self.classifier = build_classifier(
            (config.layers + 1) * modality_count * width, width, label_count, config.dropout
        )

    def forward(self, inputs: Mapping[str, ModalityInput], past: Tensor, edges: Edges) -> GraphOutput:
        u, present = self.embedding(inputs, edges.turn_count)
        modality_count, width = u.shape[1:]
        text, lstm = self.lstm(u[:, 0], past[:, _LSTM:_X], edges)
        speaker, slot = self.speaker_embedding(past[:, _SLOT], edges)
        x = [(torch.cat([text[:, None], u[:, 1:]], dim=1) + speaker[:, None]) * present[..., None]]
        presence_mask = torch.cat([past[:, _PRESENT, :modality_count], present.float()])
        for depth in range(self.layer_count):
            row = _X + depth * modality_count
            x.append(
                apply_hypergraph_convolution(
                    torch.cat([past[:, row : row + modality_count], x[-1]]), presence_mask, edges
                )
            )
        metadata_rows = torch.stack(
            [slot, functional.pad(present.float(), (0, width - modality_count))], dim=1
        )
        return GraphOutput(
            torch.cat([metadata_rows, lstm, *x[:-1]], dim=1), self.classifier(torch.cat(x, dim=1).flatten(1))
        )


def apply_hypergraph_convolution(x: Tensor, presence_mask: Tensor, edges: Edges) -> Tensor:
    """D^-1 H W B^-1 H^T X with W = 1 (11), in which a hyperedge updates only its newest turn.

    `x` is [past and new turns, modalities, width], and zero where `presence_mask` shows that a turn lacks
    the modality. The result is for the new turns.
    """
    turn_count = edges.turn_count
    present = presence_mask[-turn_count:]
    degrees = scatter(presence_mask[edges.source], edges.target, dim_size=turn_count).clamp(min=1)
    intra: Tensor = scatter(x[edges.source], edges.target, dim_size=turn_count) / degrees[..., None]
    inter = compute_masked_mean(x[-turn_count:], present)[:, None]
    return (intra + inter) / 2 * present[..., None]


class _DynamicTemporalWindows(nn.Module):
    """DTWB: splits a sequence into strong and weak windows, and attends within and between them (1-4).

    A turn's voice is one vector, as openSMILE's is in the paper, and each of its values is a step.
    """

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.step_count = config.voice_size
        self.projection = nn.Linear(1, _FRAME_WIDTH)
        self.positions = nn.Parameter(torch.randn(self.step_count, _FRAME_WIDTH) / 2)
        self.encode, self.local_windows, self.global_windows = (
            nn.TransformerEncoderLayer(_FRAME_WIDTH, 1, 2 * _FRAME_WIDTH, dropout=0.0, batch_first=True)
            for _ in range(3)
        )
        # One scorer both segments and weights, because segmentation alone is not differentiable.
        self.score = nn.Linear(_FRAME_WIDTH, 1)
        self.out = nn.Linear(_FRAME_WIDTH, config.width)

    def forward(self, vectors: Tensor) -> Tensor:
        u1 = self.encode(self.projection(vectors[..., None]) + self.positions)
        scores = self.score(u1).squeeze(-1)  # [turns, steps]
        strong = scores > scores.median(dim=1, keepdim=True).values
        window = functional.pad((strong[:, 1:] != strong[:, :-1]).cumsum(dim=1), (1, 0))
        u2 = self.local_windows(u1, window[:, :, None] != window[:, None, :])

        window_membership = functional.one_hot(window, self.step_count).float()  # [turns, steps, windows]
        tokens = window_membership.mT @ (self.score(u2).softmax(dim=1) * u2)
        u3 = window_membership @ self.global_windows(
            tokens, src_key_padding_mask=window_membership.sum(dim=1) == 0
        )
        pooled: Tensor = self.out((u2 + u3).mean(dim=1))
        return pooled
