"""Measure gaps in a stream that has no timestamps, from the arrival times of its packets."""

MIN_GAP_SECONDS = 0.5
SETTLE_SECONDS = 0.5
_MIN_PROGRESS_SECONDS = 0.1


class GapDetector:
    """Distinguishes a sender that stopped from a network stall: only after a stall does the audio catch up.

    The lag is the arrival time minus the audio received. After an interruption it is tracked until it has
    not fallen for `SETTLE_SECONDS`, and what remains of it is the gap.
    """

    def __init__(self) -> None:
        self._last_arrival_time: float | None = None
        self._expected_time = 0.0  # when the latest packet would have arrived with no lag
        self._pending_lag: float | None = None
        self._deadline = 0.0

    def record_packet(self, duration: float, now: float) -> None:
        """Account for `duration` seconds of audio that arrived at clock time `now`."""
        previous_time, self._last_arrival_time = self._last_arrival_time, now
        if previous_time is None:
            self._expected_time = now
            return
        self._expected_time += duration
        lag = now - self._expected_time
        if self._pending_lag is None:
            has_lag_changed = min(lag, now - previous_time - duration) >= MIN_GAP_SECONDS
        else:
            has_lag_changed = lag < self._pending_lag - _MIN_PROGRESS_SECONDS
        if has_lag_changed:
            self._pending_lag, self._deadline = lag, now + SETTLE_SECONDS

    def pop_gap(self, now: float) -> float | None:
        """Return the seconds missing before the packets since the last gap, or None while undecided."""
        if self._pending_lag is None or self._pending_lag < MIN_GAP_SECONDS:
            self._pending_lag = None
            return 0.0
        if now < self._deadline:
            return None
        gap, self._pending_lag = self._pending_lag, None
        self._expected_time += gap
        return gap
