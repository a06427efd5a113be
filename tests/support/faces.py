"""Test images and videos. The face is the US Navy's portrait of Grace Hopper, from matplotlib."""

from fractions import Fraction
from functools import cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tests.support.audio import TEST_SAMPLE_RATE


@cache
def load_portrait():
    return Image.open(Path(find_spec("matplotlib").origin).parent / "mpl-data/sample_data/grace_hopper.jpg")


def create_face_image(*left_offsets, size=(640, 360), height=340):
    """Paste the portrait on a plain background, at each of `left_offsets` in pixels."""
    image = Image.new("RGB", size, (90, 100, 110))
    for left in left_offsets:
        image.paste(load_portrait().resize((height * 512 // 600, height)), (left, 10))
    return image


def encode_image(image, format="JPEG", **options):
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def write_video_file(
    path, image, waveform, *, codec="mpeg4", rate=5, layout="mono", prepare=lambda stream: None
):
    """Write a video of one `image` with the duration of `waveform`, and return `path`."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate=rate, width=image.width, height=image.height)
        video.cctx.bit_rate = 2_000_000
        prepare(video)
        audio = container.add_stream("aac", rate=TEST_SAMPLE_RATE, layout=layout)
        frame = av.VideoFrame.from_image(image).reformat(format=video.cctx.pix_fmt)
        for frame.pts in range(round(len(waveform) / TEST_SAMPLE_RATE * rate)):
            frame.time_base = Fraction(1, rate)
            container.mux(video.encode(frame))
        samples = av.AudioFrame.from_ndarray(np.float32(waveform)[None], "flt", "mono")
        samples.sample_rate, samples.pts = TEST_SAMPLE_RATE, 0
        container.mux([*video.encode(None), *audio.encode(samples), *audio.encode(None)])
    return path
