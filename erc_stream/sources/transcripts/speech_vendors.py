"""The output of speech recognisers, through the parsers that the gateway uses too."""

import re
import textwrap

from erc_stream.sources.transcripts.json_values import JsonObject
from erc_stream.sources.vendors.detection import parse_vendor_transcript

_MAX_UNTIMED_LENGTH = 1_000
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def parse_speech_vendor(document: JsonObject) -> list[JsonObject] | None:
    """Return the fields of each utterance in `document`, or None if it has no vendor's shape."""
    transcript = parse_vendor_transcript(document)
    if transcript is None:
        return None
    messages = []
    for utterance in transcript.utterances:
        texts = [utterance.text]
        # Without times or labels a vendor gives the whole call as one text, which is not one turn.
        if utterance.start is None and utterance.speaker is None:
            sentences = _SENTENCE_END.split(utterance.text)
            texts = [part for sentence in sentences for part in textwrap.wrap(sentence, _MAX_UNTIMED_LENGTH)]
        fields = {
            "conversation": transcript.conversation_id,
            "started_at": transcript.started_at and transcript.started_at.isoformat(),
            "speaker": utterance.speaker,
            "role": utterance.role,
            "start": utterance.start,
            "end": utterance.end,
        }
        messages += [fields | {"text": text} for text in texts]
    return messages
