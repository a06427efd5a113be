"""Export Whisper as int8 ONNX graphs.

- `encoder_0.onnx` is the convolutions, from [2 x positions, bands], and `encoder_N.onnx` is encoder layer N.
  Each maps `x` to `y`, [positions, width], so that every layer's states can be read.
- `cross_kv.onnx` projects an utterance's encoder states to the cross-attention keys and values.
- `decoder_step.onnx` runs the decoder on one token per sequence.
- `logits.onnx` maps the decoder's states, `x`, to [batch, vocabulary].
"""

from pathlib import Path

import numpy as np

from erc_stream.inference.onnx.graph_builder import QuantizedGraphBuilder
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint

_SELF_ATTENTION_PROJECTIONS = tuple(f"self_attn.{name}_proj" for name in "qkv")


class _WhisperGraphBuilder(QuantizedGraphBuilder):
    """Reads weights from `checkpoint`, by names that are relative to `prefix`."""

    def __init__(self, checkpoint: WhisperCheckpoint, prefix: str) -> None:
        super().__init__()
        self.checkpoint, self.prefix = checkpoint, prefix

    def add_layer_norm(self, x: str, name: str) -> str:
        weights = (self.checkpoint[f"{self.prefix}{name}.{parameter}"] for parameter in ("weight", "bias"))
        return self.add_node("LayerNormalization", x, *weights)

    def add_projection(self, x: str, *names: str) -> str:
        """Apply the linear layers `names` as one, with concatenated outputs. Keys have no bias."""
        weights = [self.checkpoint[f"{self.prefix}{name}.weight"] for name in names]
        biases = [
            0 * weight[:, 0] if name.endswith("k_proj") else self.checkpoint[f"{self.prefix}{name}.bias"]
            for name, weight in zip(names, weights, strict=True)
        ]
        return self.add_linear(x, np.concatenate(weights), np.concatenate(biases))

    def add_attention_residual(self, x: str, attention_output: str, name: str) -> str:
        rows = self.add_node("Reshape", attention_output, [-1, self.checkpoint.dimensions.d_model])
        return self.add_node("Add", x, self.add_projection(rows, f"{name}.out_proj"))

    def add_feed_forward(self, x: str) -> str:
        hidden = self.add_node("Gelu", self.add_projection(self.add_layer_norm(x, "final_layer_norm"), "fc1"))
        return self.add_node("Add", x, self.add_projection(hidden, "fc2"))


def write_graphs(checkpoint: WhisperCheckpoint, output_directory: Path) -> None:
    """Write all graphs of `checkpoint` into `output_directory`."""
    _write_convolutions(checkpoint, output_directory / "encoder_0.onnx")
    for layer in range(1, checkpoint.dimensions.encoder_layers + 1):
        _write_encoder_layer(checkpoint, layer, output_directory / f"encoder_{layer}.onnx")
    _write_cross_kv(checkpoint, output_directory / "cross_kv.onnx")
    _write_decoder_step(checkpoint, output_directory / "decoder_step.onnx")
    _write_logits(checkpoint, output_directory / "logits.onnx")


def _write_convolutions(checkpoint: WhisperCheckpoint, path: Path) -> None:
    """Each is a matrix product over three concatenated rows. The first loses too much accuracy in int8."""
    graph = _WhisperGraphBuilder(checkpoint, "encoder.")
    x = graph.add_input("x", np.float32, 2)
    for name, stride in (("conv1", 1), ("conv2", 2)):
        padded = graph.add_node("Pad", x, [1, 0, 1, 0])
        shifted = [graph.add_node("Slice", padded, [n], [n - 2 or 2**31], [0], [stride]) for n in range(3)]
        x, bias = graph.add_node("Concat", *shifted, axis=1), checkpoint[f"encoder.{name}.bias"]
        kernel = checkpoint[f"encoder.{name}.weight"].transpose(0, 2, 1).reshape(len(bias), -1)
        if name == "conv1":
            x = graph.add_node("Gemm", x, kernel, bias, transB=1)
        else:
            x = graph.add_linear(graph.mark_gelu_output(x), kernel, bias)
        x = graph.add_node("Gelu", x)
    position_embeddings = graph.add_node(
        "Slice", checkpoint["encoder.embed_positions.weight"], [0], graph.add_node("Shape", x, end=1)
    )
    graph.save(path, y=graph.add_node("Add", x, position_embeddings))


def _write_encoder_layer(checkpoint: WhisperCheckpoint, layer: int, path: Path) -> None:
    dimensions = checkpoint.dimensions
    graph = _WhisperGraphBuilder(checkpoint, f"encoder.layers.{layer - 1}.")
    x = graph.add_input("x", np.float32, 2)
    qkv = graph.add_projection(graph.add_layer_norm(x, "self_attn_layer_norm"), *_SELF_ATTENTION_PROJECTIONS)
    qkv = graph.add_node("Unsqueeze", qkv, [0])
    query = graph.add_node("Split", qkv, extra_outputs=("key", "value"), axis=2, num_outputs=3)
    attention_output = graph.add_node(
        "MultiHeadAttention", query, "key", "value", num_heads=dimensions.encoder_attention_heads
    )
    x = graph.add_feed_forward(graph.add_attention_residual(x, attention_output, "self_attn"))
    graph.prefix = "encoder."
    graph.save(path, y=graph.add_layer_norm(x, "layer_norm") if layer == dimensions.encoder_layers else x)


