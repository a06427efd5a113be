"""Splitting an utterance whose transcription is unreliable, so that its parts can be decoded separately.

Whisper cannot count. On a word or digit that is said five times or more it may loop until its token limit, or
stop before the words that follow. A part with only a few repetitions does neither. Parts lack context and
are recognised less accurately, so a text that continues after a repetition is kept, even if miscounted,
unless one digit repeats for the length of a whole card number.
"""

import re

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import Waveform
from erc_stream.records.segments import SAMPLE_RATE

_FRAME_SAMPLES = 160
_FRAMES_PER_SECOND = SAMPLE_RATE // _FRAME_SAMPLES
_MIN_PART_FRAMES = 60
_PAUSE_FRAMES = 8
_SPEECH_RANGE_DB = 20.0  # frames further below the peak level are pauses

_FINAL_REPETITION = re.compile(r"(.{1,24}?)\1{4,}$")
_LONG_DIGIT_RUN = re.compile(r"(\d)\1{15,}")
_REPEATED_WORD = re.compile(r"(.{1,6}?)\1{3,}")
_ROUND_AMOUNT = re.compile(r"\d{1,3}(,000)+|\d+\.00\b")
_MIN_SPARSE_SPEECH_SECONDS = 1.5
# Normal speech has about 15. In a part of an unreliable utterance, skipped words are more likely.
_MIN_LETTERS_PER_SECOND, _MIN_LETTERS_PER_SECOND_IN_PART = 6.0, 10.0
_SPELLED_CHARACTER = re.compile(r"\d|\b[^\W\d]\b")
_LETTERS_PER_CHARACTER_NAME = 4


def ends_in_repetition(text: str) -> bool:
    """Whether `text` ends in a digit, word or short phrase that occurs five times or more."""
    return bool(_FINAL_REPETITION.search(_normalize_text(text)))


def has_long_digit_run(text: str) -> bool:
    """Whether one digit occurs 16 times in succession in `text`, which is nearly always a miscount."""
    return bool(_LONG_DIGIT_RUN.search(_normalize_text(text)))


def has_repeated_word(text: str) -> bool:
    """Whether a digit or a short word occurs four times in succession in `text`."""
    return bool(_REPEATED_WORD.search(_normalize_text(text)))


def is_too_short(text: str, waveform: Waveform, *, is_part: bool = False) -> bool:
    """Whether `text` has too few letters for the speech in `waveform`, as when the decoder stops early."""
    letter_count = sum(map(str.isalpha, _SPELLED_CHARACTER.sub("x" * _LETTERS_PER_CHARACTER_NAME, text)))
    min_rate = _MIN_LETTERS_PER_SECOND_IN_PART if is_part else _MIN_LETTERS_PER_SECOND
    if not 0 < letter_count < min_rate * len(waveform) / SAMPLE_RATE:
        return False
    levels = _compute_levels_db(waveform)
    seconds = (
        np.count_nonzero(levels > np.sort(levels)[-_PAUSE_FRAMES:].min() - _SPEECH_RANGE_DB)
        / _FRAMES_PER_SECOND
    )
    return bool(seconds >= _MIN_SPARSE_SPEECH_SECONDS and letter_count < min_rate * seconds)


def split_at_pause(waveform: Waveform) -> list[Waveform]:
    """Return two parts, cut at the quietest point of the middle half, or none if `waveform` is too short."""
    frame_count = len(waveform) // _FRAME_SAMPLES
    margin = max(frame_count // 4, _MIN_PART_FRAMES)
    if frame_count <= 2 * margin:
        return []
    levels = _compute_levels_db(waveform)
    # The mean over two spans prefers a pause between groups of words to the closure of a plosive.
    smoothed = sum(np.convolve(levels, np.ones(n) / n, "same") for n in (_PAUSE_FRAMES, 4 * _PAUSE_FRAMES))
    index = (margin + int(np.asarray(smoothed)[margin:-margin].argmin())) * _FRAME_SAMPLES
    return [waveform[:index], waveform[index:]]


def join_parts(texts: list[str]) -> str:
    """Join the parts' texts, without the full stop of a part that ends within a sentence."""
    joined = ""
    for text in filter(None, texts):
        joined = f"{joined.removesuffix('.') if text[0].islower() else joined} {text}"
    return joined.strip()


def _normalize_text(text: str) -> str:
    """Keep letters and digits. A round amount's zeros are not spoken one by one, so they are dropped."""
    return "".join(filter(str.isalnum, _ROUND_AMOUNT.sub("", text).lower()))


def _compute_levels_db(waveform: Waveform) -> NDArray[np.float32]:
    frames = waveform[: len(waveform) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    levels: NDArray[np.float32] = 10 * np.log10(np.square(frames).mean(axis=1) + 1e-8)
    return levels
