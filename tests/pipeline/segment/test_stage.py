import random

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from erc_stream.pipeline.segment.conversation import MAX_SPEAKERS
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.pipeline.stage import Reject
from erc_stream.records.segments import EndSegment, StatusSegment, UtteranceSegment
from tests.pipeline.segment.driver import (
    END,
    PAUSE,
    RESUME,
    TWO_UTTERANCE_SPANS,
    TWO_UTTERANCES,
    approx_spans,
    create_live_arrivals,
    create_text_chunk,
    get_spans,
    run_stage,
)
from tests.support.audio import (
    TEST_SAMPLE_RATE,
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    create_music,
    create_noise,
    create_tone,
    interleave_chunks,
    load_speech,
)
from tests.support.output_filters import filter_by_type, get_status_codes


def test_each_utterance_is_a_numbered_segment():
    outputs = run_stage([*create_audio_chunks(TWO_UTTERANCES), END])
    assert get_spans(outputs) == approx_spans(TWO_UTTERANCE_SPANS)
    assert [(segment.epoch, segment.number) for segment in outputs] == [(7, 1), (7, 2), (7, 3)]
    assert isinstance(outputs[-1], EndSegment)


@settings(max_examples=12)
@given(st.floats(0.007, 12), st.sampled_from([8_000, 11_025, 16_000, 44_100]))
def test_chunk_length_changes_nothing(chunk_seconds, rate):
    assert run_stage(
        create_audio_chunks(TWO_UTTERANCES, rate=rate, chunk_seconds=chunk_seconds)
    ) == run_stage(create_audio_chunks(TWO_UTTERANCES, rate=rate))


def test_a_state_stored_after_every_chunk_gives_the_same_segments():
    stage, outputs = SegmentStage(), []
    state = stage.create_state("call", 7)
    for item in create_live_arrivals(create_audio_chunks(TWO_UTTERANCES, rate=8_000, encoding="alaw")):
        [(state, new)] = stage([(state, [item])])
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=SegmentState)
        outputs += new
    assert len(outputs) == 2
    assert outputs == run_stage(create_audio_chunks(TWO_UTTERANCES, rate=8_000, encoding="alaw"))


def test_speech_at_the_very_start_and_end_is_kept():
    assert get_spans(run_stage([*create_audio_chunks(load_speech("sentence")), END])) == approx_spans(
        [(0.0, 3.1)]
    )


@pytest.mark.parametrize("db", [-50, -35])
def test_steady_noise_does_not_hold_an_utterance_open(db):
    assert get_spans(
        run_stage(create_audio_chunks(add_noise(concatenate_audio(3, "sentence", 1.5, "reply", 1), db)))
    ) == approx_spans(np.array(TWO_UTTERANCE_SPANS) + 2, 0.3)


def create_breath(seed):
    return create_noise(1.2, -28, seed, (300, 2_500)) * np.hanning(round(1.2 * TEST_SAMPLE_RATE))


NON_SPEECH_SOUNDS = {
    "music": lambda: create_music(30),
    "ringing": lambda: concatenate_audio(*[concatenate_audio(create_tone(2, 440, 480), 4)] * 3),
    "double ringing": lambda: concatenate_audio(
        *[concatenate_audio(create_tone(0.4, 400, 450), 0.2, create_tone(0.4, 400, 450), 2)] * 4
    ),
    "key tones": lambda: concatenate_audio(
        *(
            concatenate_audio(create_tone(0.12, low, high), 0.1)
            for low in (697, 770, 852, 941)
            for high in (1209, 1336, 1477)
        )
    ),
    "breathing": lambda: concatenate_audio(*(concatenate_audio(create_breath(seed), 1) for seed in range(8))),
    "loud noise": lambda: create_noise(10, -15),
}


@pytest.mark.parametrize("name", NON_SPEECH_SOUNDS)
@pytest.mark.parametrize("rate", [8_000, 16_000])
def test_music_tones_and_breathing_make_no_segment(name, rate):
    [only] = run_stage(
        [*create_audio_chunks(add_noise(concatenate_audio(0.5, NON_SPEECH_SOUNDS[name]())), rate=rate), END]
    )
    assert isinstance(only, EndSegment)


