"""A recognizer that is loaded at its first use, so that English calls need no multilingual model."""

import logging
from collections.abc import Callable, Sequence
from threading import Lock

from erc_stream.errors import ModelError
from erc_stream.models.asr.recognizer import SpeechRecognizer, Transcription, TranscriptionRequest

_log = logging.getLogger(__name__)


class RecognizerUnavailableError(Exception):
    """A `LazyRecognizer` cannot load its model. It is no `ModelError`, so English calls continue."""


class LazyRecognizer:
    """A `SpeechRecognizer` that calls `load_recognizer` once, at its first request."""

    encoder_fingerprint = None

    def __init__(self, load_recognizer: Callable[[], SpeechRecognizer]) -> None:
        self._load_recognizer, self._lock = load_recognizer, Lock()
        self._recognizer: SpeechRecognizer | None = None
        self._has_failed = False

    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Transcription]:
        with self._lock:
            if self._recognizer is None and not self._has_failed:
                try:
                    self._recognizer = self._load_recognizer()
                except ModelError as error:
                    self._has_failed = True
                    _log.warning("speech in other languages than English cannot be analysed: %s", error)
        if self._recognizer is None:
            raise RecognizerUnavailableError
        return self._recognizer.transcribe(requests)
