"""Whisper's weights in torch, and its encoder for a batch of windows of any length."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, pad
from transformers import WhisperForConditionalGeneration

from erc_stream.inference.transformers_logging import silence_transformers
from erc_stream.media.audio import Waveform
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint
from erc_stream.models.asr.whisper.mel import SAMPLES_PER_POSITION, LogMelSpectrogram
from erc_stream.models.asr.whisper.pooling import POOLING_STRIDE, pool_positions
from erc_stream.models.asr.whisper.torch_padding import build_length_mask, pad_concatenated, upload_array


class TorchWhisperModel:
    """The transformers model of `checkpoint`, frozen and with its adapter merged, on `device` in `dtype`.

    Its layers are called directly: the model's `forward` takes only 30 s, unmasked.
    """

    def __init__(self, checkpoint: WhisperCheckpoint, device: str, dtype: torch.dtype) -> None:
        self._device, self._dtype = torch.device(device), dtype
        # cuDNN builds an attention plan for each shape in each thread, which takes longer than it saves.
        torch.backends.cuda.enable_cudnn_sdp(False)
        with silence_transformers():
            self._model = WhisperForConditionalGeneration.from_pretrained(
                checkpoint.directory, dtype=dtype, attn_implementation="sdpa", use_safetensors=True
            )
        self._model.requires_grad_(False)
        if checkpoint.adapter:
            for name, weight in self._model.model.named_parameters():
                if checkpoint.adapter.has_update(name):
                    weight.copy_(torch.from_numpy(checkpoint[name]))
        nn.Module.to(self._model, device)
        self._spectrogram = LogMelSpectrogram(
            checkpoint.dimensions.num_mel_bins, partial(torch.tensor, device=device)
        )
        self.decoder, self.pooling_layer = self._model.model.decoder, checkpoint.pooling_layer

    def encode(
        self,
        waveforms: Sequence[Waveform],
        layers: Sequence[Sequence[int]],
        padded_shape: tuple[int, int] | None = None,
    ) -> list[list[Tensor]]:
        """Return the states that `WhisperBackend.encode` defines for `waveforms` and `layers`.

        `padded_shape` is the batch's rows and positions, by default the fewest. Padding changes no state.
        """
        encoder = self._model.model.encoder
        lengths = [len(waveform) // SAMPLES_PER_POSITION for waveform in waveforms]
        row_count, position_count = padded_shape or (len(lengths), max(lengths))
        samples = upload_array(np.concatenate(waveforms).reshape(-1, SAMPLES_PER_POSITION), self._device)
        features = self._spectrogram(pad_concatenated(samples, lengths, row_count, position_count).flatten(1))
        # A padding row is unmasked silence, since attention to no position is undefined.
        lengths += [position_count] * (row_count - len(lengths))
        frame_mask = build_length_mask([2 * length for length in lengths], self._device, 2 * position_count)
        features = (features * frame_mask[..., None]).to(self._dtype)
        # A stride of 2 over an even length never reads past the end, so padding reaches no valid position.
        states = gelu(_apply_convolution(encoder.conv2, gelu(_apply_convolution(encoder.conv1, features))))
        states = states + encoder.embed_positions.weight[:position_count]
        attention_mask = self._build_attention_mask(lengths, position_count)
        requested_layers, outputs = set[int]().union(*layers), {}
        for layer in range(1, max(requested_layers) + 1):
            states = encoder.layers[layer - 1](states, attention_mask)  # [rows, positions, width]
            if layer in requested_layers:
                output = encoder.layer_norm(states) if layer == len(encoder.layers) else states
                outputs[layer] = [output[row, : lengths[row]] for row in range(len(waveforms))]
            if layer == self.pooling_layer:
                states, lengths = pool_positions(states), [length // POOLING_STRIDE for length in lengths]
                attention_mask = self._build_attention_mask(lengths, states.shape[1])
        return [[outputs[layer][row] for layer in row_layers] for row, row_layers in enumerate(layers)]

    def _build_attention_mask(self, lengths: Sequence[int], position_count: int) -> Tensor:
        return build_length_mask(lengths, self._device, position_count)[:, None, None, :]


def _apply_convolution(layer: nn.Conv1d, x: Tensor) -> Tensor:
    """Apply `layer`, of 3 frames and a padding of 1, to `x`, [rows, frames, channels], as a matrix product.

    cuDNN caches its plans per thread, so a warm-up in the loading thread would not cover its convolutions.
    """
    windows = pad(x, (0, 0, 1, 1)).unfold(1, layer.kernel_size[0], layer.stride[0])
    return linear(windows.flatten(2), layer.weight.flatten(1), layer.bias)