def test_music_that_runs_into_speech_is_no_talk_time():
    assert get_spans(
        run_stage(create_audio_chunks(add_noise(concatenate_audio(create_music(6), "sentence", 1))))
    ) == approx_spans([(6.0, 9.1)], 0.3)


def test_a_track_that_stops_sending_closes_its_utterance_on_a_tick():
    stage = SegmentStage()
    [(state, outputs)] = stage(
        [
            (
                stage.create_state("call", 7),
                create_live_arrivals(create_audio_chunks(add_noise(concatenate_audio(1, "sentence")))),
            )
        ]
    )
    assert outputs == []
    assert state.next_timer_time == pytest.approx(4.1 + 0.1 + 0.5, abs=0.1)
    assert run_stage([Tick(state.next_timer_time - 0.01)], stage, state) == []
    assert get_spans(run_stage([Tick(state.next_timer_time)], stage, state)) == approx_spans([(1.0, 4.1)])

    later = run_stage(
        [
            Tick(60),
            *create_live_arrivals(
                create_audio_chunks(add_noise(concatenate_audio("reply", 1)), start_seconds=184)
            ),
        ],
        stage,
        state,
    )
    assert get_status_codes(later) == ["no_audio", "audio_resumed"]
    assert get_spans(later) == approx_spans([(184, 187.18)])


def test_long_chunks_are_not_taken_for_a_stopped_track():
    assert get_spans(
        run_stage(create_live_arrivals(create_audio_chunks(TWO_UTTERANCES, chunk_seconds=2)))
    ) == approx_spans(TWO_UTTERANCE_SPANS)


def test_resent_and_overlapping_packets_double_nothing():
    track, rng = create_audio_chunks(TWO_UTTERANCES, chunk_seconds=0.02), random.Random(1)
    sent = [copy for index, chunk in enumerate(track) for copy in (chunk, track[rng.randint(0, index)])]
    assert run_stage(sent) == run_stage(track)
    assert run_stage([*track[:150], *create_audio_chunks(TWO_UTTERANCES, chunk_seconds=0.37)]) == run_stage(
        track
    )


def test_dropped_packets_keep_the_times_and_are_reported():
    track, rng = create_audio_chunks(TWO_UTTERANCES, chunk_seconds=0.02), random.Random(1)
    delivered = [chunk for chunk in track[:-1] if rng.random() > 0.05] + track[-1:]
    outputs = run_stage([*delivered, END])
    assert get_spans(outputs) == approx_spans(TWO_UTTERANCE_SPANS)
    assert get_status_codes(outputs) == ["audio_lost"] * 2
    reported = sum(float(status.message.split()[0]) for status in filter_by_type(StatusSegment, outputs))
    assert reported == pytest.approx(0.02 * (len(track) - len(delivered)))


def test_packets_delayed_and_flushed_keep_their_times():
    sent = [
        Arrival(item.chunk, 4.5) if 2.5 < item.at < 4.5 else item
        for item in create_live_arrivals(create_audio_chunks(TWO_UTTERANCES))
    ]
    outputs = run_stage(sent)
    assert get_spans(outputs) == approx_spans([(1.0, 2.5), (2.5, 4.1), TWO_UTTERANCE_SPANS[1]])
    assert get_status_codes(outputs) == []


def test_a_gap_takes_no_memory():
    stage = SegmentStage()
    state = stage.create_state("call", 7)
    outputs = run_stage(
        [
            *create_audio_chunks(TWO_UTTERANCES[: 2 * TEST_SAMPLE_RATE]),
            *create_audio_chunks(TWO_UTTERANCES[2 * TEST_SAMPLE_RATE :], start_seconds=3_002),
        ],
        stage,
        state,
    )
    assert get_status_codes(outputs) == ["audio_lost"]
    assert get_spans(outputs) == approx_spans([(1, 2), (3_002, 3_004.1), (3_005.6, 3_008.78)])
    without_gap = stage.create_state("call", 8)
    run_stage(create_audio_chunks(TWO_UTTERANCES), stage, without_gap)
    assert sum(map(len, state.buffers.values())) == sum(map(len, without_gap.buffers.values()))


