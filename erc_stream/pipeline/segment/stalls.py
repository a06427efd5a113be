"""Detect a live track that stopped and then continued without advancing its clock.

After a gap in arrivals the transit time (arrival time minus the sender's time) is high. If the network
delayed the packets, they arrive faster than real time and it falls again. If it stays constant, the sender's
clock has missed that much.
"""

from typing import Literal

from erc_stream.pipeline.segment.state import ArrivalStatistics, DeliveryState, HeldChunk

OBSERVATION_SECONDS = 2.0
_MIN_STALL_SECONDS = 1.0
_PACE_WINDOW_SECONDS = 2.0
_PACE_TOLERANCE_SECONDS = 0.5  # the most by which a live track's transit time changes within a window
_CATCH_UP_SECONDS = 0.2

StallVerdict = Literal["undecided", "catching_up", "no_stall", "clock_stalled"]


def record_arrival(track: DeliveryState, item: HeldChunk) -> None:
    """Update the statistics with a chunk that is no resend. Sets `stalled` if it arrives after a stall."""
    transit, chunk = _compute_transit(item), item.chunk
    if (arrivals := track.arrivals) is None:
        track.arrivals = ArrivalStatistics(item.arrival_time, chunk.start, transit, transit)
        return
    arrival_gap = item.arrival_time - arrivals.last_arrival_time - chunk.duration
    arrivals.last_arrival_time = item.arrival_time
    if arrivals.baseline_transit is not None:
        arrivals.stalled |= min(arrival_gap, transit - arrivals.baseline_transit) >= _MIN_STALL_SECONDS
    if arrivals.stalled:
        return
    arrivals.window_min_transit = min(arrivals.window_min_transit, transit)
    if chunk.start >= arrivals.window_start + _PACE_WINDOW_SECONDS:
        is_live = abs(transit - arrivals.window_first_transit) <= _PACE_TOLERANCE_SECONDS
        _start_window(arrivals, item, arrivals.window_min_transit if is_live else None)


def evaluate_stall(track: DeliveryState, latest: HeldChunk) -> tuple[StallVerdict, float]:
    """Classify a stall by the chunks held since, of which `latest` has just arrived.

    Returns:
        The verdict, and for `clock_stalled` the seconds that the sender's clock has missed.
    """
    arrivals = track.arrivals
    assert arrivals is not None and arrivals.baseline_transit is not None
    baseline, first = arrivals.baseline_transit, min(track.held_chunks, key=lambda item: item.arrival_time)
    transit, first_transit = _compute_transit(latest), _compute_transit(first)
    if transit - baseline < _MIN_STALL_SECONDS:
        _start_window(arrivals, latest, baseline)
        return "no_stall", 0.0
    if transit < first_transit - _CATCH_UP_SECONDS:
        return "catching_up", 0.0
    if latest.arrival_time < first.arrival_time + OBSERVATION_SECONDS:
        return "undecided", 0.0
    if transit > first_transit + _PACE_TOLERANCE_SECONDS:  # slower than real time
        _start_window(arrivals, latest, None)
        return "no_stall", 0.0
    min_transit = min(map(_compute_transit, track.held_chunks))
    _start_window(arrivals, latest, min_transit)
    return "clock_stalled", min_transit - baseline


def _compute_transit(item: HeldChunk) -> float:
    return item.arrival_time - item.chunk.start - item.chunk.duration


def _start_window(arrivals: ArrivalStatistics, item: HeldChunk, baseline_transit: float | None) -> None:
    arrivals.window_start, arrivals.baseline_transit = item.chunk.start, baseline_transit
    arrivals.window_first_transit = arrivals.window_min_transit = _compute_transit(item)
    arrivals.stalled = False
