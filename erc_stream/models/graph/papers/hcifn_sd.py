"""HCIFN-SD: hierarchical cross-modal interaction and fusion, with self-distillation.

T is text and A is the voice. Equation numbers are the paper's.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.base import ConversationGnn, GraphOutput, ModalityInput
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.geometric import scatter, softmax
from erc_stream.models.graph.papers.embedding import ModalityEmbedding
from erc_stream.models.graph.papers.layers import FeedForward, TransformerLayer, build_classifier
from erc_stream.models.graph.papers.recurrence import scan_turns
from erc_stream.models.graph.papers.speakers import SpeakerEmbedding

_TRANSFORMER_LAYERS = 3
_LOCAL_WINDOW = 3  # p
_LCE_WINDOW = 4  # p'

# A node's rows. From _F on, each MF-GAT layer has its three inputs; the first two are the MCI-GRUs' states.
_SLOT, _X_T, _X_A, _FUSED, _F = range(5)


class HcifnSd(ConversationGnn):
    """X^m     = Conv1D(f^m) + S_spk                                       (1-3)
    H^T     = MCI-GRU(CT_local, CT_intra, CT_inter of A -> T), H^A alike  (4-14)
    H^fuse  = LCE(W [the intra, inter and GRU outputs of both])           (15-19)
    F       = [the three H, and the three outputs of each MF-GAT layer]   (20-29)

    The teacher classifies F, and one student each of the three H (30-33).
    """

    def __init__(self, config: GraphConfig, label_count: int) -> None:
        width = config.width
        super().__init__(config, (_F + 3 * config.layers, width))
        # A convolution of size 1 is a linear map of each turn.
        self.conv1d = ModalityEmbedding(config)
        self.speaker_embedding = SpeakerEmbedding(config)
        self.voice_to_text = _CrossModalContext(config)
        self.text_to_voice = _CrossModalContext(config)
        self.fuse = nn.Linear(6 * width, width)
        self.lce = _LocalContextEnhancement(width)
        self.mf_gat = nn.ModuleList(_MfGatLayer(config) for _ in range(config.layers))
        size = 3 * (config.layers + 1) * width
        self.teacher = build_classifier(size, size, label_count, config.dropout)
        self.students = nn.ModuleList(
            build_classifier(width, width, label_count, config.dropout) for _ in range(3)
        )

    def forward(self, inputs: Mapping[str, ModalityInput], past: Tensor, edges: Edges) -> GraphOutput:
        u, _ = self.conv1d(inputs, edges.turn_count)
        speaker, slot = self.speaker_embedding(past[:, _SLOT], edges)
        x_t = u[:, 0] + speaker
        x_a = u[:, 1] + speaker if "voice" in self.modality_sizes else speaker
        text = self.voice_to_text(torch.cat([past[:, _X_A], x_a]), x_t, past[:, _F], edges)
        voice = self.text_to_voice(torch.cat([past[:, _X_T], x_t]), x_a, past[:, _F + 1], edges)
        fused = self.fuse(torch.cat([*text, *voice], dim=1))
        h_fuse = self.lce(torch.cat([past[:, _FUSED], fused]), fused, edges)

        f = [torch.stack([text[-1], voice[-1], h_fuse], dim=1)]  # each [turns, 3, width]
        directed = _select_edges_since_last_turn(edges)
        for depth, layer in enumerate(self.mf_gat):
            row = _F + 3 * depth
            f.append(layer(torch.cat([past[:, row : row + 3], f[-1]]), f[-1], directed))
        return GraphOutput(
            nodes=torch.cat([torch.stack([slot, x_t, x_a, fused], dim=1), *f[:-1]], dim=1),
            emotions=self.teacher(torch.cat(f, dim=1).flatten(1)),
            auxiliary_emotions=tuple(student(f[0][:, m]) for m, student in enumerate(self.students)),
        )


def _select_edges_since_last_turn(edges: Edges) -> Edges:
    """The directed graphs' edges: from the speaker's last turn (s = 1) and all that followed it."""
    earlier = edges.select_edges(edges.distance > 0)
    same_speaker = earlier.select_edges(earlier.same_speaker == 1)
    max_distance = (
        edges.distance.max()
        .repeat(edges.turn_count)
        .scatter_reduce(0, same_speaker.target, same_speaker.distance, "amin")
    )
    return earlier.select_edges(earlier.distance <= max_distance[earlier.target])


class _MciGru(nn.Module):
    """A GRU cell whose gates and candidate each read three views (11-14)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.views = nn.Linear(3 * width, 3 * width)
        self.gates = nn.Linear(width, 2 * width, bias=False)
        self.candidate = nn.Linear(width, width, bias=False)

    def forward(self, views: Tensor, h: Tensor) -> Tensor:
        """`views` is the output of `self.views`, which is computed for all turns in parallel."""
        for_gates, for_candidate = views.tensor_split([2 * h.shape[1]], dim=1)
        r, z = torch.sigmoid(for_gates + self.gates(h)).chunk(2, dim=1)
        return torch.lerp(h, torch.tanh(for_candidate + self.candidate(r * h)), z)


