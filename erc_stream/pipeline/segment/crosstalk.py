"""Crosstalk detection: compare two tracks' level curves to find the same audio on both."""

from typing import Literal

import numpy as np

from erc_stream.pipeline.segment.audio_frames import FRAME_SECONDS, LevelRows

_LAGS_SECONDS = np.arange(-12, 13)[:, None] * FRAME_SECONDS / 4
_COMPARED_RANGE_DB = 25.0  # further under the peak, each line's own noise dominates
_MAX_COPY_DIFFERENCE_DB = 9.0
_MAX_DELAYED_COPY_DIFFERENCE_DB = 6.0  # a signal that is both later and quieter is an echo


def classify_crosstalk(rows: LevelRows, other_rows: LevelRows) -> Literal["copy", "leak"] | None:
    """Compare an utterance's levels with another track's.

    Returns:
        `copy` if the curves match at a similar level, `leak` if they match and the other track is much
        louder, and None otherwise.
    """
    if not len(other_rows):
        return None
    loud = rows[rows["level"] > rows["level"].max() - _COMPARED_RANGE_DB]
    shared = loud[(loud["time"] >= other_rows["time"][0]) & (loud["time"] <= other_rows["time"][-1])]
    if len(shared) < max(5, len(loud) / 2):
        return None
    other_levels = np.interp(shared["time"] + _LAGS_SECONDS, other_rows["time"], other_rows["level"])
    differences = other_levels - shared["level"]  # [lags, frames]
    deviations = differences.std(axis=1)
    best = deviations.argmin()
    # Two people who say one short word together have similar curves, so a short match must be closer.
    if deviations[best] >= (0.5 if len(shared) >= 25 else 0.3) * shared["level"].std():
        return None
    is_delayed = abs(_LAGS_SECONDS[best, 0]) > FRAME_SECONDS
    difference = differences[best].mean()
    if abs(difference) <= (_MAX_DELAYED_COPY_DIFFERENCE_DB if is_delayed else _MAX_COPY_DIFFERENCE_DB):
        return "copy"
    return "leak" if difference > 0 else None
