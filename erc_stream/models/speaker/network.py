"""The speaker network in torch, as a bundle stores it, and its export to ONNX."""

from collections.abc import Callable, Iterable
from pathlib import Path

from torch import Tensor, nn

from erc_stream.inference.onnx.traced_network import NETWORK_FILE
from erc_stream.inference.onnx.tracing import create_example_tensor, trace_network
from erc_stream.models.bundle import Bundle
from erc_stream.models.speaker.architecture import EMBEDDING_SIZE, LAYERS, ConvolutionLayer
from erc_stream.models.speaker.config import SPEAKER_BUNDLE, SpeakerConfig
from erc_stream.models.speaker.features import BAND_COUNT


def build_convolution(layer: ConvolutionLayer, *, bias: bool) -> nn.Conv1d:
    """Build the untrained convolution of `layer`, with or without a `bias`."""
    return nn.Conv1d(
        layer.input_size,
        layer.output_size,
        layer.kernel_size,
        layer.stride,
        layer.padding,
        layer.dilation,
        bias=bias,
    )


def apply_layers(features: Tensor, convolutions: Iterable[Callable[[Tensor], Tensor]]) -> Tensor:
    """Map `features`, [batch, frames, bands], to [batch, channels, frames / 4].

    `convolutions` has the linear part of each of `LAYERS`.
    """
    x = features.mT
    for layer, convolution in zip(LAYERS, convolutions, strict=True):
        output = convolution(x).relu()
        x = x + output if layer.is_residual else output
    return x


def export_network(bundle: Bundle[SpeakerConfig], output_directory: Path) -> None:
    """Write the graph from `features`, [1, frames, bands], to `embeddings`, [1, frames / 4, size]."""
    convolutions = {
        f"layer{index}": build_convolution(layer, bias=True) for index, layer in enumerate(LAYERS)
    }
    projection = nn.Linear(LAYERS[-1].output_size, EMBEDDING_SIZE)
    network = nn.ModuleDict({**convolutions, "projection": projection})
    SPEAKER_BUNDLE.load_weights(bundle, network)
    trace_network(
        network,
        lambda inputs: {"embeddings": projection(apply_layers(inputs["features"], convolutions.values()).mT)},
        [{"features": create_example_tensor(1, frame_count, BAND_COUNT)} for frame_count in (50, 1, 23)],
        output_directory / NETWORK_FILE,
    )
