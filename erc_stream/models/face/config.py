"""A face bundle's config and format, and the size of the network's input."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from erc_stream.models.bundle import BundleFormat

FACE_SIZE_PIXELS = 48
FaceCrop = NDArray[np.uint8]
"""Grayscale, [FACE_SIZE_PIXELS, FACE_SIZE_PIXELS]."""

_Width = Annotated[int, Meta(gt=0, le=1024)]


class FaceConfig(Struct, frozen=True):
    """`face.json`. `widths` has the channel count of the first layer and of each later pair."""

    widths: Annotated[tuple[_Width, ...], Meta(min_length=2, max_length=6)]


FACE_BUNDLE = BundleFormat(
    kind="face",
    config_type=FaceConfig,
    config_file="face.json",
    weights_file="face.safetensors",
    remedy='set ERC_FACE_MODEL to a directory that `erc-stream train-face` wrote, or to "off"',
)
