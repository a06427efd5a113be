"""Export a merged text encoder as an int8 ONNX graph."""

from pathlib import Path
from typing import Any

import numpy as np

from erc_stream.inference.onnx.graph_builder import QuantizedGraphBuilder
from erc_stream.models.text_encoder.lora_encoder import LoraTextEncoder


def write_graph(encoder: LoraTextEncoder, path: Path) -> None:
    """Write `encoder`, whose adapters must be merged, to `path`.

    `word_embeddings` and `position_ids` are those of the concatenated tokens of all turns, and the output
    `states` is [tokens, hidden size]. Only attention is padded, so no linear layer computes padding:
    `padded_indices` gathers the tokens into [turns, max length], `token_indices` gathers them back, and
    `last_positions` is each turn's length minus one.
    """
    graph, embeddings = QuantizedGraphBuilder(), encoder.model.embeddings
    x = graph.add_input("word_embeddings", np.float32, 2)
    position_ids, token_indices = (
        graph.add_input(name, np.int64, 1) for name in ("position_ids", "token_indices")
    )
    padded_indices = graph.add_input("padded_indices", np.int64, 2)
    last_positions = graph.add_input("last_positions", np.int32, 1)
    lengths = last_positions, graph.add_max_length(last_positions)

    def add_linear(x: str, *layers: Any) -> str:
        weights = (
            [getattr(layer, name).numpy(force=True) for layer in layers] for name in ("weight", "bias")
        )
        return graph.add_linear(x, *map(np.concatenate, weights))

    def add_residual_norm(x: str, residual: str, norm: Any) -> str:
        weights = norm.weight.numpy(force=True), norm.bias.numpy(force=True)
        total = graph.add_node("Add", x, residual)
        return graph.add_node("LayerNormalization", total, *weights, epsilon=norm.eps)

    position_table = embeddings.position_embeddings.weight + embeddings.token_type_embeddings.weight[0]
    position_table = position_table[encoder.first_position :].numpy(force=True)
    x = add_residual_norm(x, graph.add_node("Gather", position_table, position_ids), embeddings.LayerNorm)
    for layer in encoder.model.encoder.layer:
        attention, attention_output = layer.attention.self, layer.attention.output
        qkv = add_linear(x, attention.query, attention.key, attention.value)
        y = graph.add_node("Gather", qkv, padded_indices)
        y = graph.add_attention(attention.num_attention_heads, y, "", "", "", "", *lengths, causal=0)
        y = graph.add_node("Gather", graph.add_node("Reshape", y, [-1, encoder.hidden_size]), token_indices)
        x = add_residual_norm(x, add_linear(y, attention_output.dense), attention_output.LayerNorm)
        hidden = graph.add_node("Gelu", add_linear(x, layer.intermediate.dense))
        x = add_residual_norm(x, add_linear(hidden, layer.output.dense), layer.output.LayerNorm)
    graph.save(path, states=x)
