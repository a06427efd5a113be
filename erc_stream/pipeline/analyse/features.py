"""Feature extraction: the text (ASR), voice and face of each utterance, as far as its role allows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from erc_stream.errors import ModelError, check_model
from erc_stream.media.audio import decode_samples, to_samples
from erc_stream.models.asr.recognizer import (
    EncoderHead,
    SpeechRecognizer,
    Transcription,
    TranscriptionRequest,
)
from erc_stream.pipeline.analyse.isolation import run_with_item_fallback
from erc_stream.records.fields import Role, allows_voice_and_face
from erc_stream.records.languages import ENGLISH, SUPPORTED_LANGUAGES
from erc_stream.records.segments import MAX_FRAME_COUNT, SAMPLE_RATE, UtteranceSegment

if TYPE_CHECKING:
    from erc_stream.models.asr.vocabulary import Vocabulary

type FeatureVector = NDArray[np.float32]

MAX_BATCH_TURN_COUNT = 96
"""Per call of the models, which hold the encoder states of all."""

_log = logging.getLogger(__name__)


class FaceModel(Protocol):
    """Classifies facial expressions."""

    def __call__(self, turns: Sequence[Sequence[bytes]], /) -> Sequence[FeatureVector | None]:
        """Return one vector for each turn's encoded frames, or None if they have no single face."""


@dataclass
class TurnFeatures:
    """The predictor's inputs for one utterance. `failure` is set if ASR failed on it.

    `language` is that of recognised speech, and None for supplied text.
    """

    text: str = ""
    language: str | None = None
    asr_confidence: float | None = None
    voice: FeatureVector | None = None
    face: FeatureVector | None = None
    failure: Exception | None = None

    @property
    def has_unsupported_language(self) -> bool:
        """Whether the speech was not transcribed, since its language has no redaction rules."""
        return self.language is not None and self.language not in SUPPORTED_LANGUAGES


@dataclass(frozen=True)
class SpeculativeTranscription:
    """The ASR and voice results for `audio`, computed before the utterance's endpoint was confirmed.

    Its text is not redacted. A runner keeps it in memory only, and drops it after the next batch.
    """

    audio: bytes
    role: Role
    features: TurnFeatures

    def matches_segment(self, segment: UtteranceSegment) -> bool:
        """Whether `segment` needs ASR, and would give the same result."""
        has_same_input = (segment.role, segment.audio) == (self.role, self.audio)
        return has_same_input and needs_english_asr(segment) and self.features.language == ENGLISH


type _Utterance = tuple[UtteranceSegment, TurnFeatures]


def needs_english_asr(segment: UtteranceSegment) -> bool:
    """Whether `segment` has no text, and no other language than English."""
    return segment.text is None and segment.language in (None, ENGLISH)


def has_usable_voice(segment: UtteranceSegment) -> bool:
    """Whether `segment` has audio, and a role whose voice may be classified."""
    return bool(segment.audio) and allows_voice_and_face(segment.role)


def has_usable_frames(segment: UtteranceSegment) -> bool:
    """Whether `segment` has video frames, and a role whose face may be classified."""
    return bool(segment.frames) and allows_voice_and_face(segment.role)


