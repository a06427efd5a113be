"""Pauses, timeouts and ends in the segment stage."""

from datetime import UTC, datetime

from erc_stream import EndChunk
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import EndSegment, UtteranceSegment
from tests.pipeline.segment.driver import (
    END,
    PAUSE,
    RESUME,
    TWO_UTTERANCES,
    approx_spans,
    create_text_chunk,
    get_spans,
    get_texts,
    run_stage,
)
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks, interleave_chunks
from tests.support.output_filters import filter_by_type, get_status_codes


def test_a_state_opened_paused_announces_the_pause_and_holds_it_until_resume():
    stage = SegmentStage()
    state = stage.create_state("call", 7, lost=True, paused=True)
    outputs = run_stage(
        [
            Arrival(chunk, 5_000)
            for chunk in (create_text_chunk("4111"), PAUSE, RESUME, create_text_chunk("b"))
        ],
        stage,
        state,
    )
    assert get_status_codes(outputs) == ["state_reset", "paused", "resumed"]
    assert get_texts(outputs) == ["b"]


def test_a_pause_that_persists_across_a_timeout_is_announced_in_the_new_epoch():
    outputs = run_stage([PAUSE, Tick(600), Arrival(create_text_chunk("4111"), 700)])
    assert get_status_codes([segment for segment in outputs if segment.epoch == 8]) == [
        "state_reset",
        "paused",
    ]
    assert get_texts(outputs) == []


def test_an_end_after_a_timeout_clears_the_pause_and_emits_nothing():
    outputs = run_stage([PAUSE, Tick(600), Arrival(END, 700), Arrival(create_text_chunk("new call"), 1_300)])
    assert get_status_codes(outputs) == ["paused", "timed_out"]
    assert len(filter_by_type(EndSegment, outputs)) == 1
    assert get_texts(outputs) == ["new call"]


def test_an_incomplete_end_emits_its_truncated_reason_before_the_end():
    _, status, end = run_stage(
        [create_text_chunk("a"), EndChunk(conversation="call", incomplete="x" * 10_000)]
    )
    assert (status.code, status.message, type(end)) == ("input_incomplete", "x" * 500, EndSegment)


def test_the_first_started_at_is_on_every_segment_until_the_id_is_reused():
    first, second = (datetime(2026, 5, day, tzinfo=UTC) for day in (1, 2))
    inputs = [
        create_text_chunk("a", started_at=first),
        create_text_chunk("b", started_at=second),
        Arrival(create_text_chunk("c"), 700),
    ]
    *outputs, reused = run_stage(
        [*inputs, Arrival(END, 701), Arrival(create_text_chunk("d", started_at=second), 2_000)]
    )
    assert {segment.started_at for segment in outputs} == {first}
    assert reused.started_at == second


def test_a_speakers_role_persists_across_a_timeout_but_not_an_end():
    inputs = [
        create_text_chunk("a", role="agent"),
        Arrival(create_text_chunk("b"), 700),
        Arrival(END, 701),
        Arrival(create_text_chunk("c"), 2_000),
    ]
    assert [segment.role for segment in filter_by_type(UtteranceSegment, run_stage(inputs))] == [
        "agent",
        "agent",
        "unknown",
    ]


def test_a_state_without_the_buffers_of_later_releases_continues_its_open_utterance():
    track = interleave_chunks(
        create_audio_chunks(TWO_UTTERANCES),
        create_audio_chunks(add_noise(concatenate_audio(2, "no", 7), seed=1), "desk", "agent"),
    )
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    outputs = run_stage(track[:50], stage, state)
    state.buffers = {key: data for key, data in state.buffers.items() if key.startswith(("audio:", "heard:"))}
    outputs += run_stage(track[50:], stage, state)
    assert get_spans(outputs) == approx_spans(get_spans(run_stage(track)), 0.03)
    assert get_status_codes(outputs) == []