@pytest.mark.parametrize("before", [0, 100])
@pytest.mark.parametrize("chunk_seconds", [0.01, 0.1])
def test_a_clock_that_restarts_at_zero_is_rebased_and_reported(before, chunk_seconds):
    first = concatenate_audio(2.5, "sentence", 1)
    outputs = run_stage(
        [
            *create_audio_chunks(first, start_seconds=before, chunk_seconds=chunk_seconds),
            *create_audio_chunks(concatenate_audio(1.5, "reply", 1), chunk_seconds=chunk_seconds),
        ]
    )
    assert get_status_codes(outputs) == ["clock_restarted"]
    assert get_spans(outputs) == approx_spans(np.array([(2.5, 5.6), (8.1, 11.28)]) + before)


def test_tracks_that_reconnect_together_stay_synchronized():
    before = interleave_chunks(
        create_audio_chunks(concatenate_audio(1, "sentence", 66)),
        create_audio_chunks(concatenate_audio(70.1), "desk", "agent"),
    )
    after = interleave_chunks(
        create_audio_chunks(concatenate_audio(1, "reply", 5)),
        create_audio_chunks(concatenate_audio(5, "sentence", 1), "desk", "agent"),
    )
    outputs = run_stage(before + after)
    assert get_status_codes(outputs) == ["clock_restarted"] * 2
    assert get_spans(outputs) == approx_spans([(1, 4.1), (71.1, 74.28), (75.1, 78.2)])


def test_a_jump_of_over_an_hour_is_a_restart():
    outputs = run_stage(
        [
            *create_audio_chunks(concatenate_audio("sentence", 1)),
            *create_audio_chunks(concatenate_audio("reply", 1), start_seconds=1_700_000_000),
        ]
    )
    assert get_status_codes(outputs) == ["clock_restarted"]
    assert get_spans(outputs) == approx_spans([(0, 3.1), (4.1, 7.28)])


def test_a_call_resent_from_zero_is_no_restart():
    assert run_stage(
        [*create_audio_chunks(TWO_UTTERANCES), *create_audio_chunks(TWO_UTTERANCES, chunk_seconds=0.07)]
    ) == run_stage(create_audio_chunks(TWO_UTTERANCES))


def test_a_short_pause_closes_only_a_long_utterance():
    sound = add_noise(concatenate_audio("sentence", 0.35, "reply", 0.35, "sentence", 0.35, "reply", 1))
    assert get_spans(run_stage(create_audio_chunks(sound))) == approx_spans([(0, 10.08), (10.43, 13.61)])


@pytest.mark.parametrize(("gain", "turn_count"), [(0.1, 2), (0.004, 1)])
def test_background_speech_far_under_the_speakers_voice_is_no_utterance(gain, turn_count):
    assert (
        len(
            get_spans(
                run_stage(
                    create_audio_chunks(concatenate_audio("sentence", 1, gain * load_speech("thank-you"), 1))
                )
            )
        )
        == turn_count
    )


