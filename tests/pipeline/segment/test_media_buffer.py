"""Video chunks, and audio that is not to be transcribed."""

from io import BytesIO

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image

from erc_stream import TextChunk, VideoChunk
from erc_stream.media.audio import decode_samples, to_waveform
from erc_stream.pipeline.segment import media_buffer
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.silero_vad import SileroVad
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.pipeline.stage import Reject
from erc_stream.records.fields import MAX_NAME_LENGTH, MAX_TEXT_LENGTH
from erc_stream.records.segments import UtteranceSegment
from tests.media.images import create_noise_image, encode_image
from tests.pipeline.segment.driver import END, PAUSE, RESUME, TWO_UTTERANCES
from tests.support.audio import (
    TEST_SAMPLE_RATE,
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    interleave_chunks,
)
from tests.support.output_filters import filter_by_type, get_status_codes

SILERO_VAD = SileroVad()


def run_and_store(inputs, state=None):
    stage = SegmentStage(silero_vad=SILERO_VAD)
    inputs = [item if isinstance(item, Arrival | Tick) else Arrival(item) for item in inputs]
    [(state, outputs)] = stage([(state or stage.create_state("call", 7), inputs)])
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=SegmentState), outputs


def get_utterances(inputs):
    return filter_by_type(UtteranceSegment, run_and_store(inputs)[1])


def count_buffered_bytes(state):
    return sum(len(value) for key, value in state.buffers.items() if key.startswith("kept:"))


def create_timed_text(start, end, content="hello", speaker="caller", **fields):
    return TextChunk(conversation="call", speaker=speaker, text=content, start=start, end=end, **fields)


def create_untranscribed_audio(sound, **fields):
    return create_audio_chunks(sound, transcribe=False, **fields)


def create_video_chunk(time, data=None, speaker="caller", role="customer"):
    """Without `data`, its brightness encodes its time."""
    data = encode_image(Image.new("L", (16, 16), round(10 * time) % 256), "PNG") if data is None else data
    return VideoChunk(conversation="call", speaker=speaker, role=role, start=time, data=data)


def create_video_chunks(seconds, **fields):
    return [create_video_chunk(tenth / 10, **fields) for tenth in range(10 * seconds)]


def get_frame_times(segment):
    return [Image.open(BytesIO(data)).getpixel((8, 8))[0] / 10 for data in segment.frames]


def test_an_utterance_takes_four_frames_spread_over_it():
    state, outputs = run_and_store(
        interleave_chunks(create_audio_chunks(TWO_UTTERANCES), create_video_chunks(10))
    )
    first, second = filter_by_type(UtteranceSegment, outputs)
    assert get_frame_times(first) == pytest.approx([1.3, 2.1, 2.9, 3.7], abs=0.45)
    assert get_frame_times(second) == pytest.approx([6.0, 6.8, 7.6, 8.4], abs=0.45)
    assert len(state.tracks["caller"].frames) <= 4


def test_a_short_turn_between_two_frames_takes_them_and_a_far_one_takes_none():
    adjacent, distant = get_utterances(
        [
            create_video_chunk(1),
            create_video_chunk(2),
            create_timed_text(1.4, 1.6),
            create_video_chunk(9),
            create_timed_text(5, 6),
        ]
    )
    assert (get_frame_times(adjacent), get_frame_times(distant)) == ([1, 2], [])


@pytest.mark.parametrize("role", ["agent", "unknown", None])
def test_nothing_is_kept_of_an_agent_or_an_unknown_speaker(role):
    sent = interleave_chunks(
        create_untranscribed_audio(TWO_UTTERANCES, role=role), create_video_chunks(10, role=role)
    )
    state, outputs = run_and_store(
        [*sent, create_video_chunk(10, b"not even opened", role=role), create_timed_text(1, 4.1)]
    )
    assert [(segment.audio, segment.frames) for segment in outputs] == [(b"", ())]
    assert count_buffered_bytes(state) == 0


def test_media_is_discarded_at_a_change_of_role():
    sent = interleave_chunks(create_untranscribed_audio(TWO_UTTERANCES), create_video_chunks(10))
    state, [segment] = run_and_store([*sent, create_timed_text(1, 4.1, role="agent")])
    assert (segment.audio, segment.frames, count_buffered_bytes(state)) == (b"", (), 0)


