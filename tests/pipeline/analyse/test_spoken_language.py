from dataclasses import dataclass, field

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream import EmotionEvent, StatusEvent, SummaryEvent, TurnEvent
from erc_stream.errors import ModelError
from erc_stream.models.asr.lazy_recognizer import LazyRecognizer
from erc_stream.models.asr.recognizer import Transcription
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.spoken_language import SpokenLanguageRouter
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.records.segments import SAMPLE_RATE, EndSegment, UtteranceSegment
from tests.support.output_filters import filter_by_type

CODES = ["en", "de", "es", "it"]


@dataclass
class ScriptedRecognizer:
    """The value of an utterance's samples is the index of its language in `CODES`."""

    is_multilingual: bool
    request_count: int = field(default=0, init=False)

    def transcribe(self, requests):
        self.request_count += sum(request.decode_text for request in requests)
        return [self.transcribe_request(request) for request in requests]

    def transcribe_request(self, request):
        spoken, language = CODES[request.samples[0]], request.language
        if not self.is_multilingual:
            language = "en"
        elif not isinstance(language, str):
            selected = language.select_language({code: 0.997 if code == spoken else 0.001 for code in CODES})
            if selected not in language.transcribed_languages:
                return Transcription(language=selected)
            language = selected
        return Transcription(f"{spoken} as {language}", language, 0.9 if spoken == language else 0.3)


def create_router():
    return SpokenLanguageRouter(ScriptedRecognizer(False), ScriptedRecognizer(True), ScriptedRecognizer(True))


def analyse_turns(stage_loader, router, turns, batch_size=100, language=None):
    """`turns` has (speaker, language, seconds)."""
    segments = [
        UtteranceSegment(
            conversation="c",
            epoch=1,
            number=number,
            speaker=speaker,
            role="customer",
            start=10.0 * number,
            end=10.0 * number + seconds,
            audio=np.full(int(seconds * SAMPLE_RATE), CODES.index(code), "<i2").tobytes(),
        )
        for number, (speaker, code, seconds) in enumerate(turns, 1)
    ]
    segments.append(EndSegment(conversation="c", epoch=1, number=len(turns) + 1))
    extractor = FeatureExtractor(router.english)
    stage = AnalyseStage(stage_loader.load_predictor(), extractor, language_router=router, language=language)
    state, events = stage.create_state("c", 1), []
    for start in range(0, len(segments), batch_size):
        [(state, outputs)] = stage([(state, segments[start : start + batch_size])])
        events += outputs
    return events


def list_texts(events):
    return [event.text for event in filter_by_type(TurnEvent, events)]


def test_english_speech_runs_no_multilingual_model(stage_loader):
    router = create_router()
    events = analyse_turns(stage_loader, router, [("a", "en", 3), ("b", "en", 0.5), ("a", "en", 1.5)])
    assert [event.language for event in filter_by_type(TurnEvent | EmotionEvent, events)] == ["en"] * 6
    assert (router.screening.request_count, router.multilingual.request_count) == (0, 0)


def test_a_language_is_kept_through_short_turns_and_a_switch_is_followed(stage_loader):
    turns = [
        ("a", "de", 3),
        ("b", "de", 0.6),
        ("a", "es", 0.6),
        ("b", "es", 4),
        ("a", "en", 4),
        ("a", "en", 1),
    ]
    events = analyse_turns(stage_loader, create_router(), turns)
    assert list_texts(events) == ["de as de", "de as de", "es as de", "es as es", "en as en", "en as en"]
    assert [turn.language for turn in filter_by_type(TurnEvent, events)] == [
        "de",
        "de",
        "de",
        "es",
        "en",
        "en",
    ]


def test_an_unsupported_language_has_no_text_and_is_not_calm(stage_loader):
    events = analyse_turns(stage_loader, create_router(), [("a", "it", 3), ("a", "it", 0.6), ("a", "it", 4)])
    assert list_texts(events) == []
    assert [(event.code, event.speaker) for event in filter_by_type(StatusEvent, events)] == [
        ("not_english", "a")
    ]
    assert filter_by_type(SummaryEvent, events)[0].outcome == "incomplete"


def test_a_given_language_skips_detection(stage_loader):
    router = create_router()
    assert list_texts(analyse_turns(stage_loader, router, [("a", "es", 3)], language="de")) == ["es as de"]
    assert (router.english.request_count, router.screening.request_count) == (0, 0)


def test_a_missing_multilingual_model_fails_only_the_turns_that_need_it(stage_loader):
    def raise_download_error():
        raise ModelError("cannot download")

    lazy = LazyRecognizer(raise_download_error)
    router = SpokenLanguageRouter(ScriptedRecognizer(False), ScriptedRecognizer(True), lazy)
    events = analyse_turns(stage_loader, router, [("a", "de", 3), ("b", "en", 3)])
    assert list_texts(events) == ["en as en"]
    assert [event.code for event in filter_by_type(StatusEvent, events)] == ["analysis_failed"]


@settings(max_examples=25)
@given(
    turns=st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from(CODES), st.sampled_from([0.5, 1.5, 2.5, 4])),
        max_size=6,
    ),
    batch_size=st.integers(1, 3),
)
def test_batching_changes_no_turn_or_status(stage_loader, turns, batch_size):
    whole, batched = (
        filter_by_type(TurnEvent | StatusEvent, analyse_turns(stage_loader, create_router(), turns, size))
        for size in (100, batch_size)
    )
    assert [getattr(event, "text", None) or event.code for event in whole] == [
        getattr(event, "text", None) or event.code for event in batched
    ]
