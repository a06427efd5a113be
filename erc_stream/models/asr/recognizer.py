"""The interface of automatic speech recognition (ASR). Importing this module loads no model library."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import Samples
from erc_stream.models.asr.arrays import Array

if TYPE_CHECKING:
    from erc_stream.models.asr.vocabulary import Vocabulary


class EncoderHead(Protocol):
    """A model that takes a recognizer's encoder states, such as the voice emotion classifier."""

    @property
    def layers(self) -> Sequence[int]:
        """The encoder layers whose states it takes, counted from 1."""

    def classify_utterances(self, states: Sequence[Array]) -> Sequence[NDArray[np.float32] | None]:
        """Map each utterance's unpadded `states`, [positions, layers x width], to an array or to None."""


@dataclass(frozen=True)
class LanguageDetection:
    """How a multilingual recognizer chooses an utterance's language.

    Attributes:
        select_language: Maps each language code's probability to one code.
        transcribed_languages: If the selected code is not among them, the text is empty.
    """

    select_language: Callable[[Mapping[str, float]], str]
    transcribed_languages: Collection[str]


@dataclass(frozen=True)
class TranscriptionRequest:
    """One utterance, and the outputs to compute for it.

    Attributes:
        samples: Mono 16 kHz audio. Samples after `MAX_SEGMENT_SECONDS` are ignored.
        decode_text: If false, only `encoder_head` runs and the text is empty.
        encoder_head: Receives the encoder states. Without it, they do not leave the recognizer.
        language: An ISO 639-1 code, or how to detect one. An English-only recognizer ignores it.
        vocabulary: The terms to bias recognition toward.
    """

    samples: Samples
    decode_text: bool = True
    encoder_head: EncoderHead | None = None
    language: str | LanguageDetection = "en"
    vocabulary: Vocabulary | None = None


@dataclass(frozen=True)
class Transcription:
    """The result of one `TranscriptionRequest`.

    Attributes:
        text: Empty if the utterance has no speech.
        language: The ISO 639-1 code of the utterance's language, or None if detection found no speech.
        confidence: The geometric mean of the token probabilities, or None if `text` is empty.
        head_output: What the request's `encoder_head` returned, or None if it had none.
    """

    text: str = ""
    language: str | None = "en"
    confidence: float | None = None
    head_output: NDArray[np.float32] | None = None


class SpeechRecognizer(Protocol):
    """Batch speech-to-text. Encoder states are an optional capability: see `encoder_fingerprint`."""

    @property
    def encoder_fingerprint(self) -> str | None:
        """A digest of the encoder's weights, or None if the recognizer cannot run an `EncoderHead`."""

    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Transcription]:
        """Return one transcription per request, in order. None depends on the other `requests`."""