def test_copied_channels_give_neither_frames_nor_a_voice():
    utterances = get_utterances(
        [
            *interleave_chunks(
                create_audio_chunks(TWO_UTTERANCES),
                create_audio_chunks(TWO_UTTERANCES, "desk", "agent"),
                create_video_chunks(10),
            ),
            END,
        ]
    )
    assert [(segment.role, segment.frames) for segment in utterances] == [("unknown", ())] * 2

    both = interleave_chunks(
        create_untranscribed_audio(TWO_UTTERANCES),
        create_untranscribed_audio(TWO_UTTERANCES, speaker="desk", role="agent"),
    )
    _, outputs = run_and_store([*both, create_timed_text(1, 4.1), create_timed_text(5.6, 8.8)])
    assert get_status_codes(outputs) == ["channels_copied"]
    assert [(s.text, s.audio) for s in filter_by_type(UtteranceSegment, outputs)] == [("hello", b"")] * 2


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not a whole JPEG or PNG"),
        (encode_image(create_noise_image(64, 64))[:900], "not a whole JPEG or PNG"),
        (encode_image(create_noise_image(8, 8), "GIF"), "not a whole JPEG or PNG"),
        (encode_image(Image.new("1", (5_000, 5_000)), "PNG"), "more pixels"),
        (encode_image(create_noise_image(8, 8)) + bytes(16_000_000), "over 16 MB"),
    ],
    ids=["empty", "cut short", "GIF", "many pixels", "many bytes"],
)
def test_a_bad_image_is_rejected_alone(data, reason):
    reject, segment = run_and_store(
        [create_video_chunk(1), create_video_chunk(1.5, data), create_video_chunk(2), create_timed_text(1, 2)]
    )[1]
    assert isinstance(reject, Reject)
    assert (reject.index, reason in reject.reason, get_frame_times(segment)) == (1, True, [1, 2])


def test_the_largest_segment_fits_a_kafka_record():
    tags = {f"{n:02}" + "😀" * (MAX_NAME_LENGTH - 2): "😀" * MAX_NAME_LENGTH for n in range(32)}
    frames = [create_video_chunk(time, encode_image(create_noise_image(960, 720))) for time in range(4)]
    sound = create_untranscribed_audio(concatenate_audio("monologue", "monologue"), chunk_seconds=5)
    [segment] = get_utterances([*sound, *frames, create_timed_text(0, 22, "😀" * MAX_TEXT_LENGTH, tags=tags)])
    assert (len(segment.frames), len(segment.audio)) == (4, 15 * TEST_SAMPLE_RATE * 2)
    assert len(msgspec.msgpack.encode(segment)) < 900_000


@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000])
def test_text_takes_the_voice_and_frames_of_its_span(rate):
    [segment] = get_utterances(
        [
            *interleave_chunks(
                create_untranscribed_audio(TWO_UTTERANCES, rate=rate), create_video_chunks(10)
            ),
            create_timed_text(5.6, 8.8),
        ]
    )
    actual, expected = (
        to_waveform(decode_samples(segment.audio)),
        TWO_UTTERANCES[round(5.4 * TEST_SAMPLE_RATE) : 9 * TEST_SAMPLE_RATE],
    )
    assert (segment.text, segment.start, segment.end) == ("hello", 5.6, 8.8)
    assert np.corrcoef(actual, expected)[0, 1] > 0.95
    assert all(5.6 <= time <= 8.8 for time in get_frame_times(segment))
    assert len(segment.frames) == 4


def test_text_over_silence_or_without_times_has_no_voice():
    outputs = get_utterances(
        [
            *create_untranscribed_audio(TWO_UTTERANCES),
            create_timed_text(4.5, 5.2),
            create_timed_text(None, None),
        ]
    )
    assert [segment.audio for segment in outputs] == [b"", b""]


def test_thirty_seconds_are_kept_for_late_text():
    sound = add_noise(concatenate_audio(1, "sentence", 55))
    sent = interleave_chunks(
        create_untranscribed_audio(sound, rate=8_000, chunk_seconds=0.5), create_video_chunks(59)[::5]
    )
    state, outputs = run_and_store([*sent[:122], create_timed_text(1, 4.1)])
    [late] = filter_by_type(UtteranceSegment, outputs)
    assert (len(late.audio), len(late.frames)) == (3.5 * TEST_SAMPLE_RATE * 2, 4)
    state, outputs = run_and_store([*sent[122:], create_timed_text(1, 4.1)], state)
    [too_late] = filter_by_type(UtteranceSegment, outputs)
    assert (too_late.text, too_late.audio, too_late.frames) == ("hello", b"", ())
    assert count_buffered_bytes(state) < 33 * 8_000 * 2 + 62 * 700


