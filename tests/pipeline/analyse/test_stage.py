import dataclasses
import random
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from erc_stream import CauseEvent, EmotionEvent, StatusEvent, SummaryEvent, TurnEvent
from erc_stream.config import AnalyseConfig
from erc_stream.media.audio import to_samples
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.pipeline.stage import Reject
from erc_stream.records.segments import EndSegment, StatusSegment, UtteranceSegment
from tests.support.audio import add_noise, concatenate_audio
from tests.support.output_filters import filter_by_type, get_status_codes

CALL = [
    ("customer", "I am calling about a fee on my bill."),
    ("agent", "We lost your payment, but that is your problem. You will have to pay it again."),
    ("customer", "That is ridiculous! How dare you blame me for your mistake!"),
    ("agent", "I am so angry with you!"),
    ("customer", "Get me your manager right now!"),
]


@pytest.fixture(scope="module")
def loader(recognizer):
    return AnalyseStageLoader(AnalyseConfig("general", device="cpu"), recognizer=recognizer)


@pytest.fixture(scope="module")
def stage(loader):
    return loader.load_stage()


def create_segments(turns, epoch=1, end=True):
    fields = {"conversation": "call", "epoch": epoch}
    utterances = [
        UtteranceSegment(
            **fields, number=n, speaker=role, role=role, start=4.0 * n, end=4.0 * n + 3, text=text
        )
        for n, (role, text) in enumerate(turns, 1)
    ]
    return [*utterances, EndSegment(**fields, number=len(utterances) + 1)] if end else utterances


def run_stage(stage, *batches, state=None):
    """Return the last state and all outputs. Between batches the state is encoded and decoded."""
    state, outputs = state or stage.create_state("call", 9), []
    for batch in batches:
        [(state, new)] = stage([(state, batch)])
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=AnalyseState)
        outputs += new
    return state, outputs


def strip_scores(events):
    """The last digit of a probability may depend on the batch."""
    names = ("id", "text", "emotion", "cause_turn", "code")
    return [tuple(getattr(event, name, None) for name in names) for event in events]


def test_an_angry_customer_gets_an_emotion_and_the_agents_turn_as_a_cause(stage):
    _, events = run_stage(stage, create_segments(CALL))
    assert [event.id for event in events] == [f"call:9:{seq}" for seq in range(1, len(events) + 1)]
    assert [event.turn for event in filter_by_type(TurnEvent, events)] == [1, 2, 3, 4, 5]
    anger = filter_by_type(EmotionEvent, events)[1]
    assert (anger.turn, anger.emotion, anger.sentiment, anger.inputs) == (3, "anger", "negative", ("text",))
    assert anger.valence < -0.5
    assert sum(anger.scores.values()) == pytest.approx(1, abs=1e-3)
    causes = [
        (c.turn, c.cause_turn, c.cause_speaker, c.cause_text) for c in filter_by_type(CauseEvent, events)
    ]
    assert (3, 2, "agent", CALL[1][1]) in causes
    summary = events[-1]
    assert (summary.turns, summary.duration, summary.talk_share) == (5, 23, {"customer": 0.6, "agent": 0.4})
    assert 2 in [cause.cause_turn for cause in summary.main_causes]


def test_an_agent_has_no_emotion_in_any_event(stage):
    _, events = run_stage(stage, create_segments(CALL))
    assert {event.turn for event in filter_by_type(EmotionEvent | CauseEvent, events)} == {1, 3, 5}
    assert list(events[-1].emotion_counts) == ["customer"]
    assert {run.speaker for run in events[-1].emotion_course} == {"customer"}


@settings(max_examples=15)
@given(st.lists(st.integers(0, 13), max_size=6), st.integers(0, 4))
def test_batching_and_republishing_change_no_event(stage, split_indices, republished_count):
    segments = create_segments(CALL) + create_segments(CALL, epoch=2)
    edges = [0, *sorted(split_indices), len(segments)]
    batches = [segments[max(first - republished_count, 0) : last] for first, last in pairwise(edges)]
    events = run_stage(stage, *batches)[1]
    assert strip_scores(events) == strip_scores(run_stage(stage, segments)[1])
    assert [summary.epoch for summary in filter_by_type(SummaryEvent, events)] == [9, 10]
    assert get_status_codes(events) == []


def test_a_lost_state_is_reported_once_and_digits_are_masked_for_a_while(stage):
    segments = create_segments([*CALL, ("customer", "123")], end=False)
    _, events = run_stage(stage, segments[5:])
    assert get_status_codes(events) == ["state_reset"]
    assert events[1].text == "[redacted]"

    reset = StatusSegment(conversation="call", epoch=2, number=1, code="state_reset", message="lost")
    assert get_status_codes(run_stage(stage, segments[:2], [reset])[1]) == ["state_reset"]
    assert get_status_codes(run_stage(stage, segments[:2], create_segments(CALL, epoch=2))[1]) == [
        "state_reset"
    ]
    assert get_status_codes(run_stage(stage, [reset], state=stage.create_state("call", 9, lost=True))[1]) == [
        "state_reset"
    ]


