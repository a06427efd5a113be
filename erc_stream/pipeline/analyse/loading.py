"""Loading the analyse stage's models. The stage itself loads and caches nothing."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from erc_stream.config import DEFAULT_MULTILINGUAL_WHISPER, SCREENING_WHISPER, AnalyseConfig, read_role_bundle
from erc_stream.errors import ModelError
from erc_stream.inference.devices import pick_device
from erc_stream.models.asr.lazy_recognizer import LazyRecognizer
from erc_stream.models.asr.recognizer import SpeechRecognizer
from erc_stream.models.asr.separate_encoder import SeparateEncoderRecognizer
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.pipeline.analyse.diarization.diarizer import Diarizer, needs_embedder
from erc_stream.pipeline.analyse.diarization.spans import Embedder
from erc_stream.pipeline.analyse.features import (
    FaceModel,
    FeatureExtractor,
    has_usable_frames,
    has_usable_voice,
)
from erc_stream.pipeline.analyse.spoken_language import SpokenLanguageRouter
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.records.languages import ENGLISH, parse_language
from erc_stream.records.segments import Segment, UtteranceSegment
from erc_stream.text.redaction import resolve_redaction_config
from erc_stream.text.role_classifier import load_role_classifier

if TYPE_CHECKING:
    from erc_stream.models.asr.vocabulary import Vocabulary
    from erc_stream.models.asr.whisper.recognizer import WhisperRecognizer
    from erc_stream.models.predictor import Predictor
    from erc_stream.models.voice.classifier import VoiceModel

_log = logging.getLogger(__name__)


class AnalyseStageLoader:
    """Builds analyse stages. Each model, and its library, is loaded on first use and then kept.

    Args:
        config: Selects the models, the redaction and the rules. The rules are read at once.
        predictor: A loaded model to use instead of `config.model`.
        recognizer: A loaded model to use instead of `config.whisper`.
    """

    def __init__(
        self,
        config: AnalyseConfig,
        *,
        predictor: Predictor | None = None,
        recognizer: WhisperRecognizer | None = None,
    ) -> None:
        self._config, self._predictor, self._recognizer = config, predictor, recognizer
        self._rules = load_rules(config.rules)
        self._language = config.language and parse_language(config.language)
        self._vocabulary = _load_vocabulary(config.vocabulary)
        redaction = resolve_redaction_config(config.redact)
        if redaction and self._vocabulary:
            redaction = replace(redaction, allow_list=(*redaction.allow_list, *self._vocabulary.terms))
        self._redact = redaction or False

    def load_stage(self) -> AnalyseStage:
        """Return a stage with every model loaded but the multilingual ASR, which accepts any segment."""
        predictor = self.load_predictor()
        return self._create_stage(
            predictor, self._speech_recognizer, self._voice_model, self._face_model, self._speaker_embedder
        )

    def prepare_multilingual_models(self) -> None:
        """Download and export them now, so that a call in another language waits only for loading."""
        from erc_stream.models.asr.whisper.recognizer import prepare_multilingual_recognizer

        try:
            for whisper in filter(None, self._multilingual_names if self._language != ENGLISH else ()):
                prepare_multilingual_recognizer(whisper, self._device)
        except ModelError as error:
            if self._config.multilingual_whisper:
                raise
            _log.warning("speech in other languages than English cannot be analysed: %s", error)

    def load_stage_for_segments(self, segments: Iterable[Segment]) -> AnalyseStage:
        """Return a stage with only the models that `segments` need, so that text never loads Whisper."""
        utterances = [segment for segment in segments if isinstance(segment, UtteranceSegment)]
        predictor = self.load_predictor() if utterances else None
        voice_model = self._voice_model if any(map(has_usable_voice, utterances)) else None
        face_model = self._face_model if any(map(has_usable_frames, utterances)) else None
        recognizer = self._speech_recognizer if voice_model else None
        if not voice_model and any(utterance.text is None for utterance in utterances):
            recognizer = self.load_recognizer()
        embedder = self._speaker_embedder if any(map(needs_embedder, utterances)) else None
        return self._create_stage(predictor, recognizer, voice_model, face_model, embedder)

    def load_predictor(self) -> Predictor:
        """Return the emotion and cause model. Raise `InputError` if the rules do not fit its labels."""
        if self._predictor is None:
            from erc_stream.models.predictor import load_predictor

            predictor = load_predictor(self._config.model, self._device)
            self._rules.check_labels(predictor.labels)
            self._predictor = predictor
        return self._predictor

    def load_recognizer(self) -> WhisperRecognizer:
        """Return the ASR model."""
        if self._recognizer is None:
            from erc_stream.models.asr.whisper.recognizer import load_recognizer

            self._recognizer = load_recognizer(self._config.whisper, self._device)
        return self._recognizer

    def _create_stage(
        self,
        predictor: Predictor | None,
        recognizer: SpeechRecognizer | None,
        voice_model: VoiceModel | None,
        face_model: FaceModel | None,
        embedder: Embedder | None,
    ) -> AnalyseStage:
        return AnalyseStage(
            predictor,
            FeatureExtractor(recognizer, voice_model, face_model, self._vocabulary),
            redact=self._redact,
            rules=self._rules,
            diarizer=Diarizer(embedder, load_role_classifier(read_role_bundle())),
            language_router=self._language_router if recognizer else None,
            language=self._language,
        )

    @cached_property
    def _multilingual_names(self) -> tuple[str | None, str | None]:
        """The screening and the multilingual model. None stands for the main recognizer."""
        if self.load_recognizer().checkpoint.generation_config.is_multilingual:
            return None, self._config.multilingual_whisper
        return SCREENING_WHISPER, self._config.multilingual_whisper or DEFAULT_MULTILINGUAL_WHISPER

    @cached_property
    def _language_router(self) -> SpokenLanguageRouter:
        screening, multilingual = (
            LazyRecognizer(partial(self._load_multilingual_recognizer, name))
            if name
            else self.load_recognizer()
            for name in self._multilingual_names
        )
        return SpokenLanguageRouter(self.load_recognizer(), screening, multilingual, self._vocabulary)

    def _load_multilingual_recognizer(self, whisper: str) -> SpeechRecognizer:
        from erc_stream.models.asr.whisper.recognizer import load_multilingual_recognizer

        return load_multilingual_recognizer(whisper, self._device)

    @cached_property
    def _device(self) -> str:
        return pick_device(self._config.device)

    @cached_property
    def _voice_model(self) -> VoiceModel | None:
        if self._config.voice_bundle is None or "voice" not in self.load_predictor().model.modalities:
            return None
        from erc_stream.models.voice.classifier import VoiceModel

        model = VoiceModel(self._config.voice_bundle, self._device)
        self._check_input_size("voice", len(model.labels))
        if model.base_fingerprint == self.load_recognizer().checkpoint.compute_base_fingerprint():
            return model
        message = 'tone of voice is not read: its model needs Whisper "%s", and --whisper is "%s"'
        _log.warning(message, model.config.whisper, self._config.whisper)
        return None

    @cached_property
    def _speech_recognizer(self) -> SpeechRecognizer:
        """The ASR model, with a second encoder if the voice model needs another adapter or none."""
        recognizer, voice_model = self.load_recognizer(), self._voice_model
        if voice_model is None or voice_model.matches_encoder(recognizer):
            return recognizer
        for whisper in str(recognizer.checkpoint.directory), voice_model.config.whisper:
            if voice_model.matches_encoder(encoder := voice_model.load_encoder(whisper, self._device)):
                return SeparateEncoderRecognizer(recognizer, encoder)
        raise ModelError(
            f"{self._config.voice_bundle}: trained with another speech adapter than that of Whisper "
            f'"{voice_model.config.whisper}"; give --whisper that adapter, or train the voice bundle again'
        )

    @cached_property
    def _face_model(self) -> FaceModel | None:
        if self._config.face_bundle is None or "face" not in self.load_predictor().model.modalities:
            return None
        from erc_stream.models.face.classifier import ExpressionClassifier

        model = ExpressionClassifier(self._config.face_bundle, self._device)
        self._check_input_size("face", model.label_count)
        return model

    @cached_property
    def _speaker_embedder(self) -> Embedder | None:
        from erc_stream.models.speaker.embedder import SpeakerEmbedder

        return SpeakerEmbedder(self._config.speaker_bundle) if self._config.speaker_bundle else None

    def _check_input_size(self, modality: str, size: int) -> None:
        predictor = self.load_predictor()
        expected_size = predictor.model.graph.modality_sizes[modality]
        if size != expected_size:
            raise ModelError(
                f'model "{predictor.name}" takes {expected_size} {modality} values, and the {modality} '
                f"bundle gives {size}: use the {modality} bundle that it was trained with"
            )


def _load_vocabulary(terms: Sequence[str]) -> Vocabulary | None:
    if not terms:
        return None
    from erc_stream.models.asr.vocabulary import Vocabulary

    return Vocabulary(terms)
