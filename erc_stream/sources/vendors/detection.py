"""Recognise a vendor's whole-file transcript by its shape."""

import msgspec

from erc_stream.sources.vendors import amazon_transcribe, assemblyai, contact_lens, deepgram, whisper
from erc_stream.sources.vendors.utterances import Transcript, Utterance

_PARSERS = (
    amazon_transcribe.parse_transcript,
    contact_lens.parse_transcript,
    deepgram.parse_transcript,
    assemblyai.parse_transcript,
    whisper.parse_transcript,
)


def parse_vendor_transcript(document: object) -> Transcript | None:
    """Parse a transcript that a speech vendor saved.

    Args:
        document: Decoded JSON of any type.

    Returns:
        The transcript, whose utterances are non-empty and ordered by `start`, or None if the shape is no
        vendor's.

    Raises:
        InputError: The shape is a vendor's, but a field is invalid or the job did not complete.
    """
    if isinstance(document, dict):
        for parse in _PARSERS:
            if transcript := parse(document):
                utterances = [
                    _normalize_utterance(item) for item in transcript.utterances if item.text.strip()
                ]
                if all(utterance.start is not None for utterance in utterances):
                    utterances.sort(key=lambda utterance: utterance.start or 0.0)
                return msgspec.structs.replace(transcript, utterances=utterances)
    return None


def _normalize_utterance(utterance: Utterance) -> Utterance:
    start, end = utterance.start, utterance.end
    end = None if start is None or end is None else max(start, end)
    return msgspec.structs.replace(
        utterance, text=utterance.text.strip(), end=end, speaker_label=utterance.speaker_label or None
    )
