"""Reordered packets and stalled tracks."""

import random
from datetime import datetime

import msgspec
import pytest
from msgspec.structs import replace

from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.records.segments import StatusSegment, UtteranceSegment
from tests.pipeline.segment.driver import (
    END,
    PAUSE,
    RESUME,
    TWO_UTTERANCES,
    approx_spans,
    create_live_arrivals,
    get_spans,
    run_stage,
)
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks
from tests.support.output_filters import filter_by_type, get_status_codes

TRACK = create_audio_chunks(TWO_UTTERANCES, rate=8_000)


def delay_arrivals(arrivals, start, get_arrival_time):
    return [Arrival(a.chunk, get_arrival_time(a.at)) if a.chunk.start >= start else a for a in arrivals]


@pytest.mark.parametrize("chunk_seconds", [0.02, 0.1])
@pytest.mark.parametrize("is_live", [True, False])
def test_reordered_packets_give_the_same_segments(chunk_seconds, is_live):
    track, rng = (
        create_audio_chunks(TWO_UTTERANCES, rate=8_000, chunk_seconds=chunk_seconds),
        random.Random(2),
    )
    arrivals = sorted(
        (Arrival(a.chunk, a.at + rng.uniform(0, 0.28)) for a in create_live_arrivals(track)),
        key=lambda a: a.at,
    )
    assert run_stage([item if is_live else item.chunk for item in arrivals]) == run_stage(track)


def test_the_first_packet_may_be_overtaken():
    track = create_audio_chunks(concatenate_audio("sentence", 1))
    assert run_stage([track[1], track[0], *track[2:]]) == run_stage(track)


def test_packets_in_order_are_never_held():
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    for item in create_live_arrivals(TRACK[:30]):
        run_stage([item], stage, state)
        assert state.tracks["caller"].clock == pytest.approx(item.at)


def test_a_held_packet_survives_storage_and_is_released_by_a_tick():
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    assert run_stage(create_live_arrivals([*TRACK[:5], TRACK[6]]), stage, state) == []
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=SegmentState)
    assert state.next_timer_time == pytest.approx(1.0)
    assert get_status_codes(run_stage([Tick(state.next_timer_time)], stage, state)) == ["audio_lost"]


@pytest.mark.parametrize(
    "fields", [{"tags": {"id": 2**64}}, {"started_at": datetime.fromisoformat("0001-01-01T00:00+14:00")}]
)
def test_a_held_packet_can_be_stored_with_any_metadata(fields):
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    run_stage([TRACK[0], replace(TRACK[2], **fields)], stage, state)
    assert state.tracks["caller"].held_chunks
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=SegmentState) == state


def test_a_pause_releases_held_packets_and_no_late_packet_fills_its_gap():
    outputs = run_stage([*TRACK[:20], *TRACK[21:24], PAUSE, RESUME, TRACK[27], *TRACK[24:27], *TRACK[28:50]])
    assert get_spans(outputs) == approx_spans([(1, 2.4), (2.7, 4.1)], 0.09)


def test_paused_audio_is_dropped_when_it_is_resent_after_a_clock_restart():
    paused = create_audio_chunks(
        add_noise(concatenate_audio("card", 65)), start_seconds=2, rate=8_000, chunk_seconds=1
    )
    outputs = run_stage([*create_audio_chunks(concatenate_audio(2)), PAUSE, *paused, RESUME, *paused, END])
    assert filter_by_type(UtteranceSegment, outputs) == []


@pytest.mark.parametrize("seconds", [2, 8, 30])
def test_a_stalled_clock_is_reanchored_on_arrival_time_and_reported(seconds):
    outputs = run_stage(delay_arrivals(create_live_arrivals(TRACK), 5, lambda at: at + seconds))
    assert get_spans(outputs) == approx_spans([(1, 4.1), (5.6 + seconds, 8.78 + seconds)])
    [status] = [s for s in filter_by_type(StatusSegment, outputs) if s.code == "clock_restarted"]
    assert f"stalled for {seconds}.0 s" in status.message


def test_tracks_that_stall_together_get_the_same_offset():
    other = [replace(chunk, speaker="desk", data=bytes(len(chunk.data))) for chunk in TRACK]
    arrivals = delay_arrivals(create_live_arrivals(TRACK), 5, lambda at: at + 8) + delay_arrivals(
        create_live_arrivals(other), 5, lambda at: at + 8.1
    )
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    run_stage(sorted(arrivals, key=lambda item: item.at), stage, state)
    assert [track.offset for track in state.tracks.values()] == [pytest.approx(8)] * 2


def test_a_burst_that_recovers_only_part_of_a_stall_is_reanchored_by_the_rest():
    outputs = run_stage(delay_arrivals(create_live_arrivals(TRACK), 4.5, lambda at: max(at + 6, 11.5)))
    assert get_spans(outputs)[-1:] == approx_spans([(11.6, 14.78)], 0.25)


@pytest.mark.parametrize(
    "get_arrival_time",
    [lambda at: max(at, 8), lambda at: 13, lambda at: 8 + (at - 5) / 1.5, lambda at: 8 + (at - 5) * 1.5],
    ids=["burst", "backlog", "faster than real time", "slower than real time"],
)
def test_delayed_packets_that_are_not_paced_in_real_time_keep_their_times(get_arrival_time):
    assert run_stage(
        [*delay_arrivals(create_live_arrivals(TRACK), 5, get_arrival_time), Tick(16)]
    ) == run_stage(TRACK)


def test_a_fast_replay_that_is_throttled_keeps_its_times():
    arrivals = [Arrival(chunk, chunk.start / 20 if chunk.start < 5 else chunk.start + 3) for chunk in TRACK]
    assert run_stage(arrivals) == run_stage(TRACK)
