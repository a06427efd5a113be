"""Echo suppression: remove other speakers' echo from a track, and keep the speaker's own speech."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import Samples, decode_samples, to_samples, to_waveform
from erc_stream.pipeline.segment.audio_frames import (
    BAND_EDGES_HZ,
    FRAME_SECONDS,
    LEVEL_ROW,
    Decibels,
    FrameHistory,
    get_frame_length,
)
from erc_stream.pipeline.segment.echo_path import (
    MAX_LAG_FRAMES,
    estimate_noise_floor,
    estimate_path,
    merge_paths,
    predict_echo,
)
from erc_stream.pipeline.segment.endpointing import ENDPOINT_SILENCE_SECONDS, SPEECH_PAD_SECONDS
from erc_stream.pipeline.segment.state import CandidateUtterance, SegmentState

_CONTEXT_FRAMES = 150  # before the utterance
_MAX_SPAN_FRAMES = 1_700
_MAX_PATH_COUNT = 4
_SOURCE_OVER_NOISE_DB = 15.0

_EXCESS_BAND_COUNT = 4
_SPEECH_ONSET_EXCESS_DB = 13.0
_SPEECH_OFFSET_EXCESS_DB = 8.0
_MIN_ONSET_FRAMES = 3
_MIN_DOMINANT_FRAMES = 7
_MIN_MASKED_FRAMES = 12
_NOISE_UNDER_VOICE_DB = 20.0
_MAX_ATTENUATION_DB = 40.0
_MAX_SUBTRACTION_DB = 12.0
_DOMINANT_SPEECH_DB = 6.0

_ENDPOINT_CHECK_INTERVAL_SECONDS = 0.2
_MAX_OPEN_ECHO_SECONDS = 2.0
_PAD_FRAMES = round(SPEECH_PAD_SECONDS / FRAME_SECONDS)


@dataclass(frozen=True)
class _EchoAnalysis:
    """For each frame: whether it has the speaker's own speech, its band levels, and the predicted echo's."""

    is_own: NDArray[np.bool_]
    levels: Decibels
    echo: Decibels
    noise_floor: Decibels

    def is_speech_dominant(self, frames: slice) -> bool:
        """Whether the own speech in `frames` is much louder than the echo that it overlaps."""
        is_own, levels, echo = self.is_own[frames], self.levels[frames], self.echo[frames]
        return _sum_power_db(levels[is_own]) > _sum_power_db(echo[is_own]) + _DOMINANT_SPEECH_DB

    def is_noise(self, frames: slice, frame_levels: Decibels, voice_level: float) -> bool:
        """Whether the own sound is too short or faint for speech. Residual echo can pass Silero VAD."""
        is_own = self.is_own[frames]
        own_levels = frame_levels[frames]
        min_count = _MIN_DOMINANT_FRAMES if self.is_speech_dominant(frames) else _MIN_MASKED_FRAMES
        return bool(
            is_own.sum() < min_count or own_levels[is_own].max() < voice_level - _NOISE_UNDER_VOICE_DB
        )

    def compute_gains(self, frames: slice) -> Decibels:
        """The band gains that suppress the echo in `frames`, which hold one utterance."""
        is_own, levels, echo = self.is_own[frames], self.levels[frames], self.echo[frames]
        # Every band that the echo can explain is lowered to the noise floor.
        is_masked = levels < echo + _SPEECH_OFFSET_EXCESS_DB
        is_masked[~is_own] = True
        attenuation = np.minimum(echo + _SPEECH_OFFSET_EXCESS_DB, levels) - self.noise_floor
        gains: Decibels = -np.clip(attenuation, 0, _MAX_ATTENUATION_DB) * is_masked
        if self.is_speech_dominant(frames):
            # Speech that dominates the echo gets spectral subtraction, which distorts it much less.
            is_near_own = np.convolve(is_own, np.ones(5), "same") > 0
            remainder = np.maximum(1 - 10 ** ((echo - levels) / 10), 10 ** (-_MAX_SUBTRACTION_DB / 10))
            gains[is_near_own] = 10 * np.log10(remainder[is_near_own])
        return gains


class EchoSuppressor:
    """A view of one speaker's part of the state."""

    def __init__(self, state: SegmentState, speaker: str) -> None:
        self._state, self._speaker, self._track = state, speaker, state.tracks[speaker]

    def remove_echo(self, candidate: CandidateUtterance) -> list[CandidateUtterance] | None:
        """Update the track's echo paths from `candidate`, and extract the speaker's own speech from it.

        Returns:
            None if it has no echo. Otherwise its parts with own speech, if any, with the echo attenuated.
        """
        rows = np.frombuffer(candidate.level_rows, LEVEL_ROW)
        times = rows["time"]
        if (analysis := self._analyse_span(times, update_paths=True)) is None:
            return None
        length = get_frame_length(candidate.rate)
        samples = decode_samples(candidate.pcm)[: len(rows) * length]
        frames = np.pad(samples, (0, len(rows) * length - len(samples))).reshape(-1, length)
        voice_level = FrameHistory(self._state, self._speaker).estimate_voice_level_db()
        parts = []
        for first, last in _group_frames(analysis.is_own, times):
            padded = slice(max(first - _PAD_FRAMES, 0), last + 1 + _PAD_FRAMES)
            if analysis.is_noise(padded, rows["level"], voice_level):
                continue
            pcm = _apply_band_gains(frames[padded], analysis.compute_gains(padded), candidate.rate).tobytes()
            start, end = float(times[first]), float(times[last]) + FRAME_SECONDS
            parts.append(CandidateUtterance(start, end, pcm, candidate.rate, rows[padded].tobytes()))
        return parts

    def find_endpoint(self) -> float | None:
        """Where to split the open utterance if only echo keeps it open."""
        track, times = self._track, FrameHistory(self._state, self._speaker).level_rows["time"]
        if track.speech_start is None:
            return None
        known_until = min(
            (self._state.tracks[source].clock or 0.0) + (path.lag_frames - 2) * FRAME_SECONDS
            for source, path in track.echo_paths.items()
        )
        times = times[(times >= track.speech_start) & (times < known_until)]
        if len(times) <= 2 * _PAD_FRAMES or (analysis := self._analyse_span(times)) is None:
            return None
        own_times = times[analysis.is_own]
        if len(own_times):
            is_finished = times[-1] - own_times[-1] >= ENDPOINT_SILENCE_SECONDS
        else:
            is_finished = times[-1] - times[0] >= _MAX_OPEN_ECHO_SECONDS
        # The rest stays open, as the padding of any speech that is about to begin.
        return float(times[-_PAD_FRAMES - _MIN_ONSET_FRAMES]) if is_finished else None

    def _analyse_span(
        self, times: NDArray[np.float64], *, update_paths: bool = False
    ) -> _EchoAnalysis | None:
        """Analyse the frames at `times`. Returns None if they have no echo."""
        state, paths = self._state, self._track.echo_paths
        grid_start = float(times[0]) - _CONTEXT_FRAMES * FRAME_SECONDS
        indices = np.rint((times - grid_start) / FRAME_SECONDS).clip(0, _MAX_SPAN_FRAMES).astype(np.int64)
        frame_count = int(indices.max()) + 1
        levels = echo = None
        for source in state.tracks if update_paths else paths:
            if source == self._speaker or not self._may_cause_echo(source, times):
                continue
            if levels is None:
                levels = FrameHistory(state, self._speaker).get_band_levels(grid_start, frame_count)
            reference = FrameHistory(state, source).get_band_levels(grid_start, frame_count)
            if update_paths and (path := estimate_path(levels, reference)):
                paths[source] = merge_paths(paths.pop(source, None), path)
                if len(paths) > _MAX_PATH_COUNT:
                    del paths[next(iter(paths))]
            if source in paths:
                predicted = predict_echo(paths[source], reference)
                echo = predicted if echo is None else np.maximum(echo, predicted)
        if levels is None or echo is None:
            return None

        noise_floor = estimate_noise_floor(levels)
        is_own = _detect_own_speech(levels - np.maximum(echo, noise_floor))
        return _EchoAnalysis(is_own[indices], levels[indices], echo[indices], noise_floor)

    def _may_cause_echo(self, source: str, times: NDArray[np.float64]) -> bool:
        """Whether the source was audible during `times`, or shortly before."""
        rows = FrameHistory(self._state, source).level_rows
        first, last = rows["time"].searchsorted((times[0] - MAX_LAG_FRAMES * FRAME_SECONDS, times[-1]))
        levels = rows["level"]
        return bool(last > first and levels[first:last].max() > levels.min() + _SOURCE_OVER_NOISE_DB)


