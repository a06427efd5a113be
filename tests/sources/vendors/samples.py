"""One short exchange in each vendor's saved formats."""

WORDS = [("Hello.", 0, 1, 0), ("Refund", 1, 2, 1), ("me!", 2, 3, 1)]  # text, start, end, speaker index
TURNS = [("Hello.", 0, 1, 0), ("Refund me!", 1, 3, 1)]
TEXT = "Hello. Refund me!"
ROLES = ["AGENT", "CUSTOMER"]


def build_amazon_items(words, label_key=None, prefix=""):
    items = []
    for text, start, end, index in words:
        label = {label_key: f"{prefix}{index}"} if label_key else {}
        times = {"start_time": f"{start}.0", "end_time": f"{end}.0"}
        items.append(
            {"type": "pronunciation", "alternatives": [{"content": text.rstrip(".!")}]} | times | label
        )
        if text[-1] in ".!":
            items.append({"type": "punctuation", "alternatives": [{"content": text[-1]}]})
    return items


def build_amazon(**results):
    return {
        "jobName": "j",
        "status": "COMPLETED",
        "results": {"transcripts": [{"transcript": TEXT}]} | results,
    }


def build_deepgram_channel(words, is_diarized):
    items = [
        {"word": text.lower().rstrip(".!"), "punctuated_word": text, "start": start, "end": end}
        | ({"speaker": index} if is_diarized else {})
        for text, start, end, index in words
    ]
    return {"alternatives": [{"transcript": " ".join(word[0] for word in words), "words": items}]}


def build_assemblyai(key, spans, label_key=None, labels=()):
    items = [
        {"text": text, "start": 1_000 * start, "end": 1_000 * end, "speaker": None}
        | ({label_key: labels[index]} if label_key else {})
        for text, start, end, index in spans
    ]
    return {"id": "t", "status": "completed", "audio_url": "u", "text": TEXT, "utterances": None, key: items}


def build_analysis_items(role_key):
    return [
        {
            "Content": text,
            "BeginOffsetMillis": 1_000 * start,
            "EndOffsetMillis": 1_000 * end,
            role_key: ROLES[index],
        }
        for text, start, end, index in TURNS
    ]


CHANNELS, UNLABELLED, BY_ROLE = ("channel-1", "channel-2"), (None, None), ("agent", "customer")
SAMPLES = {
    "amazon-segments": (
        ("spk_0", "spk_1"),
        build_amazon(
            audio_segments=[
                {
                    "transcript": text,
                    "start_time": str(start),
                    "end_time": str(end),
                    "speaker_label": f"spk_{index}",
                }
                for text, start, end, index in TURNS
            ]
        ),
    ),
    "amazon-items": (
        ("spk_0", "spk_1"),
        build_amazon(items=build_amazon_items(WORDS, "speaker_label", "spk_")),
    ),
    "amazon-separate-labels": (
        ("spk_0", "spk_1"),
        build_amazon(
            items=build_amazon_items(WORDS),
            speaker_labels={
                "segments": [
                    {"speaker_label": f"spk_{index}", "items": [{"start_time": f"{start}.0"}]}
                    for _, start, _, index in WORDS
                ]
            },
        ),
    ),
    "amazon-channels": (
        CHANNELS,
        build_amazon(
            channel_labels={
                "channels": [
                    {"channel_label": "ch_1", "items": build_amazon_items(WORDS[1:])},
                    {"channel_label": "ch_0", "items": build_amazon_items(WORDS[:1])},
                ]
            }
        ),
    ),
    "amazon-mixed": (UNLABELLED, build_amazon(items=build_amazon_items(WORDS))),
    "call-analytics": (BY_ROLE, {"JobName": "j", "Transcript": build_analysis_items("ParticipantRole")}),
    "contact-lens": (
        BY_ROLE,
        {
            "CustomerMetadata": {"ContactId": "c-481"},
            "Participants": [{"ParticipantId": role, "ParticipantRole": role} for role in ROLES],
            "Transcript": build_analysis_items("ParticipantId"),
        },
    ),
    "deepgram-utterances": (
        ("speaker-0", "speaker-1"),
        {
            "results": {
                "channels": [build_deepgram_channel(WORDS, True)],
                "utterances": [
                    {"transcript": text, "start": start, "end": end, "channel": 0, "speaker": index}
                    for text, start, end, index in TURNS
                ],
            }
        },
    ),
    "deepgram-words": (
        ("speaker-0", "speaker-1"),
        {"results": {"channels": [build_deepgram_channel(WORDS, True)]}},
    ),
    "deepgram-channels": (
        CHANNELS,
        {"results": {"channels": [build_deepgram_channel(words, False) for words in (WORDS[:1], WORDS[1:])]}},
    ),
    "deepgram-mixed": (UNLABELLED, {"results": {"channels": [build_deepgram_channel(WORDS, False)]}}),
    "assemblyai-speakers": (("A", "B"), build_assemblyai("utterances", TURNS, "speaker", "AB")),
    "assemblyai-channels": (CHANNELS, build_assemblyai("utterances", TURNS, "channel", "12")),
    "assemblyai-mixed": (UNLABELLED, build_assemblyai("words", WORDS)),
    "whisper": (
        UNLABELLED,
        {
            "text": TEXT,
            "segments": [{"text": f" {text}", "start": start, "end": end} for text, start, end, _ in TURNS],
        },
    ),
    "whisper-words": (
        UNLABELLED,
        {
            "text": TEXT,
            "words": [
                {"word": text.rstrip(".!"), "start": start, "end": end} for text, start, end, _ in WORDS
            ],
        },
    ),
    "whisperx": (
        ("SPEAKER_00", "SPEAKER_01"),
        {
            "segments": [
                {
                    "text": text,
                    "start": start,
                    "end": end,
                    "speaker": f"SPEAKER_0{index}",
                    "words": [{"word": "49"}],
                }
                for text, start, end, index in TURNS
            ]
        },
    ),
    "whisper-cpp": (
        UNLABELLED,
        {
            "transcription": [
                {"text": text, "offsets": {"from": 1_000 * start, "to": 1_000 * end}}
                for text, start, end, _ in TURNS
            ]
        },
    ),
}
"""By name: the expected speakers, and the document."""

CHAT = {
    "ContactId": "c-481",
    "Transcript": [
        {
            "AbsoluteTime": f"2026-03-04T10:00:{second:02}.000Z",
            "ParticipantId": participant,
            "ParticipantRole": role,
        }
        | fields
        for second, participant, role, fields in [
            (
                0,
                "p-1",
                "CUSTOMER",
                {"Type": "EVENT", "ContentType": "application/vnd.amazonaws.connect.event"},
            ),
            (5, "p-1", "CUSTOMER", {"Type": "MESSAGE", "Content": "Refund me!", "DisplayName": "Mira"}),
            (9, "p-2", "AGENT", {"Type": "MESSAGE", "Content": "One moment."}),
            (30, "p-3", "AGENT", {"Type": "MESSAGE", "Content": "Done.", "ContentType": "text/markdown"}),
        ]
    ],
}
