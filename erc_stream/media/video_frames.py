"""The frame rate and size at which video files and cameras are sampled."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

FRAMES_PER_SECOND = 2
MAX_SIDE_PIXELS = 640  # the smallest detectable face keeps 48 pixels
_JPEG_QUANTIZER = 3  # FFmpeg's scale, on which 1 is the finest and 31 the coarsest


def encode_jpeg(grayscale: NDArray[np.uint8]) -> bytes:
    """Encode the [height, width] array `grayscale` as a JPEG whose sides are at most `MAX_SIDE_PIXELS`."""
    scale = min(MAX_SIDE_PIXELS / max(grayscale.shape), 1)
    height, width = (max(round(side * scale), 1) for side in grayscale.shape)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(grayscale), "gray").reformat(
        width, height, "yuvj420p", src_color_range=ColorRange.JPEG, interpolation="AREA", threads=1
    )
    encoder = av.VideoCodecContext.create("mjpeg", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuvj420p"
    encoder.time_base, encoder.thread_count = Fraction(1, FRAMES_PER_SECOND), 1
    encoder.qmin = encoder.qmax = _JPEG_QUANTIZER
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