def test_ten_minutes_without_a_pause_are_cut_at_quiet_points_in_bounded_state():
    sound = np.tile(concatenate_audio("monologue", 0.1), 52)
    stage, outputs, max_state_bytes = SegmentStage(), [], 0
    state = stage.create_state("call", 7)
    for chunk in [*create_audio_chunks(sound, chunk_seconds=1), END]:
        outputs += run_stage([chunk], stage, state)
        max_state_bytes = max(max_state_bytes, len(msgspec.msgpack.encode(state)))
    utterance_spans = get_spans(outputs)
    assert utterance_spans[-1, 1] > 600
    assert (utterance_spans[1:, 0] - utterance_spans[:-1, 1] < 0.3).all()
    assert all(
        len(segment.audio) <= 15 * TEST_SAMPLE_RATE * 2
        for segment in filter_by_type(UtteranceSegment, outputs)
    )
    assert sum(len(segment.audio) for segment in filter_by_type(UtteranceSegment, outputs)) <= 2 * len(sound)
    for end in utterance_spans[:-1, 1]:
        assert (
            sound[round((end - 0.02) * TEST_SAMPLE_RATE) : round((end + 0.02) * TEST_SAMPLE_RATE)].std()
            < sound.std() / 3
        )
    assert max_state_bytes < 560_000


@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (0.6, 0), (1, 0.013), (-1, 0)])
def test_copied_channels_are_one_unknown_speaker(gain, delay):
    mix = concatenate_audio(1, "no", 1, "sentence", 1, "reply", 1)
    copy = add_noise(gain * concatenate_audio(delay, mix), seed=1)
    outputs = run_stage(
        [
            *interleave_chunks(
                create_audio_chunks(add_noise(mix)), create_audio_chunks(copy, "desk", "agent")
            ),
            END,
        ]
    )
    assert get_status_codes(outputs) == ["channels_copied"]
    assert [(s.speaker, s.role) for s in filter_by_type(UtteranceSegment, outputs)] == [
        ("caller", "unknown")
    ] * 3


def test_an_agents_voice_leaking_into_the_customers_line_is_not_the_customers():
    agent = concatenate_audio(1, "reply", 5)
    customer = concatenate_audio(1.02, 0.05 * load_speech("reply"), 0.88, "sentence", 1)
    outputs = run_stage(
        interleave_chunks(
            create_audio_chunks(add_noise(customer, -75)),
            create_audio_chunks(add_noise(agent, seed=1), "desk", "agent"),
        )
    )
    assert [segment.role for segment in filter_by_type(UtteranceSegment, outputs)] == ["agent", "customer"]
    assert get_status_codes(outputs) == ["echo_detected"]


def test_two_people_who_talk_at_once_are_not_copies():
    outputs = run_stage(
        interleave_chunks(
            create_audio_chunks(concatenate_audio(1, "sentence", 1)),
            create_audio_chunks(concatenate_audio(1, "reply", 1), "desk", "agent"),
        )
    )
    assert sorted(segment.role for segment in outputs) == ["agent", "customer"]


def test_a_role_is_kept_until_it_changes_and_a_change_closes_the_utterance():
    track = create_audio_chunks(add_noise(concatenate_audio(1, "sentence", 1)), role=None)
    track[0], track[25] = replace(track[0], role="customer"), replace(track[25], role="agent")
    outputs = run_stage([*track[:30], track[0], *track[30:]])
    assert [segment.role for segment in outputs] == ["customer", "agent"]
    assert get_spans(outputs) == approx_spans([(1, 2.5), (2.5, 4.1)])


def test_nothing_passes_between_pause_and_resume_even_if_resent():
    track = create_audio_chunks(add_noise(concatenate_audio("sentence", 0.2, "card", 0.5, "reply", 1)))
    secret = create_text_chunk("4111", id="t")
    outputs = run_stage([*track[:32], PAUSE, PAUSE, *track[32:80], secret, RESUME, secret, *track[32:]])
    assert get_status_codes(outputs) == ["paused", "resumed"]
    assert get_spans(outputs) == approx_spans([(0, 3.1), (8.31, 11.49)])


def test_a_pause_in_which_nothing_is_sent_is_no_loss():
    inputs = [
        *create_live_arrivals(create_audio_chunks(concatenate_audio(1))),
        Arrival(PAUSE, 1),
        Tick(50),
        Arrival(RESUME, 60),
    ]
    assert get_status_codes(
        run_stage(
            [*inputs, *create_live_arrivals(create_audio_chunks(concatenate_audio(1), start_seconds=60))]
        )
    ) == ["paused", "resumed"]


