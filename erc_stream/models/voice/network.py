"""A voice bundle's head in torch, from encoder states to log-probabilities, and its export to ONNX."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from erc_stream.inference.onnx.traced_network import NETWORK_FILE
from erc_stream.inference.onnx.tracing import create_example_tensor, trace_network
from erc_stream.models.bundle import Bundle
from erc_stream.models.voice.config import VOICE_BUNDLE, VoiceConfig
from erc_stream.models.voice.head import VoiceHead, pool_frames


class VoiceNetwork(nn.Module):
    """The head of `bundle`, for utterances of different lengths."""

    def __init__(self, bundle: Bundle[VoiceConfig]) -> None:
        super().__init__()
        self.head = VoiceHead(bundle.config.size, bundle.config.width, len(bundle.labels))
        VOICE_BUNDLE.load_weights(bundle, self.head)

    def forward(self, states: Tensor, position_counts: Tensor) -> Tensor:
        """Map `states`, [batch, positions, size], to [batch, labels]. From `position_counts` they are 0."""
        is_valid = torch.arange(states.shape[1], device=states.device) < position_counts[:, None]
        valid_fractions = pool_frames(is_valid[..., None])
        frames = pool_frames(states) / valid_fractions.clamp(min=1e-3)
        logits: Tensor = self.head(frames, (valid_fractions > 0).sum(dim=1)[:, 0])
        return logits.log_softmax(dim=1)

    @torch.inference_mode()
    def classify_utterances(self, states: Sequence[NDArray[np.float32] | Tensor]) -> NDArray[np.float32]:
        """Run the `states` of each utterance, [positions, size], as one padded batch."""
        device = self.head.mean.device
        padded = pad_sequence([torch.as_tensor(one, device=device) for one in states], batch_first=True)
        return self.forward(padded, torch.tensor(list(map(len, states)), device=device)).cpu().numpy()


def export_network(bundle: Bundle[VoiceConfig], output_directory: Path) -> None:
    """Write the `VoiceNetwork` of `bundle` into `output_directory`, for batches of one utterance."""
    network = VoiceNetwork(bundle)
    mean, std = network.head.mean, network.head.std
    examples = [
        {
            "states": mean + std * create_example_tensor(1, position_count, bundle.config.size),
            "position_counts": torch.tensor([position_count]),
        }
        for position_count in (42, 35, 100)
    ]
    trace_network(
        network,
        lambda inputs: {"log_probabilities": network(**inputs)},
        examples,
        output_directory / NETWORK_FILE,
    )
