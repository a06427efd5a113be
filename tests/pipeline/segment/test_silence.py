import pytest

from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import SilenceSegment
from tests.pipeline.segment.driver import (
    PAUSE,
    RESUME,
    approx_spans,
    create_live_arrivals,
    create_text_chunk,
    run_stage,
)
from tests.support.audio import (
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    create_music,
    create_silence,
    interleave_chunks,
)
from tests.support.output_filters import filter_by_type


def create_silent_chunks(seconds, start_seconds=0.0, **fields):
    return create_audio_chunks(
        create_silence(seconds), start_seconds=start_seconds, rate=8_000, chunk_seconds=0.5, **fields
    )


def get_silence_spans(inputs):
    return [(segment.start, segment.end) for segment in filter_by_type(SilenceSegment, run_stage(inputs))]


SPEECH_CHUNKS = create_audio_chunks(
    concatenate_audio("sentence", 1)[: 4 * 16_000], rate=8_000, chunk_seconds=0.5
)  # speech ends at 3.1 s


def test_a_silence_is_reported_as_it_grows_but_not_before_anyone_has_spoken():
    assert get_silence_spans([*SPEECH_CHUNKS, *create_silent_chunks(10, start_seconds=4)]) == approx_spans(
        [(3.1, 8.1), (3.1, 13.1)]
    )
    assert get_silence_spans(create_silent_chunks(12)) == []


def test_an_utterance_that_is_still_open_is_no_silence():
    other = create_audio_chunks(
        concatenate_audio(6, "monologue")[: 16 * 16_000], "desk", "agent", chunk_seconds=0.5
    )
    assert (
        get_silence_spans(
            interleave_chunks([*SPEECH_CHUNKS, *create_silent_chunks(12, start_seconds=4)], other)
        )
        == []
    )


def test_hold_music_is_silence():
    assert (
        get_silence_spans(
            create_audio_chunks(
                add_noise(concatenate_audio("sentence", 1, create_music(17))), chunk_seconds=1
            )
        )[-1][1]
        > 13
    )


@pytest.mark.parametrize("is_forwarded", [True, False])
def test_paused_time_is_not_counted(is_forwarded):
    during = create_silent_chunks(20, start_seconds=4) if is_forwarded else []
    assert get_silence_spans(
        [*SPEECH_CHUNKS, PAUSE, *during, RESUME, *create_silent_chunks(7, start_seconds=24)]
    ) == approx_spans([(24.3, 29.3)], 0.3)


def test_time_in_which_a_track_has_stopped_is_not_counted():
    other = [
        *create_silent_chunks(4, speaker="desk"),
        *create_silent_chunks(7, start_seconds=30, speaker="desk"),
    ]
    assert get_silence_spans(
        create_live_arrivals(
            interleave_chunks([*SPEECH_CHUNKS, *create_silent_chunks(33, start_seconds=4)], other)
        )
    ) == approx_spans([(30.5, 35.5)], 0.3)


def test_live_text_is_given_time_to_arrive_and_asks_for_its_ticks():
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    run_stage([Arrival(create_text_chunk("Hello", start=1, end=3), 100)], stage, state)
    assert state.next_timer_time == 120
    [first] = run_stage([Tick(state.next_timer_time)], stage, state)
    assert (first.start, first.end, state.next_timer_time) == (3, 8, 125)
    run_stage([Arrival(PAUSE, 121)], stage, state)
    assert (
        filter_by_type(SilenceSegment, run_stage([Tick(300), Arrival(RESUME, 400), Tick(419)], stage, state))
        == []
    )
    assert state.next_timer_time == 420


def test_text_without_times_has_no_silences():
    assert get_silence_spans([Arrival(create_text_chunk("Hello"), 1), Tick(300)]) == []