def test_text_resends_are_dropped_by_speaker_and_id():
    sent = [
        create_text_chunk("a", id=1),
        create_text_chunk("a", id="1"),
        create_text_chunk("b", id=1, speaker="desk"),
        create_text_chunk("c"),
        create_text_chunk("c"),
        create_text_chunk(" "),
    ]
    assert [segment.text for segment in run_stage(sent)] == ["a", "b", "c", "c"]


def test_text_without_times_is_placed_at_the_latest_time():
    assert get_spans(
        run_stage(
            [
                create_text_chunk("a"),
                create_text_chunk("b", start=2, end=3),
                create_text_chunk("c"),
                create_text_chunk("d", start=5),
            ]
        )
    ).tolist() == [
        [0, 0],
        [2, 3],
        [3, 3],
        [5, 5],
    ]


def test_chunks_are_late_for_ten_minutes_after_the_end_and_then_start_a_new_conversation():
    outputs = run_stage(
        [
            create_text_chunk("a"),
            END,
            END,
            Arrival(create_text_chunk("b"), 599),
            Arrival(create_text_chunk("c"), 600),
        ]
    )
    assert outputs[2] == Reject("call", 3, "late: the conversation has ended")
    assert (outputs[3].text, outputs[3].epoch, outputs[3].number) == ("c", 8, 1)


def test_a_conversation_with_no_end_times_out_and_may_go_on_at_once():
    outputs = run_stage([create_text_chunk("a"), Tick(599), Tick(600), Arrival(create_text_chunk("b"), 601)])
    assert [type(output) for output in outputs] == [
        UtteranceSegment,
        StatusSegment,
        EndSegment,
        StatusSegment,
        UtteranceSegment,
    ]
    assert get_status_codes(outputs) == ["timed_out", "state_reset"]


def test_a_pause_persists_across_a_timeout():
    assert filter_by_type(UtteranceSegment, run_stage([PAUSE, Arrival(create_text_chunk("4111"), 700)])) == []


def test_a_lost_state_is_reported_first():
    stage = SegmentStage()
    assert get_status_codes(
        run_stage(
            [create_text_chunk("a"), create_text_chunk("b")], stage, stage.create_state("call", 7, lost=True)
        )
    ) == ["state_reset"]


def test_one_speaker_too_many_is_refused_alone():
    outputs = run_stage(
        [create_text_chunk("a", speaker=str(number)) for number in [*range(MAX_SPEAKERS + 1), 0]]
    )
    assert [reject.index for reject in filter_by_type(Reject, outputs)] == [MAX_SPEAKERS]
    assert len(filter_by_type(UtteranceSegment, outputs)) == MAX_SPEAKERS + 1


CHUNK_STRATEGY = st.builds(
    lambda first, length, **fields: create_audio_chunks(
        TWO_UTTERANCES[first : first + length], chunk_seconds=10, **fields
    )[0],
    first=st.integers(0, len(TWO_UTTERANCES) - 100),
    length=st.integers(50, 40_000),
    start_seconds=st.sampled_from([0, 0.3, 1, 2.5, 2.51, 4, 70, 5_000]),
    rate=st.sampled_from([8_000, 8_000, 22_050]),
    speaker=st.sampled_from(["caller", "caller", "desk"]),
    role=st.sampled_from([None, None, "agent"]),
)


@settings(max_examples=150)
@given(
    st.lists(
        st.one_of(CHUNK_STRATEGY, CHUNK_STRATEGY, st.sampled_from([PAUSE, RESUME, Tick(20)])), max_size=12
    )
)
def test_any_order_of_chunks_gives_well_formed_segments(inputs):
    outputs = run_stage([*inputs, END])
    assert [segment.number for segment in outputs] == list(range(1, len(outputs) + 1))
    for segment in filter_by_type(UtteranceSegment, outputs):
        assert 0 <= segment.start <= segment.end
        assert 0 < len(segment.audio) <= 15 * TEST_SAMPLE_RATE * 2
