"""Whisper for training: teacher forcing, and LoRA."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint
from erc_stream.models.asr.whisper.torch_model import TorchWhisperModel
from erc_stream.models.asr.whisper.torch_padding import build_length_mask

_MAX_ADAPTED_ENCODER_LAYERS = 6  # the layers below them need no backward pass


class _LowRankUpdate(nn.Module):
    """Adds x @ (up @ down).T to the output of `layer`. It is zero at initialization."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        down = torch.randn(rank, layer.in_features, device=layer.weight.device) * layer.in_features**-0.5
        self.down, self.up = nn.Parameter(down), nn.Parameter(down.new_zeros(layer.out_features, rank))
        layer.register_forward_hook(lambda _, inputs, output: output + inputs[0] @ self.down.T @ self.up.T)


class TrainableWhisper(TorchWhisperModel):
    """The served model in float32, with its own weights frozen."""

    cache_key = None

    def __init__(self, checkpoint: WhisperCheckpoint, device: str) -> None:
        super().__init__(checkpoint, device, torch.float32)
        self.device, self.last_layer = device, checkpoint.dimensions.encoder_layers

    def add_adapter(self, rank: int) -> dict[str, nn.Parameter]:
        """Add LoRA to the upper encoder and the cross-attention. Return it under `SpeechAdapter`'s names."""
        layers = range(self.last_layer)[-_MAX_ADAPTED_ENCODER_LAYERS:]
        prefixes = tuple(f"encoder.layers.{layer}." for layer in layers)
        parameters: dict[str, nn.Parameter] = {}
        for name, module in self._model.model.named_modules():
            if isinstance(module, nn.Linear) and (name.startswith(prefixes) or ".encoder_attn." in name):
                update = _LowRankUpdate(module, rank)
                parameters |= {f"{name}.weight.{key}": value for key, value in update.named_parameters()}
        return parameters

    def decode_forced(self, encoder_states: Sequence[Tensor], tokens: Sequence[Tensor]) -> Tensor:
        """Return the decoder's last states after each of `tokens`, concatenated: [all tokens, width]."""
        decoder, device = self._model.model.decoder, torch.device(self.device)
        states = pad_sequence(list(encoder_states), batch_first=True)
        encoder_mask = build_length_mask([len(one) for one in encoder_states], device)[:, None, None, :]
        input_ids = pad_sequence(list(tokens), batch_first=True).to(device)
        length = input_ids.shape[1]
        causal_mask = torch.ones(1, 1, length, length, dtype=torch.bool, device=device).tril()
        x = decoder.embed_tokens(input_ids) + decoder.embed_positions.weight[:length]
        for layer in decoder.layers:
            x = layer(x, causal_mask, states, encoder_mask)
        result: Tensor = decoder.layer_norm(x)[build_length_mask([len(one) for one in tokens], device)]
        return result

    def compute_log_probabilities(self, decoder_states: Tensor) -> Tensor:
        """Map [tokens, width] to [tokens, vocabulary]."""
        logits: Tensor = self._model.proj_out(decoder_states)
        return logits.log_softmax(dim=1)
