"""Standard layers: transformers whose mask is a list of edges, and a classifier."""

from torch import Tensor, nn

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.geometric import TransformerConv


class MaskedAttention(nn.Module):
    """Multi-head attention over the given edges. A turn without edges gets zeros."""

    def __init__(self, config: GraphConfig, relation_size: int | None = None) -> None:
        super().__init__()
        width, heads = config.width, config.heads
        self.heads = TransformerConv(width, width // heads, heads, edge_dim=relation_size, root_weight=False)
        del self.heads.lin_skip  # allocated even with root_weight=False
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, sources: Tensor, queries: Tensor, edges: Edges, r: Tensor | None = None) -> Tensor:
        output: Tensor = self.out(self.heads((sources, queries), edges.edge_index, r))
        return output


class FeedForward(nn.Module):
    """Norm(x + FFN(x))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.ffn = nn.Sequential(
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.Dropout(dropout),
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.norm(x + self.ffn(x))
        return output


class TransformerLayer(nn.Module):
    """Masked attention and then a feed-forward block, each with a residual and a norm."""

    def __init__(self, config: GraphConfig, relation_size: int | None = None) -> None:
        super().__init__()
        self.attention = MaskedAttention(config, relation_size)
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.width)
        self.feed_forward = FeedForward(config.width, config.dropout)

    def forward(self, sources: Tensor, queries: Tensor, edges: Edges, r: Tensor | None = None) -> Tensor:
        output: Tensor = self.feed_forward(
            self.norm(queries + self.dropout(self.attention(sources, queries, edges, r)))
        )
        return output


def build_classifier(input_size: int, hidden_size: int, label_count: int, dropout: float) -> nn.Module:
    """Build the two-layer perceptron W' ReLU(W x + b) + b'."""
    return nn.Sequential(
        nn.Linear(input_size, hidden_size),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden_size, label_count),
    )
