"""The registry of graph architectures that a bundle can name."""

from collections.abc import Callable

from erc_stream.models.bundle import TEXT_BUNDLE, Bundle
from erc_stream.models.config import Architecture, GraphConfig
from erc_stream.models.graph.base import ConversationGnn
from erc_stream.models.graph.causal_transformer import CausalGraphTransformer
from erc_stream.models.graph.papers.hcifn_sd import HcifnSd
from erc_stream.models.graph.papers.mer_hgraph import MerHGraph
from erc_stream.models.graph.papers.multicausenet import MultiCauseNet
from erc_stream.models.graph.papers.ter_ca_wgnn import TerCaWgnn

ARCHITECTURES: dict[Architecture, Callable[[GraphConfig, int], ConversationGnn]] = {
    "live": CausalGraphTransformer,
    "hcifn-sd": HcifnSd,
    "mer-hgraph": MerHGraph,
    "ter-ca-wgnn": TerCaWgnn,
    "multicausenet": MultiCauseNet,
}


def build_graph(config: GraphConfig, label_count: int) -> ConversationGnn:
    """Build an untrained graph of `config.architecture`, with `label_count` emotion logits."""
    return ARCHITECTURES[config.architecture](config, label_count)


def load_graph(bundle: Bundle) -> ConversationGnn:
    """Build the graph of `bundle`, and load its weights."""
    graph = build_graph(bundle.config.graph, len(bundle.labels))
    TEXT_BUNDLE.load_weights(bundle, graph)
    return graph
