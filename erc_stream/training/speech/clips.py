"""Training clips, and the fragments that long ones are split into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from erc_stream.media.audio import Samples
from erc_stream.records.segments import MAX_SEGMENT_SECONDS, SAMPLE_RATE

MAX_CLIP_SAMPLES = int(MAX_SEGMENT_SECONDS * SAMPLE_RATE)
_FRAME_SAMPLES = SAMPLE_RATE // 50
_MIN_SPLIT_SAMPLES = 6 * SAMPLE_RATE
_FRAGMENT_SECONDS = (0.5, 1.0, 2.0, 3.0, 5.0)


@dataclass(frozen=True)
class AsrClip:
    """Mono audio at 16 kHz. `reference` is its transcript: None if unknown, and empty if nobody speaks."""

    samples: Samples
    reference: str | None = None
    language: str = "en"


def add_fragments(clips: Sequence[AsrClip], rng: Generator) -> list[AsrClip]:
    """The clips that fit a segment, and two splits of each long clip, since calls have short utterances."""
    fragments = [
        AsrClip(samples, language=clip.language)
        for clip in clips
        if len(clip.samples) >= _MIN_SPLIT_SAMPLES and clip.reference != ""
        for _ in range(2)
        for samples in _split_at_pauses(clip.samples, rng)
    ]
    return [clip for clip in clips if 0 < len(clip.samples) <= MAX_CLIP_SAMPLES] + fragments


def _split_at_pauses(samples: Samples, rng: Generator) -> Iterator[Samples]:
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    levels = np.convolve(frames.std(axis=1), np.ones(5), "same")
    start = 0
    while True:
        minimum_frames = round(rng.choice(_FRAGMENT_SECONDS) * SAMPLE_RATE / _FRAME_SAMPLES)
        candidates = levels[start + minimum_frames : start + minimum_frames + 50]
        if len(candidates) < 50:
            yield samples[start * _FRAME_SAMPLES :]
            return
        end = start + minimum_frames + int(candidates.argmin())
        yield samples[start * _FRAME_SAMPLES : end * _FRAME_SAMPLES]
        start = end
