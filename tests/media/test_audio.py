import av
import numpy as np
import pytest

from erc_stream.media.audio import decode_samples, resample


@pytest.mark.parametrize("encoding", ["mulaw", "alaw"])
def test_every_g711_code_decodes_as_ffmpeg_decodes_it(encoding):
    codec = av.CodecContext.create(f"pcm_{encoding}", "r")
    codec.sample_rate, codec.layout = 8_000, "mono"
    [frame] = codec.decode(av.Packet(bytes(range(256))))
    assert decode_samples(bytes(range(256)), encoding).tolist() == frame.to_ndarray()[0].tolist()


def test_resampling_clips_and_repeats_exactly():
    square = np.tile(np.repeat(np.array([32_767, -32_768], "<i2"), 20), 50)
    resampled = resample(square, 8_000, 16_000)
    assert (resampled[4:36] > 25_000).all()
    assert resampled.tobytes() == resample(square, 8_000, 16_000).tobytes()
