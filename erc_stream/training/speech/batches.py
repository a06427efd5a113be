"""Batches of similar length, each clip through a random channel."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from erc_stream.media.audio import Samples, Waveform, normalize_peak, to_waveform
from erc_stream.models.asr.whisper.mel import SAMPLES_PER_POSITION
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.data.audio_augmentation import (
    apply_codec_round_trip,
    scale_to_peak_db,
    simulate_clean_channel,
    simulate_random_channel,
)
from erc_stream.training.speech.non_speech import generate_non_speech

_BUCKET_BATCHES = 20
# Encoder, sample rate and bits a second.
_LOW_BIT_RATE_CODECS = (
    ("libmp3lame", 8_000, 8_000),
    ("libmp3lame", 16_000, 16_000),
    ("libopus", 8_000, 6_000),
)


def generate_batches(
    clips: Sequence[Samples], step_count: int, batch_size: int, seed: int
) -> Iterator[tuple[list[int], list[Waveform]]]:
    """Yield `step_count` batches: indices into `clips`, and those clips' augmented and padded waveforms."""
    index_batches = _sample_index_batches(np.array([len(clip) for clip in clips]), batch_size, seed)
    for step, indices in enumerate(islice(index_batches, step_count)):
        rng = np.random.default_rng([seed, step])
        yield indices, [_augment_clip(clips[index], rng) for index in indices]


def _sample_index_batches(lengths: NDArray[np.int64], batch_size: int, seed: int) -> Iterator[list[int]]:
    rng, bucket_size = np.random.default_rng(seed), batch_size * _BUCKET_BATCHES
    while True:
        order = rng.permutation(len(lengths))
        for bucket in np.split(order, range(bucket_size, len(order), bucket_size)):
            batches = np.array_split(bucket[lengths[bucket].argsort()], -(-len(bucket) // batch_size))
            yield from (batches[index].tolist() for index in rng.permutation(len(batches)))


def _augment_clip(samples: Samples, rng: Generator) -> Waveform:
    margins = (rng.uniform(0, 0.35, 2) * (rng.random(2) < 0.6) * SAMPLE_RATE).astype(int)
    waveform = np.pad(to_waveform(samples), margins)
    if rng.random() < 0.12:
        gain = waveform.std() * 10 ** (-rng.uniform(6, 25) / 20)
        waveform = waveform + generate_non_speech(len(waveform), rng) * np.float32(gain)
    samples, choice = scale_to_peak_db(waveform, -3), rng.random()
    if choice < 0.55:
        samples = simulate_random_channel(samples, rng)
    elif choice < 0.65:
        samples = apply_codec_round_trip(
            samples, *_LOW_BIT_RATE_CODECS[rng.integers(len(_LOW_BIT_RATE_CODECS))]
        )
    else:
        samples = simulate_clean_channel(samples, rng)
    position_count = len(samples) // SAMPLES_PER_POSITION + int(rng.integers(5, 21))
    return np.pad(normalize_peak(samples), (0, position_count * SAMPLES_PER_POSITION - len(samples)))
