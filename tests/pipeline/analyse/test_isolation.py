"""Failures in the analyse stage, with a small untrained predictor and injected speech and face models."""

from dataclasses import replace
from datetime import UTC, datetime
from math import inf, nan
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream import CauseEvent, EmotionEvent, ModelError, SummaryEvent, TurnEvent
from erc_stream.models.asr.recognizer import Transcription
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.turns import Node
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.pipeline.analyse.delay import report_delay
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.pipeline.stage import Reject
from erc_stream.records.events import Event
from erc_stream.records.segments import EndSegment, SilenceSegment, StatusSegment, UtteranceSegment
from erc_stream.records.status import STATUS_EFFECTS
from erc_stream.text.redaction import RedactionConfig
from tests.support.models import create_predictor
from tests.support.output_filters import filter_by_type, get_status_codes

PREDICTOR = create_predictor()
SPEECH = {"text": None, "audio": bytes(3_200)}


def raise_error(*_):
    raise RuntimeError("device fault")


class FakeRecognizer:
    def __init__(self, confidence=0.9):
        self.confidence = confidence

    def transcribe(self, requests):
        head_outputs = [request.encoder_head and request.encoder_head(None) for request in requests]
        return [Transcription("Where is my order?", "en", self.confidence, output) for output in head_outputs]


def create_stage(encode=PREDICTOR.model.encode, rules=None, **models):
    predictor = replace(PREDICTOR, model=EmotionCauseModel(encode, PREDICTOR.model.graph, 12))
    return AnalyseStage(predictor, FeatureExtractor(**{"recognizer": FakeRecognizer()} | models), rules=rules)


def create_segments(*contents, conversation="call", first_number=1):
    """Each of `contents` is a text, a dict of utterance fields, or a segment type with its fields."""
    segments = []
    for number, content in enumerate(contents, first_number):
        fields = {"text": content} if isinstance(content, str) else content
        if isinstance(fields, dict):
            turn = {"speaker": "caller", "role": "customer", "start": 4.0 * number, "end": 4.0 * number + 3}
            fields = UtteranceSegment, turn | fields
        segments.append(fields[0](conversation=conversation, epoch=1, number=number, **fields[1]))
    return segments


END = EndSegment, {}


def run_stage(stage, *contents):
    return stage([(stage.create_state("call", 1), create_segments(*contents))])[0]


def assert_contiguous(outputs):
    numbers = [event.seq for event in outputs if not isinstance(event, Reject)]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


@pytest.mark.parametrize(
    ("models", "content", "name"),
    [
        ({"encode": raise_error}, "Hello there.", "emotion"),
        ({"encode": lambda texts: PREDICTOR.model.encode(texts) * nan}, "Hello there.", "emotion"),
        ({"recognizer": SimpleNamespace(transcribe=raise_error)}, SPEECH, "speech"),
        ({"voice_model": raise_error}, SPEECH, "voice"),
        ({"voice_model": lambda states: np.full(6, nan, np.float32)}, SPEECH, "voice"),
        ({"face_model": raise_error}, {"text": "Hello there.", "frames": (b"frame",)}, "face"),
    ],
)
def test_a_broken_model_raises(models, content, name):
    with pytest.raises(ModelError, match=f"the {name} model fails on a known-good input"):
        run_stage(create_stage(**models), content)


@pytest.mark.parametrize("fields", [{"tags": {"iccid": 10**20}}, {"speaker": "\ud800"}])
def test_a_turn_that_cannot_be_stored_affects_no_other_turn_or_conversation(fields):
    stage = create_stage()
    damaged = create_segments("First turn.", {"text": "Second turn."} | fields, "Third turn.", END)
    intact = create_segments("First turn.", END, conversation="other")
    [(_, outputs), other] = stage(
        [(stage.create_state("call", 1), damaged), (stage.create_state("other", 1), intact)]
    )
    assert [(reject.conversation, reject.index) for reject in filter_by_type(Reject, outputs)] == [
        ("call", 1)
    ]
    assert [(turn.turn, turn.text) for turn in filter_by_type(TurnEvent, outputs)] == [
        (1, "First turn."),
        (2, "Third turn."),
    ]
    assert all(
        c.cause_text == filter_by_type(TurnEvent, outputs)[c.cause_turn - 1].text
        for c in filter_by_type(CauseEvent, outputs)
    )
    assert get_status_codes(outputs) == ["analysis_failed"]
    assert outputs[-1].outcome in ("incomplete", "upset")
    assert_contiguous(outputs)
    assert (filter_by_type(Reject, other[1]), other[1][-1].turns) == ([], 1)


def test_failing_alert_rules_reject_the_turn_and_still_give_a_summary():
    _, outputs = run_stage(create_stage(rules=RuleSet("broken", {"rule": None})), "Hello there.", END)
    assert [type(output) for output in outputs[::2]] == [Reject, SummaryEvent]
    assert (get_status_codes(outputs), outputs[-1].outcome) == (["analysis_failed"], "incomplete")


def test_a_turn_whose_redaction_fails_is_rejected_without_its_text():
    class FailingConfig(RedactionConfig):
        is_failing = False

        def __getattribute__(self, name):
            return raise_error() if FailingConfig.is_failing else super().__getattribute__(name)

    stage = AnalyseStage(PREDICTOR, FeatureExtractor(), redact=FailingConfig())
    FailingConfig.is_failing = True
    state, outputs = run_stage(stage, "My card is 4111 1111 1111 1111.")
    FailingConfig.is_failing = False
    assert (len(filter_by_type(Reject, outputs)), get_status_codes(outputs)) == (1, ["analysis_failed"])
    assert "4111" not in repr((state, outputs))
    [(_, outputs)] = stage([(state, create_segments("123", first_number=2))])
    assert outputs[0].text == "[redacted]"


