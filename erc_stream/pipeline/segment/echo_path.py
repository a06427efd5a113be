"""Estimate the echo of a reference track on another track, from the band levels of both.

Band levels need no phase, so the estimate holds through codecs, clock drift and room reverberation.
All arrays are [frames, bands], in decibels, on one time grid.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from erc_stream.pipeline.segment.audio_frames import Decibels
from erc_stream.pipeline.segment.state import EchoPath

MIN_LAG_FRAMES = -3  # two tracks' clocks can disagree slightly
MAX_LAG_FRAMES = 36

_ACTIVE_OVER_NOISE_DB = 12.0
_MIN_SCORE = 1.9  # overlapping sides of unrelated Harper Valley calls stay under 1.5
_MAX_GAIN_DB = -5.0
_MIN_FRAME_SIMILARITY = 0.25
_REVERBERATION_DB_PER_FRAME = 2.0  # a reverberation time of 0.6 s
_MAX_WEIGHT = 300.0
_MIN_REPLACEMENT_WEIGHT = 25.0
_MAX_GAIN_CHANGE_DB = 6.0


def estimate_noise_floor(levels: Decibels) -> Decibels:
    """[bands]: the mean of the quietest tenth of the frames that are not missing."""
    missing_count = min(np.count_nonzero(levels[:, 0] == 0), len(levels) - 1)
    ranked = np.argsort(levels.sum(axis=1))[missing_count:]
    quietest = ranked[: len(ranked) // 10 + 1]
    floor: Decibels = levels[quietest].mean(axis=0)
    return floor


def estimate_path(levels: Decibels, reference: Decibels) -> EchoPath | None:
    """The path by which `reference` appears in `levels`, or None without significant evidence of one."""
    features, reference_features = _compute_features(levels), _compute_features(reference)
    padded = np.zeros((MAX_LAG_FRAMES + len(levels) - MIN_LAG_FRAMES, levels.shape[1]), np.float32)
    padded[MAX_LAG_FRAMES:MIN_LAG_FRAMES] = reference_features
    lagged = sliding_window_view(padded, MAX_LAG_FRAMES - MIN_LAG_FRAMES + 1, axis=0)  # [frames, bands, lags]
    similarities = np.matvec(lagged.mT, features)[:, ::-1]  # [frames, lags]
    # For independent speech the sum grows with the root of the frame count, and for an echo with the count.
    scores = similarities.sum(axis=0) / np.sqrt(np.count_nonzero(similarities, axis=0) + 1)
    best = int(scores.argmax())
    if scores[best] < _MIN_SCORE:
        return None

    # The gains come from the frames that resemble the reference, which excludes double talk.
    lag = best + MIN_LAG_FRAMES
    smoothed = np.convolve(similarities[:, best], np.ones(7) / 7, "same")
    matching = (smoothed > _MIN_FRAME_SIMILARITY) & (similarities[:, best] > 0)
    if not matching.any():
        return None
    gains = _estimate_band_gains(levels[matching], _compute_envelope(reference, lag)[matching])
    if np.median(gains) > _MAX_GAIN_DB:
        return None
    return EchoPath(lag, gains.tolist(), float(matching.sum()))


def merge_paths(previous: EchoPath | None, latest: EchoPath) -> EchoPath:
    """Average two estimates of one path. One with another lag or gain replaces it, given enough frames."""
    if previous is None:
        return latest
    gain_change = np.median(np.subtract(latest.band_gains_db, previous.band_gains_db))
    if abs(previous.lag_frames - latest.lag_frames) > 1 or abs(gain_change) > _MAX_GAIN_CHANGE_DB:
        return latest if latest.weight >= min(previous.weight, _MIN_REPLACEMENT_WEIGHT) else previous
    weights = previous.weight, latest.weight
    gains = np.average([previous.band_gains_db, latest.band_gains_db], axis=0, weights=weights)
    return EchoPath(latest.lag_frames, gains.tolist(), min(sum(weights), _MAX_WEIGHT))


def predict_echo(path: EchoPath, reference: Decibels) -> Decibels:
    """The band levels that the echo of `reference` is expected to have."""
    echo: Decibels = _compute_envelope(reference, path.lag_frames) + np.array(path.band_gains_db, np.float32)
    return echo


def _compute_features(levels: Decibels) -> Decibels:
    """Unit vectors of each active frame's spectral change, which no fixed gain or equaliser affects."""
    floor = estimate_noise_floor(levels)
    changes = np.zeros_like(levels)
    changes[2:] = levels[2:] - levels[:-2]
    changes -= changes.mean(axis=1, keepdims=True)
    is_active = (levels - floor).max(axis=1, keepdims=True) > _ACTIVE_OVER_NOISE_DB
    features: Decibels = changes * is_active / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-3)
    return features


def _compute_envelope(reference: Decibels, lag: int) -> Decibels:
    """`reference` delayed by `lag` frames, one frame wider at each onset, and with a reverberation tail."""
    indices = np.arange(len(reference))
    decay = (_REVERBERATION_DB_PER_FRAME * indices[:, None]).astype(np.float32)
    tail = np.maximum.accumulate(reference + decay) - decay
    current, following = (tail[np.clip(indices - lag + step, 0, len(tail) - 1)] for step in (0, 1))
    envelope: Decibels = np.maximum(current, following)
    return envelope


def _estimate_band_gains(levels: Decibels, envelope: Decibels) -> Decibels:
    """[bands]: the median difference in the frames where the envelope is highest, and noise matters least."""
    strongest = np.argsort(envelope, axis=0)[len(envelope) * 2 // 3 :]
    gains: Decibels = np.median(np.take_along_axis(levels - envelope, strongest, axis=0), axis=0)
    return gains
