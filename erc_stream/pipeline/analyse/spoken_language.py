"""Spoken language identification, and the choice of recognizer for each utterance.

1. A speaker who is expected to speak English is transcribed by the English recognizer.
2. Only if that has low confidence, the small screening model checks whether the speech is English.
3. Only if it is not, the multilingual recognizer selects the language and transcribes it. It then takes all
   of that speaker's utterances, until it selects English.

An utterance's result depends on its speaker's earlier ones. To batch the models all the same, each
conversation is replayed over the results so far, and the requests that it lacks are run together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from erc_stream.media.audio import decode_samples
from erc_stream.models.asr.recognizer import (
    LanguageDetection,
    SpeechRecognizer,
    Transcription,
    TranscriptionRequest,
)
from erc_stream.pipeline.analyse.batch import EpochBatch
from erc_stream.pipeline.analyse.features import MAX_BATCH_TURN_COUNT, TurnFeatures
from erc_stream.pipeline.analyse.isolation import run_with_item_fallback
from erc_stream.records.languages import ENGLISH, SUPPORTED_LANGUAGES
from erc_stream.records.segments import SAMPLE_RATE, UtteranceSegment

if TYPE_CHECKING:
    from erc_stream.models.asr.vocabulary import Vocabulary

# Durations include the padding around the speech.
_MIN_DETECTION_SECONDS = 1.2
_MIN_SWITCH_SECONDS = 2.0
_LONG_UTTERANCE_SECONDS = 3.0
_MIN_ENGLISH_CONFIDENCE, _MIN_KNOWN_ENGLISH_CONFIDENCE = 0.6, 0.5
_MIN_SCREENING_ENGLISH_PROBABILITY = 0.15
# Weights on the model's probabilities. It confuses related languages, such as Galician and Spanish.
_SUPPORTED_LANGUAGE_WEIGHT = 4.0
_EXPECTED_LANGUAGE_WEIGHT, _KNOWN_LANGUAGE_WEIGHT, _SHORT_UTTERANCE_WEIGHT = 2.0, 5.0, 5.0
_OTHER_LANGUAGE = "other"

type _Model = Literal["english", "screening", "multilingual"]
type _Result = Transcription | Exception


@dataclass(frozen=True)
class _LanguagePrior:
    """Selects a language, with `weight` on the probability of the `expected` one."""

    expected: str
    weight: float

    def __call__(self, probabilities: Mapping[str, float]) -> str:
        def compute_score(language: str) -> float:
            weight = _SUPPORTED_LANGUAGE_WEIGHT if language in SUPPORTED_LANGUAGES else 1.0
            return probabilities[language] * weight * (self.weight if language == self.expected else 1.0)

        return max(probabilities, key=compute_score)


def _screen_for_english(probabilities: Mapping[str, float]) -> str:
    return ENGLISH if probabilities[ENGLISH] >= _MIN_SCREENING_ENGLISH_PROBABILITY else _OTHER_LANGUAGE


@dataclass(frozen=True)
class _Query:
    model: _Model
    language: str | LanguageDetection = ENGLISH


_ENGLISH_QUERY = _Query("english")
_SCREENING_QUERY = _Query("screening", LanguageDetection(_screen_for_english, ()))


@dataclass
class _Utterance:
    """A segment without text, and its `features`, whose text and language are to be set."""

    segment: UtteranceSegment
    features: TurnFeatures
    results: dict[_Query, _Result] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (features := self.features).language == ENGLISH:
            transcription = Transcription(features.text, ENGLISH, features.asr_confidence)
            self.results[_ENGLISH_QUERY] = features.failure or transcription

    @property
    def seconds(self) -> float:
        return len(self.segment.audio) / 2 / SAMPLE_RATE

    def get_result(self, query: _Query) -> _Result:
        if query not in self.results:
            raise _MissingResultError(query)
        return self.results[query]


class _MissingResultError(Exception):
    def __init__(self, query: _Query) -> None:
        self.query = query


def assign_expected_languages(epoch: EpochBatch, default_language: str | None) -> None:
    """Give each utterance of `epoch` its `expected_language`, and `default_language` if it declares none."""
    for item in epoch.items:
        if isinstance(segment := item.segment, UtteranceSegment):
            declared = segment.language or default_language
            item.segment = replace(segment, language=declared)
            item.expected_language = declared or _get_expected_language(
                epoch.state.spoken_languages, segment.speaker
            )


def _get_expected_language(languages: Mapping[str, str], speaker: str) -> str:
    """Return the language of `speaker` in `languages`, or else the first speaker's, or else English."""
    return languages.get(speaker) or next(iter(languages.values()), ENGLISH)


