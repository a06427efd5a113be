import pytest

from erc_services.gateway.gap_detector import GapDetector

PACKET_SECONDS = 0.02


def measure_gaps(arrival_times):
    detector, gaps = GapDetector(), []
    for now in arrival_times:
        detector.record_packet(PACKET_SECONDS, now)
        gaps.append(detector.pop_gap(now))
    return [round(gap, 2) for gap in gaps if gap]


def build_times(start, packet_count):
    return [start + index * PACKET_SECONDS for index in range(packet_count)]


@pytest.mark.parametrize("gap", [0.6, 4, 8, 180])
def test_a_sender_that_stops_leaves_a_gap(gap):
    assert measure_gaps(build_times(0, 50) + build_times(1 + gap, 50)) == [gap]


@pytest.mark.parametrize("speed", [1.5, 4, 1_000])
@pytest.mark.parametrize("stall", [0.6, 8, 25])
def test_a_network_stall_that_catches_up_leaves_none(stall, speed):
    times = build_times(1, 5_000)
    delayed = [max(time, 1 + stall + (time - 1) / speed) for time in times]

    assert measure_gaps(build_times(0, 50) + delayed) == []


def test_a_replay_that_is_ahead_of_real_time_has_no_gaps():
    assert measure_gaps([0] * 1_000 + [5] * 1_000 + build_times(10, 100)) == []
