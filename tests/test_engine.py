import json
import re
from datetime import UTC, datetime
from math import inf
from threading import Event

import jsonschema
import msgspec
import numpy as np
import pytest
import soxr
from msgspec.structs import replace

from erc_stream import (
    EmotionEvent,
    EndChunk,
    Engine,
    InputError,
    SummaryEvent,
    TextChunk,
    TurnEvent,
)
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from tests.support.audio import (
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    create_music,
    create_noise,
    interleave_chunks,
    load_speech,
    write_audio_file,
)
from tests.support.models import RecordingRecognizer
from tests.support.output_filters import filter_by_type, get_status_codes, normalize_words
from tests.support.paths import REPOSITORY_ROOT

SENTENCE = "i was charged twice for the same order last week"
REPLY = "let me look at your account and find out what happened"


def create_engine(stage_loader, recognizer):
    config, predictor = AnalyseConfig(device="cpu"), stage_loader.load_predictor()
    return Engine.from_loader(AnalyseStageLoader(config, predictor=predictor, recognizer=recognizer))


def get_turn_texts(events):
    return [normalize_words(turn.text) for turn in filter_by_type(TurnEvent, events)]


def create_call_chunks(agent=None, first="customer", **fields):
    reply = load_speech("reply") if agent is None else agent
    times = (1, 5) if first == "customer" else (5, 1)
    return interleave_chunks(
        create_audio_chunks(add_noise(concatenate_audio(times[0], "sentence", 10 - times[0])), **fields),
        create_audio_chunks(
            add_noise(concatenate_audio(times[1], reply, 10 - times[1]), seed=1), "desk", "agent", **fields
        ),
    )


def test_a_call_gives_events_that_fit_the_schema_and_are_the_same_every_run(engine):
    events = list(engine.process(create_call_chunks(tags=["billing"])))
    assert get_turn_texts(events) == [SENTENCE, REPLY]
    schema = json.loads((REPOSITORY_ROOT / "schemas/event.schema.json").read_text())
    for event in events:
        jsonschema.validate(json.loads(msgspec.json.encode(event)), schema)
    assert events == list(engine.process(create_call_chunks(tags=["billing"])))


def test_faint_noise_with_bursts_adds_no_words(engine):
    bursts = concatenate_audio(
        *(concatenate_audio(1.8, create_noise(0.2, -30, seed) * np.hanning(3_200)) for seed in range(10))
    )
    [turn] = filter_by_type(
        TurnEvent,
        engine.process(create_audio_chunks(add_noise(concatenate_audio(bursts, 0.7, "thank-you", 1), -55))),
    )
    assert normalize_words(turn.text) == "thank you"
    assert turn.start == pytest.approx(20.7, abs=0.15)


def test_hold_music_is_no_talk_time(engine):
    [summary] = engine.process(create_audio_chunks(create_music(30), rate=8_000, encoding="mulaw"))
    assert (summary.turns, summary.talk_share) == (0, {})


@pytest.mark.parametrize("encoding", ["pcm16", "mulaw"])
def test_a_no_of_180_ms_is_one_whole_turn(engine, encoding):
    waveform = add_noise(concatenate_audio(2, soxr.resample(load_speech("no"), 200, 180), 2))
    assert get_turn_texts(engine.process(create_audio_chunks(waveform, rate=8_000, encoding=encoding))) == [
        "no"
    ]


@pytest.mark.parametrize("db", [0, -25])
def test_every_format_gives_the_same_turn_at_the_same_time(engine, tmp_path, db):
    waveform = add_noise(concatenate_audio(1, "sentence", 1)) * np.float32(10 ** (db / 20))
    formats = [
        ("mulaw.wav", 8_000, "pcm_mulaw"),
        ("pcm.wav", 16_000, "pcm_s16le"),
        ("lossy.mp3", 44_100, "libmp3lame"),
        ("float.wav", 48_000, "pcm_f32le"),
    ]
    turns = filter_by_type(
        TurnEvent,
        engine.analyze(
            *(write_audio_file(tmp_path / name, waveform, *options) for name, *options in formats)
        ),
    )
    assert get_turn_texts(turns) == [SENTENCE] * 4
    assert np.array([(turn.start, turn.end) for turn in turns]) == pytest.approx(
        np.array([(1.0, 4.1)] * 4), abs=0.15
    )


def test_a_mix_on_both_channels_gives_each_turn_once(engine):
    mix = add_noise(concatenate_audio(1, "sentence", 1, "reply", 1))
    events = list(
        engine.process(interleave_chunks(create_audio_chunks(mix), create_audio_chunks(mix, "desk", "agent")))
    )
    assert get_turn_texts(events) == [SENTENCE, REPLY]
    assert get_status_codes(events) == ["channels_copied"]
    assert {(event.role, event.inputs) for event in filter_by_type(EmotionEvent, events)} == {
        ("customer", ("text",))
    }


def test_a_live_track_that_stops_gives_its_turn_and_later_goes_on(engine):
    transcribed = Event()

    def generate_chunks():
        yield from create_audio_chunks(concatenate_audio(1, "sentence"))
        assert transcribed.wait(120), "the turn came only with more input"
        yield from create_audio_chunks(concatenate_audio("reply", 1), start_seconds=184)

    events = []
    for event in engine.stream(generate_chunks(), delayed_after=inf):
        events.append(event)
        transcribed.set()
    assert get_turn_texts(events) == [SENTENCE, REPLY]
    assert [turn.turn for turn in filter_by_type(TurnEvent, events)] == [1, 2]
    assert len({event.epoch for event in events}) == 1


