"""The Whisper backend for a CPU: int8 graphs on ONNX Runtime."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession, OrtValue

from erc_stream.inference.build_process import run_in_subprocess
from erc_stream.inference.model_cache import get_or_build_artifact
from erc_stream.inference.onnx import EXPORTER_VERSION
from erc_stream.inference.onnx.session import open_session
from erc_stream.media.audio import Waveform
from erc_stream.models.asr.arrays import Array
from erc_stream.models.asr.whisper.backend import DecoderSession
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint, WhisperDimensions
from erc_stream.models.asr.whisper.mel import LogMelSpectrogram
from erc_stream.models.asr.whisper.onnx_output_layer import OnnxOutputLayer
from erc_stream.models.asr.whisper.pooling import pool_positions


def export_checkpoint(checkpoint: WhisperCheckpoint) -> Path:
    """Return the directory of the graphs of `checkpoint` in the model cache. A miss exports them."""
    write_artifact = partial(run_in_subprocess, f"{__package__}.onnx_export:write_graphs", checkpoint)
    return get_or_build_artifact(
        f"whisper-int8-v{EXPORTER_VERSION}-{checkpoint.compute_cache_key()}", write_artifact
    )


class OnnxWhisperBackend:
    """A thread-safe `WhisperBackend`, exported on first use. Each call runs on `thread_count` threads.

    With `encoder_only`, the decoder's graphs take no memory unless they are used.
    """

    def __init__(
        self, checkpoint: WhisperCheckpoint, thread_count: int = 1, encoder_only: bool = False
    ) -> None:
        directory = export_checkpoint(checkpoint)
        self.cache_key = directory.name
        self._dimensions, self._pooling_layer = checkpoint.dimensions, checkpoint.pooling_layer
        self._spectrogram = LogMelSpectrogram(self._dimensions.num_mel_bins)

        def open_graphs(*names: str) -> list[InferenceSession]:
            return [open_session(directory / f"{name}.onnx", thread_count) for name in names]

        layers = range(self._dimensions.encoder_layers + 1)
        self._encoder_graphs = open_graphs(*(f"encoder_{layer}" for layer in layers))
        self._open_decoder_graphs = lru_cache(
            lambda: (
                open_graphs("cross_kv", "decoder_step"),
                OnnxOutputLayer(checkpoint, directory, thread_count),
            )
        )
        if not encoder_only:
            self._open_decoder_graphs()

    def encode(self, waveforms: Sequence[Waveform], layers: Sequence[Sequence[int]]) -> list[list[Array]]:
        # One utterance has enough rows to saturate a core, and needs no padding.
        return [self._encode_waveform(*pair) for pair in zip(waveforms, layers, strict=True)]

    def _encode_waveform(self, waveform: Waveform, layers: Sequence[int]) -> list[Array]:
        x, outputs = self._spectrogram(waveform[None])[0], {}
        for layer, graph in enumerate(self._encoder_graphs[: max(layers) + 1]):
            [x] = graph.run(None, {"x": x})
            if layer in layers:
                outputs[layer] = x
            if layer == self._pooling_layer:
                x = pool_positions(x)
        return [outputs[layer] for layer in layers]

    def start_decoding(
        self, encoder_states: Sequence[Array], max_length: int
    ) -> AbstractContextManager[DecoderSession]:
        (cross_kv_graph, step_graph), output_layer = self._open_decoder_graphs()
        lengths = [len(states) for states in encoder_states]
        session = _OnnxDecoderSession(self._dimensions, step_graph, output_layer, lengths, max_length)
        for row, states in enumerate(encoder_states):
            session.set_cross_attention(row, *cross_kv_graph.run(None, {"x": states}))
        return nullcontext(session)


class _OnnxDecoderSession:
    """Preallocated key-value caches, which `step_graph` updates in place."""

    def __init__(
        self,
        dimensions: WhisperDimensions,
        step_graph: InferenceSession,
        output_layer: OnnxOutputLayer,
        encoder_lengths: list[int],
        max_length: int,
    ) -> None:
        row_count, head_count = len(encoder_lengths), dimensions.decoder_attention_heads
        kv_count, head_size = 2 * dimensions.decoder_layers, dimensions.d_model // head_count
        self.active_indices = list(range(row_count))
        self._self_kv = np.empty((kv_count, row_count, head_count, max_length, head_size), np.float32)
        self._cross_kv = np.empty((kv_count, row_count, head_count, max(encoder_lengths), head_size), np.int8)
        self._scales = np.empty((row_count, kv_count, 1), np.float32)
        self._last_positions = np.array(encoder_lengths, np.int32) - 1
        self._step_graph, self._binding = step_graph, step_graph.io_binding()
        self._output_layer = output_layer
        self._position = self._bound_row_count = 0

    def set_cross_attention(self, row: int, scales: NDArray[np.float32], *cross_kv: NDArray[np.int8]) -> None:
        """Store the outputs of `cross_kv.onnx` in `row`."""
        self._scales[row, :, 0] = scales
        for heads, values in zip(self._cross_kv[:, row], cross_kv, strict=True):
            heads[:, : len(values)] = values.reshape(len(values), len(heads), -1).swapaxes(0, 1)

    def drop_sequence(self, sequence_index: int) -> None:
        """Move the last row into this sequence's row, so that later steps compute active rows only."""
        row, last_row = self.active_indices.index(sequence_index), len(self.active_indices) - 1
        if row != last_row:
            self.active_indices[row] = self.active_indices[last_row]
            self._scales[row] = self._scales[last_row]
            self._last_positions[row] = self._last_positions[last_row]
            encoder_length = self._last_positions[row] + 1
            for cache, length in (self._self_kv, self._position), (self._cross_kv, encoder_length):
                for values in cache:
                    values[row, :, :length] = values[last_row, :, :length]
        self.active_indices.pop()

    def step(self, tokens: Sequence[int]) -> None:
        binding = self._binding
        if len(tokens) != self._bound_row_count:
            self._bind_caches(len(tokens))
        binding.bind_cpu_input("input_ids", np.array(tokens, np.int64))
        binding.bind_cpu_input("position", np.array([self._position], np.int32))
        binding.bind_output("states")
        self._step_graph.run_with_iobinding(binding)
        self._states = binding.get_outputs()[0].numpy()
        self._position += 1

    def compute_logits(self) -> Array:
        return self._output_layer.compute_logits(self._states)

    def select_tokens(self) -> list[tuple[int, float]]:
        return self._output_layer.select_tokens(self._states)

    def _bind_caches(self, row_count: int) -> None:
        binding, self._bound_row_count = self._binding, row_count
        binding.bind_output("states")
        binding.bind_cpu_input("scales", self._scales[:row_count])
        binding.bind_cpu_input("last_positions", self._last_positions[:row_count])
        caches: dict[str, NDArray[np.generic]] = {"self_kv": self._self_kv, "cross_kv": self._cross_kv}
        for name, cache in caches.items():
            for index, values in enumerate(cache):
                ort_value = OrtValue.ortvalue_from_numpy(values[:row_count])
                binding.bind_ortvalue_input(f"{name}.{index}", ort_value)
                binding.bind_ortvalue_output(f"{name}.{index}.present", ort_value)
