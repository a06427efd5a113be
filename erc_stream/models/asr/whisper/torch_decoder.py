"""Whisper's decoder on preallocated tensors, so that one step can be replayed as a CUDA graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from erc_stream.inference.cuda_graphs import CaptureFunction
from erc_stream.models.asr.whisper.backend import DecoderSession, select_best_tokens
from erc_stream.models.asr.whisper.torch_padding import pad_concatenated, round_to_bucket, upload_array


class StepShape(NamedTuple):
    """The part of the caches that a step reads: its rows, encoder positions and token positions."""

    row_count: int
    position_count: int
    token_count: int


class DecoderBuckets(NamedTuple):
    """The ascending values of each field of `StepShape`. The last ones are the size of the caches."""

    row_counts: Sequence[int]
    position_counts: Sequence[int]
    token_counts: Sequence[int]


class StaticDecoder:
    """The transformers module `decoder`, with one key-value cache that sessions use in turn.

    Args:
        decoder: A `WhisperDecoder` on its device. The token embeddings are also its output projection.
        suppressed_tokens: The tokens that `select_tokens` excludes.
        buckets: The shapes that a step can have.
        capture: Called here once for each shape's step.
    """

    def __init__(
        self,
        decoder: Any,
        suppressed_tokens: Sequence[int],
        buckets: DecoderBuckets,
        capture: CaptureFunction,
    ) -> None:
        self.buckets, self._lock = buckets, Lock()
        self.max_shape = StepShape(*(sizes[-1] for sizes in buckets))
        self.network = _StepNetwork(decoder, suppressed_tokens, self.max_shape)
        # The largest shape is first, so that the others fit into the memory that its graph reserves.
        shapes = [StepShape(*sizes) for sizes in product(*map(reversed, buckets))]
        self.steps = {shape: capture(partial(self.network.run_step, shape)) for shape in shapes}

    @contextmanager
    def start_session(self, encoder_states: Sequence[Tensor], max_length: int) -> Iterator[DecoderSession]:
        """Wait for the cache, and hold it for one sequence of `max_length` tokens per `encoder_states`.

        Raises:
            ValueError: The batch exceeds `max_shape`.
        """
        sizes = StepShape(len(encoder_states), max(map(len, encoder_states)), max_length)
        shape = StepShape(*(round_to_bucket(*pair) for pair in zip(sizes, self.buckets, strict=True)))
        if shape not in self.steps:
            raise ValueError(f"the batch, {sizes}, exceeds the decoder's cache, {self.max_shape}")
        with self._lock:
            self.network.reset_caches(encoder_states, shape)
            yield _StaticDecoderSession(self, len(encoder_states), shape)


class _StaticDecoderSession:
    """A sequence keeps its row. When the last rows have finished, a step takes a smaller bucket of rows."""

    def __init__(self, decoder: StaticDecoder, sequence_count: int, shape: StepShape) -> None:
        self.active_indices = list(range(sequence_count))
        self._decoder, self._network, self._shape, self._position = decoder, decoder.network, shape, 0

    def step(self, tokens: Sequence[int]) -> None:
        if self._position == self._shape.token_count:  # on a GPU, a bad index is a fatal device assertion
            raise ValueError(f"a sequence exceeds the {self._position} tokens of its cache")
        inputs = np.zeros(len(self._network.inputs), np.int64)
        inputs[self.active_indices], inputs[-1] = tokens, self._position
        self._network.inputs.copy_(torch.from_numpy(inputs), non_blocking=True)
        row_count = round_to_bucket(self.active_indices[-1] + 1, self._decoder.buckets.row_counts)
        self._decoder.steps[self._shape._replace(row_count=row_count)]()
        self._position += 1

    def compute_logits(self) -> Tensor:
        logits = self._network.logits
        return logits.index_select(0, upload_array(np.array(self.active_indices), logits.device))

    def select_tokens(self) -> list[tuple[int, float]]:
        tokens, log_probabilities = self._network.selections.tolist()  # the step's only synchronization
        return [(int(tokens[index]), log_probabilities[index]) for index in self.active_indices]

    def drop_sequence(self, sequence_index: int) -> None:
        self.active_indices.remove(sequence_index)


class _StepNetwork:
    """Every tensor that a step reads or writes. None is ever replaced, since the graphs hold their addresses.

    Attributes:
        inputs: Each row's token, and then the position of all of them.
        logits: [rows, vocabulary].
        selections: Each row's best token, and its log-probability: [2, rows]. float32 holds any token id.
    """

    def __init__(self, decoder: Any, suppressed_tokens: Sequence[int], max_shape: StepShape) -> None:
        self._decoder, embeddings = decoder, decoder.embed_tokens.weight
        self._layers = [_StaticLayer(layer, max_shape) for layer in decoder.layers]
        create_zeros = partial(torch.zeros, device=embeddings.device)
        self.inputs = create_zeros(max_shape.row_count + 1, dtype=torch.int64)
        self.logits = create_zeros(max_shape.row_count, len(embeddings), dtype=torch.float32)
        self.selections = create_zeros(2, max_shape.row_count, dtype=torch.float32)
        self._last_encoder_positions = create_zeros(max_shape.row_count, dtype=torch.int64)
        self._suppression_bias = create_zeros(len(embeddings), dtype=torch.float32)
        self._suppression_bias[list(suppressed_tokens)] = -torch.inf

    def reset_caches(self, encoder_states: Sequence[Tensor], shape: StepShape) -> None:
        """Overwrite all that steps of `shape` read, with one row for each of `encoder_states`."""
        lengths = [len(states) for states in encoder_states]
        padded = pad_concatenated(torch.cat(list(encoder_states)), lengths, *shape[:2])
        last_positions = np.zeros(len(self._last_encoder_positions), np.int64)
        last_positions[: len(lengths)] = np.array(lengths) - 1
        self._last_encoder_positions.copy_(torch.from_numpy(last_positions), non_blocking=True)
        for layer in self._layers:
            layer.reset_caches(padded, shape)

    def run_step(self, shape: StepShape) -> None:
        """Append `inputs` to the caches, and write `logits` and `selections`, for the rows of `shape`."""
        decoder, rows, position = self._decoder, slice(shape.row_count), self.inputs[-1:]
        x = decoder.embed_tokens(self.inputs[rows]) + decoder.embed_positions.weight.index_select(0, position)
        self_bias = _build_attention_bias(position, shape.token_count, x.dtype)
        cross_bias = _build_attention_bias(self._last_encoder_positions[rows], shape.position_count, x.dtype)
        for layer in self._layers:
            x = layer.run_step(x, position, self_bias, cross_bias)  # [rows, width]
        logits = self.logits[rows].copy_(linear(decoder.layer_norm(x), decoder.embed_tokens.weight))
        tokens, log_probabilities = select_best_tokens(logits + self._suppression_bias)
        self.selections[0, rows].copy_(tokens)
        self.selections[1, rows].copy_(log_probabilities)


class _StaticLayer:
    """A `WhisperDecoderLayer` and its caches, each [keys and values, rows, heads, length, head size]."""

    def __init__(self, layer: Any, max_shape: StepShape) -> None:
        self._layer, attention = layer, layer.self_attn
        self._head_shape = attention.num_heads, attention.head_dim
        self._self_projection = _concatenate_linears(attention.q_proj, attention.k_proj, attention.v_proj)
        self._cross_projection = _concatenate_linears(layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        self._self_cache, self._cross_cache = (
            layer.fc1.weight.new_empty(
                2, max_shape.row_count, attention.num_heads, length, attention.head_dim
            )
            for length in (max_shape.token_count, max_shape.position_count)
        )

    def reset_caches(self, encoder_states: Tensor, shape: StepShape) -> None:
        # A mask does not hide NaN, which uninitialized memory or an earlier batch may hold.
        self._self_cache[:, : shape.row_count, :, : shape.token_count].zero_()
        keys_and_values = self._split_heads(linear(encoder_states, *self._cross_projection))
        self._cross_cache[:, : shape.row_count, :, : shape.position_count].copy_(keys_and_values)

    def run_step(self, x: Tensor, position: Tensor, self_bias: Tensor, cross_bias: Tensor) -> Tensor:
        layer = self._layer
        projections = self._split_heads(
            linear(layer.self_attn_layer_norm(x), *self._self_projection)[:, None]
        )
        self._self_cache[:, : len(x)].index_copy_(3, position, projections[1:])
        x = x + layer.self_attn.out_proj(_attend_to_cache(projections[0], self._self_cache, self_bias))
        queries = self._split_heads(layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(x))[:, None])[0]
        x = x + layer.encoder_attn.out_proj(_attend_to_cache(queries, self._cross_cache, cross_bias))
        output: Tensor = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return output

    def _split_heads(self, x: Tensor) -> Tensor:
        """Map [rows, length, projections x width] to [projections, rows, heads, length, head size]."""
        return x.view(*x.shape[:2], -1, *self._head_shape).permute(2, 0, 3, 1, 4)


def _attend_to_cache(queries: Tensor, cache: Tensor, bias: Tensor) -> Tensor:
    """Map `queries`, [rows, heads, 1, head size], to [rows, width], over as many positions as `bias` has."""
    keys, values = cache[:, : len(queries), :, : bias.shape[-1]]
    return scaled_dot_product_attention(queries, keys, values, bias).reshape(len(queries), -1)


def _build_attention_bias(last_positions: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    """Return [rows, 1, 1, length]: 0 up to each row's last position, and then negative infinity."""
    is_visible = torch.arange(length, device=last_positions.device) <= last_positions[:, None]
    return is_visible.to(dtype).log().view(-1, 1, 1, length)


def _concatenate_linears(*layers: nn.Linear) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one product that computes the outputs of all `layers`."""
    biases: list[Tensor] = [
        one.weight.new_zeros(one.out_features) if one.bias is None else one.bias for one in layers
    ]
    return torch.cat(tuple(one.weight for one in layers)), torch.cat(biases)
