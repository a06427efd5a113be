"""The layers of the speaker network, and the size and rate of its embeddings."""

from typing import NamedTuple

from erc_stream.models.speaker.features import BAND_COUNT

EMBEDDING_SIZE = 128
FRAME_SECONDS = 0.04
"""The step between two frame embeddings."""
_WIDTH = 192


class ConvolutionLayer(NamedTuple):
    """A 1-D convolution and a ReLU. With `is_residual`, the layer's input is added to its output."""

    input_size: int
    output_size: int
    kernel_size: int
    stride: int = 1
    dilation: int = 1
    is_residual: bool = False

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel_size // 2)


LAYERS = (
    ConvolutionLayer(BAND_COUNT, _WIDTH, 5, stride=2),
    ConvolutionLayer(_WIDTH, _WIDTH, 1, is_residual=True),
    ConvolutionLayer(_WIDTH, _WIDTH, 3, stride=2),
    ConvolutionLayer(_WIDTH, _WIDTH, 3, is_residual=True),
    ConvolutionLayer(_WIDTH, _WIDTH, 3, dilation=2, is_residual=True),
    ConvolutionLayer(_WIDTH, _WIDTH, 1, is_residual=True),
    ConvolutionLayer(_WIDTH, 3 * _WIDTH, 1),
)