@dataclass(frozen=True)
class SpokenLanguageRouter:
    """Runs loaded or lazy recognizers. It keeps nothing between calls.

    Attributes:
        english: Transcribes English.
        screening: A small multilingual model, which only tells English from other languages.
        multilingual: Identifies and transcribes the other languages.
        vocabulary: The terms to bias recognition toward.
    """

    english: SpeechRecognizer
    screening: SpeechRecognizer
    multilingual: SpeechRecognizer
    vocabulary: Vocabulary | None = None

    def transcribe_epochs(self, epochs: Sequence[EpochBatch]) -> None:
        """Set the text and language of each utterance without text, and update `spoken_languages`."""
        conversations = [
            (
                epoch.state.spoken_languages,
                [
                    _Utterance(item.segment, item.features)
                    for item in epoch.items
                    if isinstance(item.segment, UtteranceSegment) and item.segment.text is None
                ],
            )
            for epoch in epochs
        ]
        while missing := [
            pair for state, turns in conversations for pair in _list_missing_queries(dict(state), turns)
        ]:
            recognizers = {"english": self.english, "screening": self.screening}
            for model in sorted({query.model for _, query in missing}):
                pairs = [(utterance, query) for utterance, query in missing if query.model == model]
                for group in batched(pairs, MAX_BATCH_TURN_COUNT, strict=False):
                    self._run_queries(recognizers.get(model, self.multilingual), group)
        for languages, utterances in conversations:
            for utterance in utterances:
                _set_features(utterance.features, _resolve_utterance(languages, utterance))

    def _run_queries(self, recognizer: SpeechRecognizer, pairs: Sequence[tuple[_Utterance, _Query]]) -> None:
        requests = [
            TranscriptionRequest(
                decode_samples(utterance.segment.audio), language=query.language, vocabulary=self.vocabulary
            )
            for utterance, query in pairs
        ]
        results = run_with_item_fallback(recognizer.transcribe, requests, lambda _: None)
        for (utterance, query), result in zip(pairs, results, strict=True):
            utterance.results[query] = result


def _list_missing_queries(
    languages: dict[str, str], utterances: Sequence[_Utterance]
) -> list[tuple[_Utterance, _Query]]:
    """Return the missing queries, up to the first that is likely to change a speaker's language."""
    missing = []
    for utterance in utterances:
        try:
            _resolve_utterance(languages, utterance)
        except _MissingResultError as error:
            missing.append((utterance, error.query))
            speaker = utterance.segment.speaker
            is_routine = error.query == _ENGLISH_QUERY or languages.get(speaker, ENGLISH) != ENGLISH
            if not is_routine and not utterance.segment.language:
                break
    return missing


def _resolve_utterance(languages: dict[str, str], utterance: _Utterance) -> _Result:
    """Return the transcription, and record in `languages` what it shows of its speaker's language."""
    speaker, declared = utterance.segment.speaker, utterance.segment.language
    expected, is_known = declared or _get_expected_language(languages, speaker), speaker in languages
    if declared or utterance.seconds < (_MIN_SWITCH_SECONDS if is_known else _MIN_DETECTION_SECONDS):
        if expected not in SUPPORTED_LANGUAGES:
            return Transcription(language=expected)
        return utterance.get_result(
            _ENGLISH_QUERY if expected == ENGLISH else _Query("multilingual", expected)
        )

    weight = _KNOWN_LANGUAGE_WEIGHT if is_known else _EXPECTED_LANGUAGE_WEIGHT
    weight *= _SHORT_UTTERANCE_WEIGHT if utterance.seconds < _LONG_UTTERANCE_SECONDS else 1.0
    prior = _LanguagePrior(expected, weight)
    if expected != ENGLISH:
        result = utterance.get_result(_Query("multilingual", LanguageDetection(prior, SUPPORTED_LANGUAGES)))
    else:
        result = _resolve_expected_english(utterance, prior, is_known)
    if isinstance(result, Exception) or not result.language:
        return result
    is_confirmed = utterance.seconds >= _MIN_SWITCH_SECONDS and (result.text or result.language != ENGLISH)
    if result.language != expected or is_confirmed:
        languages[speaker] = result.language
    return result


def _resolve_expected_english(utterance: _Utterance, prior: _LanguagePrior, is_known: bool) -> _Result:
    english = utterance.get_result(_ENGLISH_QUERY)
    min_confidence = _MIN_KNOWN_ENGLISH_CONFIDENCE if is_known else _MIN_ENGLISH_CONFIDENCE
    if isinstance(english, Exception) or (english.confidence or 0.0) >= min_confidence:
        return english
    screened = utterance.get_result(_SCREENING_QUERY)
    if isinstance(screened, Exception) or screened.language != _OTHER_LANGUAGE:
        return english
    detection = LanguageDetection(prior, tuple(code for code in SUPPORTED_LANGUAGES if code != ENGLISH))
    result = utterance.get_result(_Query("multilingual", detection))
    return english if isinstance(result, Transcription) and result.language in (ENGLISH, None) else result


def _set_features(features: TurnFeatures, result: _Result) -> None:
    features.failure = result if isinstance(result, Exception) else None
    transcription = result if isinstance(result, Transcription) else Transcription()
    features.text, features.language = transcription.text, transcription.language
    features.asr_confidence = transcription.confidence