def test_a_card_read_aloud_is_masked(engine):
    turns = filter_by_type(
        TurnEvent,
        engine.process(
            create_audio_chunks(add_noise(concatenate_audio(1, "card", 1)), rate=8_000, encoding="mulaw")
        ),
    )
    text = " ".join(turn.text for turn in turns)
    assert "[redacted]" in text
    assert not re.search(r"\d|one|four|twelve|nine", text, re.IGNORECASE)


@pytest.mark.parametrize("first", ["customer", "agent"])
def test_roles_do_not_depend_on_who_speaks_first(engine, first):
    events = list(engine.process(create_call_chunks(first=first)))
    assert filter_by_type(TurnEvent, events)[0].role == first
    assert [(event.role, normalize_words(event.text)) for event in filter_by_type(EmotionEvent, events)] == [
        ("customer", SENTENCE)
    ]


def test_the_agents_tone_is_never_read_and_changes_no_event(stage_loader):
    recorder = RecordingRecognizer(stage_loader.load_recognizer())
    engine = create_engine(stage_loader, recorder)

    def get_events(agent):
        events = [
            msgspec.to_builtins(event) for event in engine.process(create_call_chunks(agent, first="agent"))
        ]
        assert events[0]["role"] == "agent"
        # A louder voice moves the segment's edges by a frame or two.
        return [events[0]["text"], *events[1:-1], events[-1]["emotion_course"]]

    assert get_events(0.3 * load_speech("reply")) == get_events(np.tanh(2.5 * load_speech("reply")))
    assert {
        (normalize_words(result.text), request.encoder_head is not None) for request, result in recorder.calls
    } == {(REPLY, False), (SENTENCE, True)}


def test_bad_chunks_affect_no_other_and_are_raised_last(engine):
    chunks = [
        {"type": "text", "conversation": "c", "text": "Hello."},
        {"type": "text", "conversation": "c"},
        '{"type": "text", "conversation": "c", "text": "Bye."}',
        EndChunk(conversation="c"),
        TextChunk(conversation="c", text="Too late."),
    ]
    events = []
    with pytest.raises(InputError, match=r'chunk 2: .*`text`; conversation "c": late'):
        events.extend(engine.process(chunks))
    assert get_turn_texts(events) == ["hello", "bye"]

    errors = []
    assert list(engine.process(chunks, on_error=errors.append)) == events
    assert len(errors) == 2


def test_a_source_that_fails_still_gets_its_summary(engine):
    def generate_chunks():
        yield from create_audio_chunks(concatenate_audio(1, "sentence"))
        raise OSError("unplugged")

    events = []
    with pytest.raises(OSError, match="unplugged"):
        events.extend(engine.stream(generate_chunks()))
    assert get_turn_texts(events) == [SENTENCE]
    assert (get_status_codes(events)[-1], events[-1].outcome) == ("input_incomplete", "incomplete")


def test_files_never_share_a_conversation(engine, tmp_path):
    paths = [tmp_path / name for name in ("call.csv", "call~2.csv", "call.tsv")]
    for path in paths:
        path.write_text("text\nHello\n")
    summaries = filter_by_type(SummaryEvent, engine.analyze(*paths))
    assert [(s.conversation, s.turns) for s in summaries] == [("call", 1), ("call~2", 1), ("call~3", 1)]


def test_a_live_utterance_is_transcribed_once_during_its_endpoint_silence_and_gives_the_same_events(
    engine, stage_loader, recognizer
):
    chunks = create_audio_chunks(add_noise(concatenate_audio(1, "sentence", 1.5)))
    expected = list(engine.process(chunks))
    silence_start, transcribed = filter_by_type(TurnEvent, expected)[0].end, Event()
    recorder = RecordingRecognizer(recognizer, transcribed.set)

    def generate_chunks():
        for chunk in chunks:
            if chunk.start > silence_start + 0.3:
                assert transcribed.wait(60)
            elif chunk.start < silence_start:
                transcribed.clear()
            yield chunk

    events = list(create_engine(stage_loader, recorder).stream(generate_chunks(), delayed_after=inf))
    assert [
        replace(event, id=f"call:0:{event.seq}", epoch=0, started_at=None) for event in events
    ] == expected
    sample_counts = [len(request.samples) for request, _ in recorder.calls]
    assert sample_counts.count(sample_counts[-1]) == 1


def test_stream_reports_a_delay_and_dates_a_conversation_by_its_first_arrival(engine):
    before, started_at = datetime.now(UTC), datetime(2026, 1, 2, tzinfo=UTC)
    chunks = [TextChunk(conversation="c", text=text) for text in ("Hello.", "Goodbye.")]
    events = list(
        engine.stream(
            [*chunks, TextChunk(conversation="d", text="Hi.", started_at=started_at)], delayed_after=0
        )
    )

    assert "delayed" in get_status_codes(events)
    first, second, other = sorted(filter_by_type(TurnEvent, events), key=lambda turn: turn.conversation)
    assert before <= first.started_at == second.started_at <= datetime.now(UTC)
    assert other.started_at == started_at
