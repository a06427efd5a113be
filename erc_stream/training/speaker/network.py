"""The trainable speaker network: a time-delay network whose frame embeddings are additive."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from erc_stream.models.speaker.architecture import EMBEDDING_SIZE, LAYERS
from erc_stream.models.speaker.network import apply_layers, build_convolution


class SpeakerNetwork(nn.Module):
    """Pooling is a mean and the projection is affine, so a span's embedding is the sum of its frames'."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(build_convolution(layer, bias=False) for layer in LAYERS)
        self.norms = nn.ModuleList(nn.BatchNorm1d(layer.output_size) for layer in LAYERS)
        self.projection = nn.Linear(LAYERS[-1].output_size, EMBEDDING_SIZE, bias=False)
        self.output_norm = nn.BatchNorm1d(EMBEDDING_SIZE, affine=False)

    def pool_frames(self, features: Tensor) -> Tensor:
        """Convert `features`, [batch, frames, bands], to the last layer's mean output, [batch, channels]."""
        convolutions = map(nn.Sequential, self.convolutions, self.norms, strict=True)
        return apply_layers(features, convolutions).mean(dim=2)

    def forward(self, features: Tensor) -> Tensor:
        """Convert `features` to unit vectors, [batch, `EMBEDDING_SIZE`]."""
        return normalize(self.output_norm(self.projection(self.pool_frames(features))))

    @torch.no_grad()
    def export_convolutions(self) -> dict[str, Tensor]:
        """Return the layers' weights as `SpeakerEmbedder` reads them, with each batch norm folded in."""
        weights = {}
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            statistics = norm.state_dict()
            scale = statistics["weight"] * (statistics["running_var"] + 1e-5).rsqrt()
            weights[f"layer{index}.weight"] = convolution.get_parameter("weight") * scale[:, None, None]
            weights[f"layer{index}.bias"] = statistics["bias"] - statistics["running_mean"] * scale
        return weights
