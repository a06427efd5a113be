"""The convolutional network for facial expressions, and its export to ONNX."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from erc_stream.inference.onnx.traced_network import NETWORK_FILE
from erc_stream.inference.onnx.tracing import create_example_tensor, trace_network
from erc_stream.models.bundle import Bundle
from erc_stream.models.face.config import FACE_BUNDLE, FACE_SIZE_PIXELS, FaceConfig


class FaceNetwork(nn.Module):
    """The trained network of `bundle`. Logits are averaged with those of a horizontal flip."""

    def __init__(self, bundle: Bundle[FaceConfig]) -> None:
        super().__init__()
        self.layers = build_face_network(bundle.config, len(bundle.labels))
        FACE_BUNDLE.load_weights(bundle, self.layers)

    def forward(self, faces: Tensor) -> Tensor:
        """Map uint8 `faces`, [faces, size, size], to log-probabilities, [faces, labels]."""
        pixels = faces[:, None].float() / 255
        logits: Tensor = self.layers(pixels) + self.layers(pixels.flip(-1))
        return (logits / 2).log_softmax(dim=1)

    @torch.inference_mode()
    def classify_faces(self, faces: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Run `forward` on an array."""
        return self.forward(torch.from_numpy(faces).to(next(self.parameters()).device)).cpu().numpy()


def export_network(bundle: Bundle[FaceConfig], output_directory: Path) -> None:
    """Write the `FaceNetwork` of `bundle` into `output_directory`."""
    network = FaceNetwork(bundle)
    examples = [
        {"faces": (255 * create_example_tensor(count, FACE_SIZE_PIXELS, FACE_SIZE_PIXELS).sigmoid()).byte()}
        for count in (2, 1)
    ]
    trace_network(
        network,
        lambda inputs: {"log_probabilities": network(**inputs)},
        examples,
        output_directory / NETWORK_FILE,
    )


def build_face_network(config: FaceConfig, label_count: int) -> nn.Sequential:
    """Build an untrained network from pixels in [0, 1], [faces, 1, size, size], to [faces, `label_count`].

    Instance normalization first removes brightness and contrast. Each pair of layers in `config` has half
    the resolution of the one before.
    """
    layers = [
        nn.InstanceNorm2d(1, eps=1e-4),
        *_build_conv_block(1, config.widths[0], 5, stride=2),
        nn.MaxPool2d(2),
    ]
    for block_index, (input_channels, output_channels) in enumerate(pairwise(config.widths)):
        layers += [
            *_build_conv_block(input_channels, output_channels, 3, stride=2 if block_index else 1),
            *_build_conv_block(output_channels, output_channels, 3, stride=1),
        ]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(config.widths[-1], label_count)
    )


def _build_conv_block(input_channels: int, output_channels: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(input_channels, output_channels, kernel, stride, padding=kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True)]
