"""Divide an utterance into short spans at its quietest frames. A speaker can change only between spans."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import Samples
from erc_stream.models.speaker.architecture import FRAME_SECONDS

type Vector = NDArray[np.float32]
type Embedder = Callable[[Samples], tuple[Vector, Vector]]
"""Returns the embeddings, [frames, size], and the levels in dB, [frames], of 16 kHz samples."""

_SPEECH_RANGE_DB = 35.0  # a frame further under the utterance's peak is a pause
_MIN_SPAN_FRAMES = 6  # of speech
_MAX_SPAN_FRAMES = 20


@dataclass(frozen=True)
class Span:
    """Consecutive frames of one utterance.

    Attributes:
        first_frame: The index of its first frame.
        embedding: The sum of the embeddings of its speech frames.
        seconds: The duration of its speech frames.
        level_db: The level of their mean power.
        pause_depth_db: How far the level at its first frame is under the utterance's median speech level.
    """

    first_frame: int
    embedding: Vector
    seconds: float
    level_db: float
    pause_depth_db: float

    @property
    def direction(self) -> Vector:
        return normalize_vector(self.embedding)


@dataclass(frozen=True)
class Part:
    """The speech of one person within an utterance. `speaker` is 0 or 1, by the audio alone."""

    span: Span
    speaker: int


def normalize_vector(vector: Vector) -> Vector:
    """Return `vector` with unit length. A zero vector stays zero."""
    return vector / np.float32(np.linalg.norm(vector) + 1e-9)


def merge_spans(spans: Sequence[Span]) -> Span:
    """Return one span with the speech of all `spans`, which begins with the first."""
    embedding, seconds = np.sum([span.embedding for span in spans], axis=0), sum(s.seconds for s in spans)
    power = sum(span.seconds * 10 ** (span.level_db / 10) for span in spans) / seconds
    return Span(spans[0].first_frame, embedding, seconds, 10 * math.log10(power), spans[0].pause_depth_db)


def divide_into_spans(embeddings: Vector, levels_db: Vector) -> list[Span]:
    """Return the spans of an utterance, in order, from the output of an `Embedder`."""
    is_speech = levels_db > levels_db.max() - _SPEECH_RANGE_DB
    speech_counts = np.concatenate([[0], is_speech.cumsum()])
    # Averaging over 120 ms prefers a gap between words to the closure of a plosive.
    smoothed_db = np.convolve(np.pad(levels_db, 1, "edge"), np.ones(3) / 3, "valid")
    depths_db = np.median(levels_db[is_speech]) - smoothed_db

    def divide_range(first: int, last: int) -> list[Span]:
        counts = speech_counts[first:last]
        is_allowed = np.minimum(counts - counts[0], speech_counts[last] - counts) >= _MIN_SPAN_FRAMES
        if is_allowed.any():
            boundary = first + int(np.where(is_allowed, depths_db[first:last], -np.inf).argmax())
            if speech_counts[last] - counts[0] > _MAX_SPAN_FRAMES or not is_speech[boundary]:
                return divide_range(first, boundary) + divide_range(boundary, last)
        frames = first + np.flatnonzero(is_speech[first:last])
        level_db = 10 * math.log10(np.mean(10 ** (levels_db[frames] / 10)))
        return [
            Span(
                first,
                embeddings[frames].sum(axis=0),
                len(frames) * FRAME_SECONDS,
                level_db,
                float(depths_db[first]),
            )
        ]

    return divide_range(0, len(levels_db))