@settings(max_examples=10)
@given(st.integers(1, 97), st.integers(0, 97))
def test_text_may_come_at_any_time_and_keeps_its_order(text_index, store_index):
    audio = [Arrival(chunk, chunk.start) for chunk in create_untranscribed_audio(TWO_UTTERANCES)]
    texts = [create_timed_text(1, 4.1), create_timed_text(4.2, 5, "one moment", "desk", role="agent")]
    sent = [
        *audio[:text_index],
        *(Arrival(text, audio[text_index].at) for text in texts),
        *audio[text_index:],
    ]
    state, before = run_and_store(sent[:store_index])
    first, second = before + run_and_store(sent[store_index:], state)[1]
    assert (first.text, second.text) == ("hello", "one moment")
    assert 3.0 <= len(first.audio) / 2 / TEST_SAMPLE_RATE <= 3.5


def test_text_whose_audio_never_comes_waits_a_second():
    state, outputs = run_and_store(
        [
            Arrival(create_untranscribed_audio(TWO_UTTERANCES)[0], 0.1),
            Arrival(create_timed_text(1, 4), 0.5),
            Tick(1.4),
        ]
    )
    assert (outputs, state.next_timer_time) == ([], 1.5)
    assert [segment.text for segment in run_and_store([Tick(1.5)], state)[1]] == ["hello"]


@pytest.mark.parametrize(
    "last", [[END], [PAUSE], [create_timed_text(9, 9, role="agent")], [create_timed_text(5, 6)] * 16]
)
def test_waiting_text_is_never_lost(last):
    first = get_utterances(
        [create_untranscribed_audio(TWO_UTTERANCES)[0], create_timed_text(1, 4, "first"), *last]
    )[0]
    assert (first.text, first.role) == ("first", "customer")


def test_nothing_is_kept_during_a_pause_or_when_it_is_sent_again():
    sent = interleave_chunks(create_untranscribed_audio(TWO_UTTERANCES), create_video_chunks(10))
    state, _ = run_and_store([*sent[:20], PAUSE, *sent[20:100]])
    assert count_buffered_bytes(state) == 0
    during, after = filter_by_type(
        UtteranceSegment,
        run_and_store([RESUME, *sent, create_timed_text(2, 4.1), create_timed_text(5.6, 8.8)], state)[1],
    )
    assert (during.audio, during.frames) == (b"", ())
    assert after.audio and after.frames


def test_text_follows_a_restarted_clock():
    restarted_audio = add_noise(concatenate_audio(0.3, "reply", 1), seed=1)
    _, outputs = run_and_store(
        [
            *create_untranscribed_audio(TWO_UTTERANCES),
            *create_untranscribed_audio(restarted_audio),
            create_timed_text(0.3, 3.5),
        ]
    )
    assert get_status_codes(outputs) == ["clock_restarted"]
    assert outputs[-1].start == pytest.approx(len(TWO_UTTERANCES) / TEST_SAMPLE_RATE + 0.3, abs=0.1)
    assert len(outputs[-1].audio) > 3 * TEST_SAMPLE_RATE * 2


def test_kept_audio_is_appended_to_and_never_rewritten():
    state, written_bytes = None, 0
    for chunk in create_untranscribed_audio(TWO_UTTERANCES, rate=8_000):
        before = dict(state.buffers) if state else {}
        state, _ = run_and_store([chunk], state)
        assert all(state.buffers[key].startswith(old) for key, old in before.items() if "kept" in key)
        written_bytes += len(chunk.data)
    assert count_buffered_bytes(state) == written_bytes


def test_many_speakers_and_many_gaps_cannot_grow_the_state(monkeypatch):
    monkeypatch.setattr(media_buffer, "MAX_BUFFER_BYTES", 300_000)
    state, _ = run_and_store(
        [
            c
            for n in range(6)
            for c in create_untranscribed_audio(
                TWO_UTTERANCES, speaker=f"speaker-{n}", rate=8_000, chunk_seconds=5
            )
        ]
    )
    assert count_buffered_bytes(state) <= 300_000 + 32_000
    assert state.tracks["speaker-5"].blocks[0].start == 0

    [tiny_chunk] = create_untranscribed_audio(TWO_UTTERANCES[:16])
    state, _ = run_and_store([replace(tiny_chunk, start=n / 50) for n in range(450)])
    assert len(state.tracks["caller"].blocks) == 400