def _write_cross_kv(checkpoint: WhisperCheckpoint, path: Path) -> None:
    """`cross_kv.N` is a layer's keys (even N) or values (odd N): [positions, width], in units of `scales[N]`.

    It is int8 because every step reads all of it. In float32, those reads dominate a batch's decoding time.
    """
    graph = _WhisperGraphBuilder(checkpoint, "decoder.layers.")
    x, cross_kv, scales = graph.add_input("x", np.float32, 2), {}, []
    for index in range(2 * checkpoint.dimensions.decoder_layers):
        y = graph.add_projection(x, f"{index // 2}.encoder_attn.{'kv'[index % 2]}_proj")
        scales.append(graph.add_quantization_scale(y, axes=[0, 1]))
        cross_kv[f"cross_kv.{index}"] = graph.add_node("QuantizeLinear", y, scales[-1], np.int8(0))
    graph.save(path, scales=graph.add_node("Concat", *scales, axis=0), **cross_kv)


def _write_decoder_step(checkpoint: WhisperCheckpoint, path: Path) -> None:
    """`input_ids` is [batch], all at `position`, and the output `states` is [batch, width].

    `self_kv.N` and `cross_kv.N` are [batch, heads, length, width / heads]. Each has an output with the suffix
    `.present`, to be bound to the same array. `scales` is [batch, 2 x layers, 1], and `last_positions` is the
    last valid position of each row of `cross_kv.N`.
    """
    dimensions, graph = checkpoint.dimensions, _WhisperGraphBuilder(checkpoint, "")
    head_count, unit_scale = dimensions.decoder_attention_heads, np.ones(1, np.float32)
    input_ids, position = graph.add_input("input_ids", np.int64, 1), graph.add_input("position", np.int32, 1)
    scales = graph.add_input("scales", np.float32, 3)
    last_positions = graph.add_input("last_positions", np.int32, 1)
    batch_size = graph.add_node("Shape", input_ids)
    # GroupQueryAttention takes each row's last position, and then the maximum length.
    self_lengths = (
        graph.add_node("Expand", position, batch_size),
        graph.add_node("Add", position, np.int32(1)),
    )
    cross_lengths = last_positions, graph.add_max_length(last_positions)
    empty_shape = graph.add_node("Concat", batch_size, [0, dimensions.d_model], axis=0)
    empty_kv = graph.add_node("ConstantOfShape", empty_shape)
    cache_outputs: list[str] = []

    def add_kv_cache(name: str, layer: int, dtype: type) -> tuple[list[str], tuple[str, ...]]:
        inputs = [graph.add_input(f"{name}.{2 * layer + offset}", dtype, 4) for offset in (0, 1)]
        cache_outputs.extend(f"{input_name}.present" for input_name in inputs)
        return inputs, tuple(cache_outputs[-2:])

    x = graph.add_float16_embedding(checkpoint["decoder.embed_tokens.weight"], input_ids)
    position_embedding = graph.add_node("Gather", checkpoint["decoder.embed_positions.weight"], position)
    x = graph.add_node("Add", x, position_embedding)
    for layer in range(dimensions.decoder_layers):
        graph.prefix = f"decoder.layers.{layer}."
        self_kv, present = add_kv_cache("self_kv", layer, np.float32)
        normalized = graph.add_layer_norm(x, "self_attn_layer_norm")
        qkv = graph.add_node("Unsqueeze", graph.add_projection(normalized, *_SELF_ATTENTION_PROJECTIONS), [1])
        y = graph.add_attention(head_count, qkv, "", "", *self_kv, *self_lengths, extra_outputs=present)
        x = graph.add_attention_residual(x, y, "self_attn")

        # The operator takes one scale per batch, so each row's scales are applied before and after it.
        cross_kv, present = add_kv_cache("cross_kv", layer, np.int8)
        key_scales, value_scales = (
            graph.add_node("Gather", scales, [2 * layer + offset], axis=1) for offset in (0, 1)
        )
        query = graph.add_projection(
            graph.add_layer_norm(x, "encoder_attn_layer_norm"), "encoder_attn.q_proj"
        )
        query = graph.add_node("Mul", graph.add_node("Unsqueeze", query, [1]), key_scales)
        y = graph.add_attention(
            head_count,
            *(query, empty_kv, empty_kv, *cross_kv, *cross_lengths),
            *("", "", "", "", "", unit_scale, unit_scale),
            extra_outputs=present,
            causal=0,
            k_quant_type="PER_TENSOR",
            v_quant_type="PER_TENSOR",
            kv_cache_bit_width=8,
        )
        x = graph.add_attention_residual(x, graph.add_node("Mul", y, value_scales), "encoder_attn")
        x = graph.add_feed_forward(x)
    graph.prefix = "decoder."
    graph.save(path, *cache_outputs, states=graph.add_layer_norm(x, "layer_norm"))


def _write_logits(checkpoint: WhisperCheckpoint, path: Path) -> None:
    graph = QuantizedGraphBuilder()
    x = graph.add_input("x", np.float32, 2)
    graph.save(path, logits=graph.add_linear(x, checkpoint["decoder.embed_tokens.weight"]))
