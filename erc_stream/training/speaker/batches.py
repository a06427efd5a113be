"""Sample augmented training batches. A speaker at another speed counts as another speaker."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from erc_stream.media.audio import Samples, Waveform, to_waveform
from erc_stream.models.speaker.features import (
    BAND_CENTERS_HZ,
    BAND_COUNT,
    FEATURE_RATE_HZ,
    compress_power,
    compute_mel_power,
)

SPEED_FACTORS = (0.82, 0.91, 1.0, 1.1, 1.21)
_SPEED_PROBABILITIES = (0.13, 0.21, 0.32, 0.21, 0.13)
_NOISE_SECONDS = 30
_EQUALIZER_KNOT_COUNT = 7

type _Power = NDArray[np.float32]  # [batch, frames, bands]


class Batch(NamedTuple):
    """Each crop's features, class index, and level before augmentation."""

    features: _Power
    labels: NDArray[np.int64]
    levels_db: NDArray[np.float32]


class BatchSampler:
    """Draws random crops, and simulates a room, a handset and line noise on their band powers.

    Args:
        speech: Each speaker's concatenated speech, at `FEATURE_RATE_HZ`.
        seed: The seed of all random choices.
    """

    def __init__(self, speech: Mapping[str, Samples], seed: int) -> None:
        self._speech, self._rng = [speech[name] for name in sorted(speech)], np.random.default_rng(seed)
        weights = np.sqrt([len(samples) for samples in self._speech])
        self._speaker_probabilities = weights / weights.sum()
        noise = compute_mel_power(self._rng.standard_normal(_NOISE_SECONDS * FEATURE_RATE_HZ, np.float32))
        self._noise = noise / noise.mean(axis=0)
        self.class_count = len(speech) * len(SPEED_FACTORS)

    def sample_batch(self, batch_size: int, seconds: float) -> Batch:
        """Return `batch_size` crops that last `seconds`."""
        speakers = self._rng.choice(len(self._speech), batch_size, p=self._speaker_probabilities)
        speeds = self._rng.choice(len(SPEED_FACTORS), batch_size, p=_SPEED_PROBABILITIES)
        crops = [
            self._sample_crop(self._speech[speaker], round(seconds * FEATURE_RATE_HZ), SPEED_FACTORS[speed])
            for speaker, speed in zip(speakers, speeds, strict=True)
        ]
        power = compute_mel_power(np.stack(crops))
        levels_db = _compute_levels_db(power)
        power = self._add_noise(self._apply_channel(self._add_reverberation(power)))
        # In a shared channel, the mean power that `compress_power` uses includes the other speaker's.
        features = compress_power(power) + self._rng.normal(0, 0.2, (batch_size, 1, 1))
        masked_bands = self._rng.uniform(0, 3 * BAND_COUNT, (batch_size, 1, 1))
        features *= np.abs(np.arange(BAND_COUNT) - masked_bands) > 2.5
        return Batch(features.astype(np.float32), speakers * len(SPEED_FACTORS) + speeds, levels_db)

    def sample_clean_batch(self, batch_size: int, seconds: float) -> Batch:
        """Like `sample_batch`, with no augmentation and every speaker equally likely."""
        speakers, sample_count = (
            self._rng.integers(len(self._speech), size=batch_size),
            round(seconds * FEATURE_RATE_HZ),
        )
        power = compute_mel_power(
            np.stack([self._sample_crop(self._speech[i], sample_count, 1.0) for i in speakers])
        )
        return Batch(compress_power(power), speakers, _compute_levels_db(power))

    def _sample_crop(self, samples: Samples, sample_count: int, speed_factor: float) -> Waveform:
        source_count = int(sample_count * speed_factor) + 2
        start = self._rng.integers(max(len(samples) - source_count, 1))
        crop = to_waveform(np.resize(samples[start : start + source_count], source_count))
        if speed_factor != 1:
            crop = soxr.resample(crop, speed_factor, 1, "MQ")
        return crop[:sample_count]

    def _add_reverberation(self, power: _Power) -> _Power:
        batch_size = len(power)
        decay = self._rng.uniform(0.6, 0.85, (batch_size, 1))
        gain = (self._rng.random((batch_size, 1)) < 0.25) * 10 ** -self._rng.uniform(
            0.3, 1.5, (batch_size, 1)
        )
        tail = np.zeros((batch_size, BAND_COUNT))
        for frame in range(1, power.shape[1]):
            tail = decay * tail + (1 - decay) * power[:, frame - 1]
            power[:, frame] += gain * tail
        return power

    def _apply_channel(self, power: _Power) -> _Power:
        shape = (len(power), 1, 1)
        is_telephone = self._rng.random(shape) < 0.4
        highpass = 1 + is_telephone * (self._rng.uniform(120, 350, shape) / BAND_CENTERS_HZ) ** 8
        lowpass = 1 + is_telephone * (BAND_CENTERS_HZ / self._rng.uniform(3_300, 4_200, shape)) ** 30
        gains: _Power = (self._sample_gains(len(power), 2.5) / highpass / lowpass).astype(np.float32)
        return power * gains

    def _add_noise(self, power: _Power) -> _Power:
        batch_size, frame_count, _ = power.shape
        starts = self._rng.integers(len(self._noise) - frame_count, size=(batch_size, 1))
        level = power.mean(axis=(1, 2), keepdims=True) * 10 ** -self._rng.uniform(
            1.2, 5.5, (batch_size, 1, 1)
        )
        gains = (level * self._sample_gains(batch_size, 5.0)).astype(np.float32)
        noisy: _Power = power + self._noise[starts + np.arange(frame_count)] * gains
        return noisy

    def _sample_gains(self, batch_size: int, std_db: float) -> NDArray[np.float64]:
        """Return smooth random power gains, [batch, 1, bands]."""
        positions = np.linspace(0, _EQUALIZER_KNOT_COUNT - 1, BAND_COUNT)
        basis = (1 - np.abs(positions - np.arange(_EQUALIZER_KNOT_COUNT)[:, None])).clip(0)
        gains: NDArray[np.float64] = 10 ** (
            self._rng.normal(0, std_db, (batch_size, 1, _EQUALIZER_KNOT_COUNT)) @ basis / 10
        )
        return gains


def _compute_levels_db(power: _Power) -> NDArray[np.float32]:
    levels_db: NDArray[np.float32] = 10 * np.log10(power.mean(axis=(1, 2)) + 1e-10)
    return levels_db
