"""Diarization in the analyse stage, with injected models. A sample's value encodes a voice and a sentence."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream import EmotionEvent, ModelError, StatusEvent, TurnEvent
from erc_stream.models.asr.recognizer import Transcription
from erc_stream.models.speaker.architecture import EMBEDDING_SIZE
from erc_stream.pipeline.analyse.diarization.diarizer import Diarizer
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.records.segments import SAMPLE_RATE, EndSegment, UtteranceSegment
from erc_stream.text.role_classifier import RoleClassifier
from tests.support.models import create_predictor
from tests.support.output_filters import filter_by_type, get_status_codes

SENTENCES = {1: "It is raining here today.", 2: "How may I assist you?", 3: "Where is my refund now?"}
NEUTRAL, AGENT, CUSTOMER = SENTENCES
ROLES = ("customer", "agent")
FRAME_SAMPLES = 640
PREDICTOR = create_predictor()


def embed_samples(samples):
    values = samples[::FRAME_SAMPLES]
    embeddings = np.eye(EMBEDDING_SIZE, dtype=np.float32)[values // 100]
    return embeddings, np.where(values, 0, -60).astype(np.float32)


class FakeRecognizer:
    encoder_fingerprint = None

    def transcribe(self, requests):
        return [
            Transcription(
                SENTENCES[request.samples.max() % 100],
                head_output=np.zeros(6, np.float32) if request.encoder_head else None,
            )
            for request in requests
        ]


def create_stage(embedder=embed_samples):
    diarizer = Diarizer(embedder, RoleClassifier({"assist": 8.0, "refund": -8.0}))
    return AnalyseStage(PREDICTOR, FeatureExtractor(FakeRecognizer(), object()), diarizer=diarizer)


def create_segments(*utterances, role="unknown", shared_roles=ROLES, has_end=True):
    """An utterance is a list of (voice, sentence). Each lasts 2 s, and 0.2 s of silence follows it."""
    segments, start = [], 0.0
    for number, parts in enumerate(utterances, 1):
        blocks = [np.repeat([100 * voice + sentence, 0], [32_000, 3_200]) for voice, sentence in parts]
        audio = np.concatenate(blocks).astype("<i2").tobytes()
        fields = {"start": start, "end": start + len(audio) / 2 / SAMPLE_RATE, "audio": audio}
        segments.append(
            UtteranceSegment(
                conversation="call",
                epoch=1,
                number=number,
                speaker="channel-1",
                role=role,
                shared_roles=shared_roles,
                **fields,
            )
        )
        start += 10.0
    return segments + [EndSegment(conversation="call", epoch=1, number=len(segments) + 1)] * has_end


def run_stage(segments, stage=None, is_whole_call=False):
    stage = stage or create_stage()
    batch = [(stage.create_state("call", 1), segments)]
    return stage.build_outputs(stage.run_models(batch, is_whole_call=is_whole_call))[0]


def get_speakers(events):
    return [(turn.speaker, turn.role) for turn in filter_by_type(TurnEvent, events)]


def get_inputs(events):
    return [emotion.inputs for emotion in filter_by_type(EmotionEvent, events)]


CALL = [(1, NEUTRAL)], [(2, NEUTRAL)], [(2, CUSTOMER)], [(1, NEUTRAL)]


def test_live_roles_are_unknown_until_the_words_show_them():
    assert get_speakers(run_stage(create_segments(*CALL))[1]) == [
        ("speaker-1", "unknown"),
        ("speaker-2", "unknown"),
        ("speaker-2", "customer"),
        ("speaker-1", "agent"),
    ]


def test_a_whole_call_has_its_roles_from_the_first_turn_and_no_voice_is_read():
    _, events = run_stage(create_segments(*CALL), is_whole_call=True)
    agent, customer = ("speaker-1", "agent"), ("speaker-2", "customer")
    assert get_speakers(events) == [agent, customer, customer, agent]
    assert get_inputs(events) == [("text",), ("text",)]


def test_the_summary_has_the_final_role_of_a_speaker_who_did_not_speak_again():
    state, _ = run_stage(create_segments(*CALL[:3], has_end=False))
    state.apply_inferred_roles()
    assert state.roles == {"speaker-1": "agent", "speaker-2": "customer"}


def test_an_utterance_is_split_at_the_pause_where_the_speaker_changes():
    _, events = run_stage(create_segments([(1, AGENT), (2, CUSTOMER), (2, CUSTOMER)]))
    first, second = filter_by_type(TurnEvent, events)
    assert [(first.role, first.text), (second.role, second.text)] == [
        ("agent", SENTENCES[AGENT]),
        ("customer", SENTENCES[CUSTOMER]),
    ]
    assert (first.start, second.end) == (0, 6.6)
    assert 2.0 <= first.end == second.start <= 2.2


def test_the_agent_after_a_transfer_is_an_agent():
    call = [[(1, AGENT)], [(2, CUSTOMER)]] * 3 + [[(3, AGENT)], [(2, NEUTRAL)], [(3, NEUTRAL)]]
    assert [role for _, role in get_speakers(run_stage(create_segments(*call))[1])[-3:]] == [
        "agent",
        "customer",
        "agent",
    ]


def test_two_equal_roles_need_no_words():
    _, events = run_stage(create_segments(*CALL[:2], shared_roles=("participant", "participant")))
    assert get_speakers(events) == [("speaker-1", "participant"), ("speaker-2", "participant")]
    assert get_inputs(events) == [("text",), ("text",)]


@pytest.mark.parametrize(
    ("first", "second", "expected_speakers"),
    [
        ((1, AGENT), (2, CUSTOMER), {("speaker-1", "agent"), ("speaker-2", "customer")}),
        ((1, AGENT), (1, CUSTOMER), {("channel-1", "unknown")}),
        ((1, CUSTOMER), (2, CUSTOMER), {("channel-1", "unknown")}),
    ],
)
def test_with_no_roles_a_recording_is_split_only_for_two_voices_with_two_roles(
    first, second, expected_speakers
):
    segments = create_segments(*[[first], [second]] * 2, shared_roles=())
    assert set(get_speakers(run_stage(segments, is_whole_call=True)[1])) == expected_speakers
    assert set(get_speakers(run_stage(segments)[1])) == {("channel-1", "unknown")}


def test_an_utterance_that_is_one_speakers_after_all_is_one_turn():
    segments = create_segments([(1, CUSTOMER), (2, NEUTRAL), (1, CUSTOMER), (2, NEUTRAL)], shared_roles=())
    [turn] = filter_by_type(TurnEvent, run_stage(segments, is_whole_call=True)[1])
    assert (turn.start, turn.end, turn.text) == (
        0,
        8.8,
        " ".join([SENTENCES[CUSTOMER], SENTENCES[NEUTRAL]] * 2),
    )


def test_a_transcribers_labels_are_kept_and_get_roles():
    fields = {
        "conversation": "call",
        "epoch": 1,
        "role": "unknown",
        "shared_roles": ROLES,
        "start": 0,
        "end": 0,
    }
    turns = [("a", NEUTRAL), ("b", AGENT), ("a", NEUTRAL)]
    segments = [
        UtteranceSegment(**fields, number=number, speaker=speaker, text=SENTENCES[sentence])
        for number, (speaker, sentence) in enumerate(turns, 1)
    ]
    assert get_speakers(run_stage(segments)[1]) == [("a", "unknown"), ("b", "agent"), ("a", "customer")]


def test_a_second_voice_is_reported_once_and_only_its_words_are_read():
    call = [[(voice, NEUTRAL)] for voice in (1, 2, 1, 2)] + [[(1, NEUTRAL)] * 2 + [(2, NEUTRAL)] * 2]
    _, events = run_stage(create_segments(*call, role="customer", shared_roles=None))
    assert get_inputs(events) == [("text", "voice"), ("text",), ("text", "voice"), ("text",), ("text",)]
    assert set(get_speakers(events)) == {("channel-1", "customer")}
    [status] = filter_by_type(StatusEvent, events)
    assert (status.code, status.speaker, status.time) == ("second_voice", "channel-1", 10)


def test_a_turn_on_which_the_speaker_model_fails_is_kept_without_its_voice():
    def embed_or_fail(samples):
        return embed_samples(samples) if samples[0] < 200 else 1 / 0

    segments = create_segments([(1, NEUTRAL)], [(2, NEUTRAL)], role="customer", shared_roles=None)
    _, events = run_stage(segments, create_stage(embed_or_fail))
    assert (get_inputs(events), get_status_codes(events)) == ([("text", "voice"), ("text",)], [])
    _, events = run_stage(create_segments([(1, AGENT)], [(2, CUSTOMER)]), create_stage(embed_or_fail))
    assert get_speakers(events) == [("speaker-1", "agent"), ("channel-1", "unknown")]
    with pytest.raises(ModelError, match="speaker model"):
        run_stage(segments, create_stage(lambda _: 1 / 0))


def test_embeddings_are_bounded_and_end_with_the_conversation():
    call = [[(index % 7, 1 + index % 3)] for index in range(120)]
    state, _ = run_stage(create_segments(*call, has_end=False))
    assert 0 < len(msgspec.msgpack.encode(state.diarization)) < 26_000
    assert run_stage(create_segments(*CALL))[0].diarization == AnalyseState(1, "call", 1).diarization


PARTS = st.tuples(st.integers(1, 3), st.sampled_from(list(SENTENCES)))


@settings(max_examples=15)
@given(st.lists(st.lists(PARTS, min_size=1, max_size=3), min_size=1, max_size=6), st.booleans())
def test_turn_by_turn_through_a_store_equals_one_pass(call, is_shared):
    segments = create_segments(*call, **({} if is_shared else {"role": "customer", "shared_roles": None}))
    stage, events = create_stage(), []
    state = stage.create_state("call", 1)
    for segment in segments:
        [(state, outputs)] = stage([(state, [segment])])
        state, events = (
            msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=AnalyseState),
            events + outputs,
        )
    expected_events = run_stage(segments)[1]
    for event_type in TurnEvent, StatusEvent:
        assert filter_by_type(event_type, events) == filter_by_type(event_type, expected_events)
    assert get_inputs(events) == get_inputs(expected_events)