def test_nodes_of_other_weights_are_recomputed(stage):
    segments = create_segments(CALL)
    state, before = run_stage(stage, segments[:2])
    state.model_fingerprint = "other weights"
    for past in state.past_turns:
        past.node = replace(past.node, values=b"another size")
    assert strip_scores(before + run_stage(stage, segments[2:], state=state)[1]) == strip_scores(
        run_stage(stage, segments)[1]
    )


@pytest.mark.parametrize("damage", [{"text": None, "audio": b"odd"}, {"text": "poison"}])
def test_a_segment_that_the_models_fail_on_is_rejected_alone(loader, recognizer, damage):
    predictor = loader.load_predictor()

    def encode_texts(texts):
        if "poison" in texts:
            raise RuntimeError("cannot read poison")
        return predictor.model.encode(texts)

    model = EmotionCauseModel(encode_texts, predictor.model.graph, predictor.window)
    stage = AnalyseStage(dataclasses.replace(predictor, model=model), FeatureExtractor(recognizer))
    segments = create_segments(CALL)
    segments[1] = replace(segments[1], **damage)
    segments[3] = replace(
        segments[3], text=None, audio=to_samples(concatenate_audio(0.2, "thank-you", 0.2)).tobytes()
    )
    _, outputs = run_stage(stage, segments)
    assert [reject.index for reject in filter_by_type(Reject, outputs)] == [1]
    assert "poison" not in repr(outputs)
    assert get_status_codes(outputs) == ["analysis_failed"]
    assert [turn.text for turn in filter_by_type(TurnEvent, outputs)] == [
        CALL[0][1],
        CALL[2][1],
        "Thank you.",
        CALL[4][1],
    ]


def test_a_pause_is_no_dead_air_and_tags_reach_every_event(stage):
    first, second, end = create_segments(CALL[:2])
    pause = StatusSegment(conversation="call", epoch=1, number=2, code="paused", message="paused")
    segments = [first, pause, replace(second, number=3, start=100, end=103), replace(end, number=4)]
    _, events = run_stage(stage, [replace(segment, tags={"queue": "billing"}) for segment in segments])
    assert events[-1].dead_air == 0
    assert len(filter_by_type(StatusEvent, events)) == 1
    assert all(event.tags == {"queue": "billing"} for event in events)


@pytest.mark.parametrize(
    "turn_texts",
    [
        ["4111 1111 1111 1111 12 29"],
        ["four one one one one one one one one one one one one one one one twelve twenty nine"],
        ["4111", "1111", "1111", "1111", "12 29"],
        ["This is ridiculous! 4111 1111 1111 1112!", "So that is 41 11 11 11 11 11 11 12?"],
    ],
)
def test_no_digit_reaches_an_event_or_the_state(stage, turn_texts):
    turns = [(("customer", "agent")[index % 2], text) for index, text in enumerate(turn_texts)]
    segments = create_segments([*turns, CALL[2]])
    state, events = run_stage(stage, segments[:-1])
    texts = [past.quote for past in state.past_turns]
    events += run_stage(stage, segments[-1:], state=state)[1]
    texts += [getattr(event, name, "") for event in events for name in ("text", "cause_text")]
    texts += [cause.cause_text for cause in events[-1].main_causes]
    assert "[redacted]" in texts[0]
    assert not any(mark in text for text in texts for mark in [*"0123456789", "one", "twelve", "nine"])


def test_a_spoken_card_is_masked_even_if_few_of_its_digits_are_written(stage):
    audio = to_samples(add_noise(concatenate_audio(0.2, "card", 0.2))).tobytes()
    spoken = replace(create_segments(CALL)[0], text=None, audio=audio, start=0.2, end=4.7)
    assert run_stage(stage, [spoken])[1][0].text.strip(".") == "[redacted]"


def test_amounts_years_and_times_stay_readable(stage):
    text = "I was charged $1,250 in 2026, at 10:30"
    assert run_stage(stage, create_segments([("customer", text)]))[1][0].text == text


def test_the_state_of_a_very_long_call_stays_small(stage):
    rng = random.Random(0)
    lines = ["Okay.", "How dare you!", "Wonderful, thanks!", "What?!", "I am so sad."]
    turns = [("customer", rng.choice(lines)) for _ in range(600)] + [("customer", "No! " * 5_000)] * 20
    state, _ = run_stage(stage, create_segments(turns, end=False))
    assert sum(state.emotion_history.counts["customer"].values()) == 620
    assert len(state.emotion_history.runs) == 200
    assert len(msgspec.msgpack.encode(state)) < 128_000