def damage_node(state):
    state.past_turns[0].node = Node("caller", b"too short")


def damage_metrics(state):
    state.talk_metrics.talk_seconds["ghost"] = -7.0


def damage_quote(state):
    state.model_fingerprint, state.past_turns[0].quote = "other weights", "poison"


@pytest.mark.parametrize("damage_state", [damage_node, damage_metrics, damage_quote])
def test_damaged_stored_state_is_reset_and_the_conversation_goes_on(damage_state):
    stage = create_stage(lambda texts: raise_error() if "poison" in texts else PREDICTOR.model.encode(texts))
    state, _ = run_stage(stage, "First turn.")
    damage_state(state)
    [(state, outputs)] = stage([(state, create_segments("Second turn.", "Third turn.", END, first_number=2))])
    assert [turn.turn for turn in filter_by_type(EmotionEvent, outputs)] == [2, 3]
    assert (len(filter_by_type(Reject, outputs)), get_status_codes(outputs)) == (1, ["state_reset"])
    assert isinstance(outputs[-1], SummaryEvent)
    assert_contiguous(outputs)


TIMES = st.sampled_from([-1.0, 0.0, 5.0, 40.0, 1e10 - 1, 1e10, 1e10 + 600, inf, nan])
SPAN = {"start": TIMES, "end": TIMES}
CONTENTS = st.one_of(
    st.fixed_dictionaries(
        {"text": st.sampled_from(["Um.", "No way!"]), "speaker": st.sampled_from("ab"), **SPAN}
    ),
    st.tuples(st.just(SilenceSegment), st.fixed_dictionaries(SPAN)),
    st.tuples(
        st.just(StatusSegment),
        st.fixed_dictionaries(
            {
                "code": st.sampled_from(list(STATUS_EFFECTS)),
                "message": st.just(""),
                "time": TIMES,
                "seconds": TIMES,
            }
        ),
    ),
    st.just(END),
)


@settings(max_examples=60)
@given(st.lists(CONTENTS, min_size=1, max_size=8))
def test_any_times_give_state_and_events_within_their_bounds(contents):
    state, outputs = run_stage(create_stage(), *contents)
    assert not filter_by_type(Reject, outputs)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=AnalyseState) == state
    assert msgspec.json.decode(msgspec.json.encode(outputs), type=list[Event]) == outputs


def test_digits_are_masked_after_a_skipped_utterance():
    skipped = StatusSegment, {"code": "analysis_skipped", "message": "overload"}
    assert filter_by_type(TurnEvent, run_stage(create_stage(), "123")[1])[0].text == "123"
    [turn] = filter_by_type(TurnEvent, run_stage(create_stage(), skipped, "123")[1])
    assert (turn.text, turn.redacted) == ("[redacted]", ("card",))


def test_the_start_time_reaches_every_later_event():
    started_at = datetime(2026, 1, 2, tzinfo=UTC)
    _, outputs = run_stage(create_stage(), {"text": "Hello there.", "started_at": started_at}, END)
    assert {event.started_at for event in outputs} == {started_at}


def test_fillers_are_turns_without_a_node_an_emotion_or_a_citation_as_cause():
    state, outputs = run_stage(create_stage(), "My car broke.", *["Um.", "and I"] * 8, "Ridiculous.")
    assert len(filter_by_type(TurnEvent, outputs)) == 18
    assert (
        [past.turn for past in state.past_turns]
        == [event.turn for event in filter_by_type(EmotionEvent, outputs)]
        == [1, 18]
    )
    assert {cause.cause_turn for cause in filter_by_type(CauseEvent, outputs)} <= {1, 18}


def test_a_speaker_with_only_low_confidence_turns_is_reported_once_and_is_not_calm():
    _, outputs = run_stage(create_stage(recognizer=FakeRecognizer(0.1)), *[SPEECH] * 5, END)
    assert {turn.asr_confidence for turn in filter_by_type(TurnEvent | EmotionEvent, outputs)} == {0.1}
    assert (get_status_codes(outputs), outputs[-1].outcome) == (["input_incomplete"], "incomplete")


def test_the_delay_is_reported_as_it_changes_and_at_a_bounded_rate():
    state, is_delayed, events = create_stage().create_state("call", 1), False, []
    for delay in [*np.arange(0, 140, 0.25).tolist(), 100, 60, 3, 2, 1]:
        is_delayed, new_events = report_delay(state, is_delayed, delay, 5.0)
        events += new_events
    *growing, halved, small, last = events
    assert growing[0].seconds == 5.2
    assert growing[-1].seconds > 140 / 1.1
    assert len(growing) < 30
    assert (halved.seconds, small.seconds, last.code, is_delayed) == (60, 3, "caught_up", False)


def test_a_call_that_ends_while_delayed_catches_up_before_its_summary():
    stage = create_stage()
    state = stage.create_state("call", 1)
    report_delay(state, False, 20.0, 5.0)
    [(state, outputs)] = stage([(state, create_segments("Hello there.", END))])
    assert (outputs[-2].code, type(outputs[-1])) == ("caught_up", SummaryEvent)
    assert report_delay(state, True, 20.0, 5.0) == (False, [])
