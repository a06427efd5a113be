"""A clock for `ShardConfig.arrival_clock`."""

from time import monotonic


class ArrivalClock:
    """Only a test advances `time`, so no timer fires, however slowly the test sends its chunks.

    Args:
        age_seconds: The delay that each chunk already has on arrival.
    """

    def __init__(self, age_seconds=0.0):
        self.time = monotonic() - age_seconds

    def __call__(self):
        return self.time