def is_endpoint_check_due(start: float, end: float) -> bool:
    """Whether `EchoSuppressor.find_endpoint` is to be called after the audio from `start` to `end`."""
    interval, margin = _ENDPOINT_CHECK_INTERVAL_SECONDS, FRAME_SECONDS / 2
    return (start + margin) // interval != (end + margin) // interval


def _sum_power_db(levels: Decibels) -> float:
    return float(10 * np.log10(np.sum(10 ** (levels / 10))))


def _detect_own_speech(excess: Decibels) -> NDArray[np.bool_]:
    """Hysteresis on the bands that most exceed the echo and the noise. `excess` is [frames, bands]."""
    score = np.sort(excess, axis=1)[:, -_EXCESS_BAND_COUNT:].mean(axis=1)
    is_above_offset = score > _SPEECH_OFFSET_EXCESS_DB
    run_numbers = np.cumsum(~is_above_offset)
    onset_counts = np.bincount(run_numbers, score > _SPEECH_ONSET_EXCESS_DB)
    is_own: NDArray[np.bool_] = is_above_offset & (onset_counts[run_numbers] >= _MIN_ONSET_FRAMES)
    return is_own


def _group_frames(is_own: NDArray[np.bool_], times: NDArray[np.float64]) -> list[tuple[int, int]]:
    """The first and last index of each run of own speech, with runs split at an endpoint's silence."""
    indices = np.flatnonzero(is_own)
    groups = np.split(indices, np.flatnonzero(np.diff(times[indices]) > ENDPOINT_SILENCE_SECONDS) + 1)
    return [(int(group[0]), int(group[-1])) for group in groups if len(group)]


def _apply_band_gains(frames: Samples, gains_db: Decibels, rate: int) -> Samples:
    """Overlap-add with windows of two frames, each centred on the frame whose gains it takes."""
    count, length = frames.shape
    padded = np.pad(to_waveform(frames.ravel()), (length // 2, length - length // 2)).reshape(-1, length)
    window = np.sin(np.pi * (np.arange(2 * length) + 0.5) / (2 * length))
    bands = BAND_EDGES_HZ[1:-1].searchsorted(np.fft.rfftfreq(2 * length, 1 / rate), "right")
    spectra = np.fft.rfft(np.hstack((padded[:-1], padded[1:])) * window) * 10 ** (gains_db[:, bands] / 20)
    windows = np.fft.irfft(spectra) * window
    output = np.zeros_like(padded)
    output[:-1] += windows[:, :length]
    output[1:] += windows[:, length:]
    return to_samples(output.ravel()[length // 2 : length // 2 + count * length])
