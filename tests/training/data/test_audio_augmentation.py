import numpy as np
import pytest

from erc_stream.media.audio import to_samples
from erc_stream.training.data.audio_augmentation import apply_codec_round_trip, simulate_random_channel
from tests.support.audio import TEST_SAMPLE_RATE, concatenate_audio


@pytest.mark.parametrize("seed", range(12))
def test_a_random_channel_preserves_duration_and_speech(seed):
    samples = to_samples(concatenate_audio("thank-you", 1.0))
    augmented = simulate_random_channel(samples, np.random.default_rng(seed)).astype(float)
    assert len(augmented) == pytest.approx(len(samples), rel=0.1)
    assert augmented[: TEST_SAMPLE_RATE // 2].std() > 2 * augmented[-TEST_SAMPLE_RATE // 4 :].std()


@pytest.mark.parametrize(
    ("codec", "sample_rate", "bit_rate"),
    [
        ("pcm_mulaw", 8_000, 64_000),
        ("libopus", 8_000, 16_000),
        ("libmp3lame", 8_000, 16_000),
        ("libmp3lame", 16_000, 32_000),
        ("libmp3lame", 44_100, 64_000),
    ],
)
def test_a_codec_round_trip_preserves_a_tone_at_16_khz(codec, sample_rate, bit_rate):
    tone = (8_000 * np.sin(2 * np.pi * 440 * np.arange(32_000) / 16_000)).astype(np.int16)
    decoded = apply_codec_round_trip(tone, codec, sample_rate, bit_rate)

    assert decoded.dtype == np.int16
    assert len(decoded) == pytest.approx(len(tone), abs=4_000)
    middle_second = decoded[8_000:24_000]
    assert np.abs(np.fft.rfft(middle_second)).argmax() == 440
    assert middle_second.std() == pytest.approx(tone.std(), rel=0.1)
    assert not np.array_equal(middle_second, tone[8_000:24_000])
