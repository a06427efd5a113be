"""Measuring how much of the recent time a stage was busy."""

from math import exp

_TIME_CONSTANT_SECONDS = 5.0


class UtilizationMeter:
    """An exponentially weighted mean of the time spent busy, from 0 to 1. It is idle at `start_time`."""

    def __init__(self, start_time: float) -> None:
        self._time, self._utilization, self._is_busy = start_time, 0.0, False

    def set_busy(self, is_busy: bool, now: float) -> None:
        """Record that the stage `is_busy` from `now` on."""
        self._utilization = self.compute_utilization(now)
        self._time, self._is_busy = now, is_busy

    def compute_utilization(self, now: float) -> float:
        """Return the mean at `now`, which is no earlier than the last `set_busy`."""
        past_weight = exp((self._time - now) / _TIME_CONSTANT_SECONDS)
        return past_weight * self._utilization + (1 - past_weight) * self._is_busy