class _CrossModalContext(nn.Module):
    """Speaker-dependent cross-modal interactions (SCI) in one direction, and the MCI-GRU over them."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TransformerLayer(config) for _ in range(3 * _TRANSFORMER_LAYERS))
        self.mci_gru = _MciGru(config.width)

    def forward(self, sources: Tensor, x: Tensor, past: Tensor, edges: Edges) -> tuple[Tensor, ...]:
        """Return CT_intra, CT_inter and H."""
        masks = (edges.distance < _LOCAL_WINDOW, edges.same_speaker == 1, edges.same_speaker == 0)
        views = []
        for index, mask in enumerate(masks):
            ct, view_edges = x, edges.select_edges(mask)
            for depth in range(_TRANSFORMER_LAYERS):
                ct = self.layers[index * _TRANSFORMER_LAYERS + depth](sources, ct, view_edges)
            views.append(ct)
        return *views[1:], scan_turns(self.mci_gru, self.mci_gru.views(torch.cat(views, dim=1)), past, edges)


class _LocalContextEnhancement(nn.Module):
    """Gates the fused vector by its recent neighbours (16-19)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.score = nn.Linear(width, 1)
        self.norm = nn.LayerNorm(width)

    def forward(self, sources: Tensor, h: Tensor, edges: Edges) -> Tensor:
        local_edges = edges.select_edges(edges.distance < _LCE_WINDOW)
        k = sources[local_edges.source]
        alpha = softmax(
            self.score(self.query(h)[local_edges.target] * k), local_edges.target, num_nodes=len(h)
        )
        v = scatter(alpha * k, local_edges.target, dim_size=len(h))
        enhanced: Tensor = self.norm(torch.tanh(v) * h + h)
        return enhanced


class _RelationalAttention(nn.Module):
    """GAT weights (20), over messages with one matrix for intra- and one for inter-speaker edges (21)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, width, bias=False)
        self.a = nn.Linear(2 * width, 1, bias=False)
        self.relations = nn.Linear(width, 2 * width, bias=False)

    def forward(self, sources: Tensor, h: Tensor, edges: Edges) -> Tensor:
        endpoints = torch.cat(
            [self.projection(sources)[edges.source], self.projection(h)[edges.target]], dim=1
        )
        alpha = softmax(functional.leaky_relu(self.a(endpoints), 0.2), edges.target, num_nodes=len(h))
        messages = self.relations(sources).view(len(sources), 2, -1)[edges.source, edges.same_speaker]
        g: Tensor = scatter(alpha * messages, edges.target, dim_size=len(h))
        return g


class _MfGatLayer(nn.Module):
    """The A -> T, T -> A and fusion graphs, joined by MCI-GRU cells (22) and a residual block (23-25)."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        width = config.width
        self.graphs = nn.ModuleList(_RelationalAttention(width) for _ in range(3))
        self.cells = [_MciGru(width) for _ in range(3)]
        self.mci_grus = nn.ModuleList(self.cells)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.feed_forwards = nn.ModuleList(FeedForward(width, config.dropout) for _ in range(3))

    def forward(self, sources: Tensor, f: Tensor, edges: Edges) -> Tensor:
        # Text attends to the voice's nodes, the voice to the text's, and the fusion graph to its own.
        g = [
            self.graphs[m](sources[:, source_index], f[:, m], edges)
            for m, source_index in enumerate((1, 0, 2))
        ]
        views = torch.cat(g, dim=1)
        updated = [
            self.feed_forwards[m](self.norms[m](f[:, m] + cell(cell.views(views), f[:, m])))
            for m, cell in enumerate(self.cells)
        ]
        return torch.stack(updated, dim=1)
