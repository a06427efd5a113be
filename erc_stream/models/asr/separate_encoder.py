"""A recognizer for an encoder head that was trained on another encoder than the one that gives the text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from erc_stream.models.asr.recognizer import SpeechRecognizer, Transcription, TranscriptionRequest


@dataclass(frozen=True)
class SeparateEncoderRecognizer:
    """Takes the text from `text_recognizer`, and runs encoder heads on `head_recognizer`."""

    text_recognizer: SpeechRecognizer
    head_recognizer: SpeechRecognizer

    @property
    def encoder_fingerprint(self) -> str | None:
        return self.head_recognizer.encoder_fingerprint

    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Transcription]:
        texts = self.text_recognizer.transcribe([replace(request, encoder_head=None) for request in requests])
        heads = self.head_recognizer.transcribe([replace(request, decode_text=False) for request in requests])
        return [replace(text, head_output=head.head_output) for text, head in zip(texts, heads, strict=True)]
