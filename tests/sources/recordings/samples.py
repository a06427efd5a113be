"""Audio files for tests."""

from fractions import Fraction

import av
import numpy as np

CODECS = {
    "wav": "pcm_s16le",
    "aiff": "pcm_s16be",
    "flac": "flac",
    "mp3": "mp3",
    "m4a": "aac",
    "opus": "libopus",
    "mka": "flac",
    "webm": "libopus",
    "ts": "aac",
}


def create_tones(channels, seconds, rate):
    """Channel n is a tone of 300 n Hz."""
    phase = 2 * np.pi * 300 * np.arange(round(seconds * rate)) / rate
    return (8000 * np.sin(np.outer(phase, np.arange(1, channels + 1)))).astype(np.int16)


def write_recording(
    path, layouts=("stereo",), seconds=3, rate=16_000, starts=(0,), codec=None, index_first=True
):
    options = {"movflags": "faststart"} if path.suffix == ".m4a" and index_first else {}
    with path.open("w+b") as file, av.open(str(file.name), "w", options=options) as container:
        codec = codec or CODECS[path.suffix[1:]]
        streams = [container.add_stream(codec, rate=rate, layout=layout) for layout in layouts]
        for stream in streams:
            samples = create_tones(stream.cctx.layout.nb_channels, seconds, rate)
            for start in starts:
                for first in range(0, len(samples), rate // 10):
                    block = samples[first : first + rate // 10].reshape(1, -1)
                    frame = av.AudioFrame.from_ndarray(block, "s16", stream.cctx.layout)
                    frame.rate, frame.pts, frame.time_base = rate, start * rate + first, Fraction(1, rate)
                    container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path
