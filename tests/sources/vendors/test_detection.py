from datetime import UTC, datetime

import pytest

from erc_stream.errors import InputError
from erc_stream.sources.vendors.detection import parse_vendor_transcript
from erc_stream.sources.vendors.utterances import Utterance, group_words
from tests.sources.vendors.samples import BY_ROLE, CHAT, SAMPLES, TURNS, build_amazon


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_turns(name):
    speakers, document = SAMPLES[name]
    utterances = parse_vendor_transcript(document).utterances

    assert [(item.text, item.start, item.end, item.speaker) for item in utterances] == [
        (text, start, end, speakers[index]) for text, start, end, index in TURNS
    ]
    assert tuple(item.role for item in utterances) == (BY_ROLE if speakers == BY_ROLE else (None, None))


def test_a_contact_lens_chat_has_relative_times_and_a_speaker_for_each_agent():
    transcript = parse_vendor_transcript(CHAT)

    assert (transcript.conversation_id, transcript.started_at) == (
        "c-481",
        datetime(2026, 3, 4, 10, tzinfo=UTC),
    )
    assert [(item.speaker, item.role, item.start) for item in transcript.utterances] == [
        ("customer", "customer", 5),
        ("agent", "agent", 9),
        ("agent-2", "agent", 30),
    ]


@pytest.mark.parametrize(
    "document",
    [
        None,
        [{"text": "Hi"}],
        {"type": "text", "conversation": "c", "text": "Hi"},
        {"results": [{"text": "Hi"}]},
        {"segments": [{"speaker": "Ann", "text": "Hi"}]},
        {"Transcript": [{"Author": "Ann", "Message": "Hi"}]},
        {"utterances": [{"speaker": "Ann", "text": "Hi"}]},
    ],
)
def test_other_shapes_are_not_claimed(document):
    assert parse_vendor_transcript(document) is None


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (
            {"segments": [{"text": "4111", "start": "nan", "end": 1}]},
            r"Whisper transcript.*segments\[0\].start",
        ),
        (build_amazon(items=[{"channel_label": "4111"}]), r"Amazon Transcribe transcript.*channel_label"),
        ({"status": "error", "audio_url": "u", "words": None}, 'status is not "completed"'),
        ({"JobStatus": "FAILED"}, "JobStatus FAILED"),
    ],
)
def test_an_invalid_or_failed_transcript_is_refused_with_its_cause(document, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        parse_vendor_transcript(document)

    assert "4111" not in str(refusal.value)


def test_words_are_split_at_a_silence_and_a_monologue_is_bounded():
    starts = [0, 0.5, *range(5, 205)]
    words = [Utterance("so", start, start + 0.5, speaker_label="A") for start in starts]

    assert [item.start for item in group_words(words)] == [0, 5, 65, 125, 185]
