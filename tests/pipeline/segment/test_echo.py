"""Echo of one speaker on another's track."""

import numpy as np
import pytest

from erc_stream.media.audio import decode_samples, to_waveform
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import UtteranceSegment
from tests.pipeline.segment.driver import END, approx_spans, create_text_chunk, get_spans, run_stage
from tests.support.audio import (
    TEST_SAMPLE_RATE,
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    interleave_chunks,
    load_speech,
)
from tests.support.output_filters import filter_by_type, get_status_codes


def create_echo(sound, gain_db, lag_seconds, reverberation_seconds=0.0):
    """`sound` through a room response that has half of its energy in the tail."""
    times = np.arange(1, round(reverberation_seconds * TEST_SAMPLE_RATE)) / TEST_SAMPLE_RATE
    tail = np.random.default_rng(0).normal(size=len(times)) * 0.001 ** (times / (reverberation_seconds or 1))
    response = np.concatenate(
        (np.zeros(round(lag_seconds * TEST_SAMPLE_RATE)), [1], tail / (np.linalg.norm(tail) or 1))
    )
    response *= 10 ** (gain_db / 20) / np.linalg.norm(response)
    size = 2 ** (len(sound) + len(response)).bit_length()
    return np.fft.irfft(np.fft.rfft(sound, size) * np.fft.rfft(response, size))[: len(sound)]


def create_call(customer, agent, *echo_path, chunk_seconds=0.1, **fields):
    length = max(len(customer), len(agent))
    customer, agent = (np.pad(sound, (0, length - len(sound))) for sound in (customer, agent))
    mixed = add_noise(concatenate_audio(customer + create_echo(agent, *echo_path)), -70)
    return interleave_chunks(
        create_audio_chunks(mixed, chunk_seconds=chunk_seconds, **fields),
        create_audio_chunks(add_noise(agent, -70, 1), "desk", "agent", chunk_seconds=chunk_seconds, **fields),
    )


def get_utterances(outputs, speaker="caller"):
    return [segment for segment in filter_by_type(UtteranceSegment, outputs) if segment.speaker == speaker]


@pytest.mark.parametrize(
    "echo_path", [(-12, 0.04, 0.3), (-12, 0.5), (-20, 0.0), (-20, 0.15, 0.5), (-30, 0.3)]
)
def test_echo_is_reported_and_makes_no_customer_turn(echo_path):
    sent = create_call(
        concatenate_audio(5.5, "sentence", 3),
        concatenate_audio(1, "reply", 5.5, "no"),
        *echo_path,
        rate=8_000,
    )
    outputs = run_stage([*sent, END])
    assert get_status_codes(outputs) == ["echo_detected"]
    assert get_spans(get_utterances(outputs)) == approx_spans([(5.5, 8.6)])
    assert [segment.role for segment in get_utterances(outputs, "desk")] == ["agent"] * 2


@pytest.mark.parametrize("gain_db", [-12, -30])
def test_the_customers_words_are_kept_when_both_speak(gain_db):
    customer = concatenate_audio(4, "sentence", 6)
    outputs = run_stage([*create_call(customer, concatenate_audio(1, "monologue"), gain_db, 0.2, 0.3), END])
    [segment] = get_utterances(outputs)
    assert get_spans([segment]) == approx_spans([(4, 7.1)], 0.3)
    waveform = to_waveform(decode_samples(segment.audio))
    first = round((segment.start - 0.2) * TEST_SAMPLE_RATE)
    assert np.corrcoef(waveform, customer[first : first + len(waveform)])[0, 1] > 0.95


def test_echo_that_follows_the_customers_words_does_not_delay_their_turn():
    sent = create_call(
        concatenate_audio(5.5, "sentence"), concatenate_audio(1, "reply", 4.5, "monologue"), -15, 0.1, 0.3
    )
    outputs = run_stage([chunk for chunk in sent if chunk.start < 9.6])
    assert get_spans(get_utterances(outputs)) == approx_spans([(5.5, 8.6)])


def test_an_utterance_waits_for_the_reference_when_chunks_are_long():
    sent = create_call(
        concatenate_audio(11, "sentence", 1), concatenate_audio(6, "reply"), -20, 0.2, chunk_seconds=5
    )
    assert get_spans(get_utterances(run_stage([*sent, END]))) == approx_spans([(11, 14.1)])


def test_a_track_that_stops_delays_the_others_utterance_by_half_a_second_at_most():
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    [agent] = create_audio_chunks(concatenate_audio(0.5), "desk", "agent", chunk_seconds=5)
    [customer] = create_audio_chunks(concatenate_audio(1, "sentence", 0.9), chunk_seconds=5)
    assert run_stage([Arrival(agent, 5), Arrival(customer, 5)], stage, state) == []
    assert state.next_timer_time == 5.5


def test_supplied_text_takes_no_voice_from_echo():
    sent = create_call(
        concatenate_audio(5.5, "sentence", 1), concatenate_audio(1, "reply"), -15, 0.3, transcribe=False
    )
    turns = [
        create_text_chunk("echo", speaker="caller", start=1.3, end=4.5),
        create_text_chunk("own", speaker="caller", start=5.5, end=8.6),
    ]
    echo, own = get_utterances(run_stage([*sent, *turns]))
    assert echo.audio == b""
    assert len(own.audio) > 3 * TEST_SAMPLE_RATE * 2


def test_a_quiet_customer_who_talks_over_the_agent_is_no_echo():
    customer = 0.1 * concatenate_audio(2, "sentence", 1, "no", 1)
    outputs = run_stage([*create_call(customer, load_speech("monologue"), -200, 0), END])
    assert get_status_codes(outputs) == []
    assert len(get_utterances(outputs)) == 2


def test_an_echo_path_that_changes_is_estimated_again():
    before = create_call(concatenate_audio(6), concatenate_audio(1, "reply"), -30, 0.1)
    after = create_call(
        concatenate_audio(5.5, "sentence", 1), concatenate_audio(1, "reply"), -12, 0.4, 0.3, start_seconds=6
    )
    assert get_spans(get_utterances(run_stage([*before, *after, END]))) == approx_spans([(11.5, 14.6)])