@dataclass(frozen=True)
class FeatureExtractor:
    """Runs loaded models on utterances. It keeps nothing between calls.

    Attributes:
        recognizer: Required for a segment without text, and for `voice_model`.
        voice_model: Classifies the tone of voice from the recognizer's encoder states. None disables it.
        face_model: None disables it.
        vocabulary: The terms to bias recognition toward.
    """

    recognizer: SpeechRecognizer | None = None
    voice_model: EncoderHead | None = None
    face_model: FaceModel | None = None
    vocabulary: Vocabulary | None = None

    def extract_features(
        self, segments: Sequence[UtteranceSegment], speculative: Sequence[SpeculativeTranscription] = ()
    ) -> list[TurnFeatures]:
        """Return the features of each of `segments`, reusing any of `speculative` that matches it.

        Speech in another `language` than English gets no text here: see `spoken_language`.

        Raises:
            ModelError: A model fails on a known-good input too.
        """
        utterances: list[_Utterance] = []
        pending_audio: list[_Utterance] = []
        for segment in segments:
            match = next((result for result in speculative if result.matches_segment(segment)), None)
            features = replace(match.features) if match else TurnFeatures(segment.text or "")
            utterances.append((segment, features))
            if not match and (needs_english_asr(segment) or self._get_voice_model(segment)):
                pending_audio.append((segment, features))
        self._process_audio(pending_audio)
        self._process_frames(
            [pair for pair in utterances if has_usable_frames(pair[0]) and _may_have_text(*pair)]
        )
        return [features for _, features in utterances]

    def transcribe_speculatively(self, segment: UtteranceSegment) -> SpeculativeTranscription | None:
        """Run ASR and the voice model on `segment`. Return None if ASR fails on it."""
        features = TurnFeatures()
        self._process_audio([(segment, features)])
        return None if features.failure else SpeculativeTranscription(segment.audio, segment.role, features)

    def _get_voice_model(self, segment: UtteranceSegment) -> EncoderHead | None:
        return self.voice_model if has_usable_voice(segment) else None

    def _process_audio(self, utterances: list[_Utterance]) -> None:
        if not utterances:
            return
        if (recognizer := self.recognizer) is None:
            raise ModelError("a segment has audio to process, and `recognizer` is None")

        def create_request(segment: UtteranceSegment) -> TranscriptionRequest:
            samples = decode_samples(segment.audio)
            return TranscriptionRequest(
                samples,
                needs_english_asr(segment),
                self._get_voice_model(segment),
                vocabulary=self.vocabulary,
            )

        results = run_with_item_fallback(
            lambda segments: _transcribe_requests(
                recognizer, [create_request(segment) for segment in segments]
            ),
            [segment for segment, _ in utterances],
            lambda failed_segment: _check_speech_models(recognizer, self._get_voice_model(failed_segment)),
        )
        for (segment, features), result in zip(utterances, results, strict=True):
            features.language = ENGLISH if needs_english_asr(segment) else None
            if not isinstance(result, Exception):
                features.text, features.voice = features.text or result.text, result.head_output
                features.asr_confidence = result.confidence
            elif needs_english_asr(segment):
                features.failure = result
            else:
                _log.warning("the voice model failed (%s): the turn has no voice", type(result).__name__)

    def _process_frames(self, utterances: list[_Utterance]) -> None:
        if not utterances or (face_model := self.face_model) is None:
            return
        results = run_with_item_fallback(
            face_model,
            [segment.frames[:MAX_FRAME_COUNT] for segment, _ in utterances],
            lambda _: _check_face_model(face_model),
        )
        for (_, features), result in zip(utterances, results, strict=True):
            if isinstance(result, Exception):
                _log.warning("the face model failed (%s): the turn has no face", type(result).__name__)
            else:
                features.face = result


def _may_have_text(segment: UtteranceSegment, features: TurnFeatures) -> bool:
    return bool(features.text) or (segment.text is None and not needs_english_asr(segment))


def _transcribe_requests(
    recognizer: SpeechRecognizer, requests: Sequence[TranscriptionRequest]
) -> Sequence[Transcription]:
    results = recognizer.transcribe(requests)
    if not all(result.head_output is None or np.isfinite(result.head_output).all() for result in results):
        raise FloatingPointError("the voice scores are not finite")
    return results


def _check_speech_models(recognizer: SpeechRecognizer, voice_model: EncoderHead | None) -> None:
    tone = to_samples(0.1 * np.sin(np.arange(SAMPLE_RATE, dtype=np.float32) / 10))
    check_model("speech", lambda: _transcribe_requests(recognizer, [TranscriptionRequest(tone)]))
    if voice_model:
        request = TranscriptionRequest(tone, decode_text=False, encoder_head=voice_model)
        check_model("voice", lambda: _transcribe_requests(recognizer, [request]))


def _check_face_model(face_model: FaceModel) -> None:
    frame = BytesIO()
    Image.linear_gradient("L").save(frame, "JPEG")
    check_model("face", lambda: face_model([[frame.getvalue()]]))
