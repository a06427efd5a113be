import asyncio

import pytest

from erc_stream import TextChunk
from tests.services.gateway.clients import (
    make_deepgram_result,
    make_flux_turn,
    make_transcribe_event,
    receive_close_frame,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

FINAL_TEXT = "You billed me twice."
UTTERANCE_FIELDS = {"BeginOffsetMillis": 12400, "EndOffsetMillis": 14100, "ParticipantRole": "CUSTOMER"}


def make_analytics_event(text, partial=False):
    return {
        "UtteranceEvent": UTTERANCE_FIELDS | {"UtteranceId": "u-9", "IsPartial": partial, "Transcript": text}
    }


def make_lens_event(*segments, event="SEGMENTS"):
    return {"EventType": event, "Channel": "VOICE", "ContactId": "c-481", "Segments": list(segments)}


def make_lens_partial(text, **overrides):
    return make_lens_event(
        {
            "Utterance": UTTERANCE_FIELDS
            | {"Id": "p-1", "TranscriptId": "t-9", "PartialContent": text}
            | overrides
        }
    )


def make_lens_final(text, **overrides):
    return make_lens_event({"Transcript": UTTERANCE_FIELDS | {"Id": "t-9", "Content": text} | overrides})


MESSAGES_BY_FORMAT = {
    "transcribe": (
        "amazon",
        [make_transcribe_event("You build me", True)],
        make_transcribe_event(FINAL_TEXT),
    ),
    "analytics": ("amazon", [make_analytics_event("You build me", True)], make_analytics_event(FINAL_TEXT)),
    "bare-analytics": (
        "amazon",
        [make_analytics_event("You build me", True)["UtteranceEvent"]],
        make_analytics_event(FINAL_TEXT)["UtteranceEvent"],
    ),
    "flux": (
        "deepgram",
        [make_flux_turn("You", "StartOfTurn"), make_flux_turn("You build me", "EagerEndOfTurn")],
        make_flux_turn(FINAL_TEXT),
    ),
    "lens": ("amazon", [make_lens_partial("You build me")], make_lens_final(FINAL_TEXT)),
    "deepgram": (
        "deepgram",
        [make_deepgram_result("You billed me"), make_deepgram_result("to ice", 13.3, 0.5, final=False)],
        make_deepgram_result("twice.", 13.3, 0.8, stopped=True),
    ),
}


async def post_records(gateway, vendor, *records, **query):
    query = {"conversation": "c-481", "roles": "customer,agent"} | query
    status, response_body = await gateway.post(f"/transcripts/{vendor}", params=query, json=records)
    assert status == 202, response_body


def get_turns(gateway):
    return [(c.speaker, c.role, c.start, c.end, c.text) for c in gateway.backend.get_chunks(TextChunk)]


@pytest.mark.parametrize("message_format", MESSAGES_BY_FORMAT)
async def test_a_partial_result_and_its_final_20_s_later_make_one_turn(gateway, clock, message_format):
    vendor, partials, final = MESSAGES_BY_FORMAT[message_format]
    roles = "customer" if message_format == "flux" else "customer,agent"  # Flux has one channel
    await post_records(gateway, vendor, *partials, roles=roles, channels="2")
    clock.advance(20)
    await asyncio.sleep(0.25)
    await post_records(gateway, vendor, final, final, *partials, roles=roles)
    await gateway.send_control("c-481", "end")

    assert get_turns(gateway) == [("customer", "customer", 12.4, 14.1, FINAL_TEXT)]


@pytest.mark.parametrize("message_format", MESSAGES_BY_FORMAT)
async def test_words_spoken_in_a_pause_are_dropped_from_the_final_result_too(gateway, message_format):
    vendor, partials, final = MESSAGES_BY_FORMAT[message_format]
    await gateway.send_control("c-481", "pause")
    await post_records(gateway, vendor, *partials)
    await gateway.send_control("c-481", "resume")
    await post_records(gateway, vendor, final)
    await gateway.send_control("c-481", "end")

    assert gateway.get_chunk_types() == ["pause", "resume", "end"]


@pytest.mark.parametrize("message_format", MESSAGES_BY_FORMAT)
async def test_a_final_rejected_by_a_full_backlog_can_be_retried(gateway, message_format):
    vendor, partials, final = MESSAGES_BY_FORMAT[message_format]
    await post_records(gateway, vendor, *partials)
    gateway.backend.full = True
    path = f"/transcripts/{vendor}?conversation=c-481&roles=customer,agent"
    assert (await gateway.post(path, json=final))[0] == 503
    gateway.backend.full = False
    await post_records(gateway, vendor, final)

    assert gateway.get_texts() == [FINAL_TEXT]


@pytest.mark.parametrize("message_format", MESSAGES_BY_FORMAT)
async def test_a_socket_that_closes_flushes_the_last_partial_result(gateway, message_format):
    vendor, partials, _ = MESSAGES_BY_FORMAT[message_format]
    async with gateway.http.ws_connect(f"/transcripts/{vendor}?conversation=c-481") as ws:
        for partial in partials:
            await ws.send_json(partial)

    assert await gateway.wait_for_ended_ids() == ["c-481"]
    assert gateway.get_texts() == ["You billed me to ice" if message_format == "deepgram" else "You build me"]


async def test_channels_have_no_role_unless_the_url_gives_one(gateway):
    records = (
        make_transcribe_event("Hello.", channel=1),
        {"TranscriptEvent": make_transcribe_event("Hi.")},
        {"Transcript": {"Results": []}},
    )
    await post_records(gateway, "amazon", *records, {"CategoryEvent": {}}, roles="", offset="100")

    assert get_turns(gateway) == [
        ("channel-2", None, 112.4, 114.1, "Hello."),
        ("channel-1", None, 112.4, 114.1, "Hi."),
    ]


async def test_contact_lens_names_and_ends_its_own_call_and_dtmf_digits_are_dropped(gateway):
    continuation = make_lens_partial("twice", EndOffsetMillis=15000)
    records = [
        make_lens_event(event="STARTED"),
        make_lens_final("Press one.", Id="t-1", ParticipantRole="SYSTEM"),
        make_lens_final("4111", Id="t-2", InputType="DTMF"),
        make_lens_partial("4111", TranscriptId="t-3", InputType="DTMF"),
        make_lens_event({"Categories": {"MatchedCategories": []}}),
        *(make_lens_partial("You billed me"), continuation, continuation),
        *[make_lens_event(event="COMPLETED")] * 2,
    ]
    await post_records(gateway, "amazon", *records, conversation="", roles="")

    assert await gateway.wait_for_ended_ids() == ["c-481"]
    assert get_turns(gateway) == [
        ("system", "agent", 12.4, 14.1, "Press one."),
        ("customer", "customer", 12.4, 15, "You billed me twice"),
    ]


async def test_deepgram_joins_by_channel_and_takes_either_end_signal_once(gateway):
    end = {"type": "UtteranceEnd", "channel": [0, 2], "last_word_end": 14.1}
    await post_records(
        gateway,
        "deepgram",
        {"type": "Metadata", "channels": 2},
        make_deepgram_result("You billed me", 10, 3.3, words=[{"word": "you", "start": 12.4, "end": 13.3}]),
        make_deepgram_result("I see.", 13, 0.5, channel=1),
        make_deepgram_result("twice.", 13.3, 0.8),
        make_deepgram_result("", 14.1, stopped=True),
        make_deepgram_result("Again", 16),
        end,
        make_deepgram_result("today.", 16.9),
        end | {"last_word_end": 17.8},
        end | {"channel": [1, 2]},
    )

    assert get_turns(gateway) == [
        ("customer", "customer", 12.4, 14.1, FINAL_TEXT),
        ("customer", "customer", 16, 17.8, "Again today."),
        ("agent", "agent", 13, 13.5, "I see."),
    ]


async def test_deepgram_turns_close_even_if_no_end_is_signalled(gateway, clock):
    await post_records(
        gateway, "deepgram", *(make_deepgram_result("on and on", start, 10) for start in (0, 10, 20, 30))
    )
    clock.advance(4)
    await wait_until(lambda: len(gateway.get_texts()) == 2)

    assert [turn[2:4] for turn in get_turns(gateway)] == [(0, 30), (30, 40)]


@pytest.mark.parametrize(
    ("vendor", "record", "reason"),
    [
        ("amazon", make_deepgram_result("4111"), "not an Amazon record"),
        ("amazon", make_transcribe_event("4111", channel=99), "8 channels at most"),
        ("amazon", make_transcribe_event("4111" * 6_000), "length <= 20000"),
        ("amazon", make_lens_final("4111", ParticipantRole="İ" * 200), "length <= 100"),  # lower() doubles it
        ("deepgram", make_transcribe_event("4111"), "missing required field `type`"),
        ("deepgram", make_deepgram_result("4111", channel=-1), "8 channels at most"),
        ("deepgram", make_deepgram_result("4111", start=1e300), "$.start"),
    ],
    ids=range(7),
)
async def test_a_record_of_another_shape_is_refused(gateway, vendor, record, reason):
    ws = await gateway.http.ws_connect(f"/transcripts/{vendor}?conversation=c-481")
    await ws.send_json(record)
    code, close_reason = await receive_close_frame(ws)

    assert (code, reason in close_reason, "4111" in close_reason) == (1008, True, False)
    assert "?conversation=" in str(
        await gateway.post("/transcripts/amazon", json=make_transcribe_event("Hi"))
    )


def build_mixed_result(vendor, *labels):
    """Return one result of mixed audio, with a word a second. A label of None means no diarization."""
    words = list(enumerate(zip(["Sorry", "Refund", "now"], labels, strict=False)))
    text = " ".join(f"{word}." for _, (word, _) in words)
    if vendor == "deepgram":
        items = [
            {
                "word": word.lower(),
                "punctuated_word": f"{word}.",
                "start": index,
                "end": index + 1,
                "speaker": label,
            }
            for index, (word, label) in words
        ]
        return make_deepgram_result(text, 0, 3, stopped=True, words=items) | {"channel_index": [0, 1]}
    items = []
    for index, (word, label) in words:
        times = {"StartTime": index, "EndTime": index + 1, "Speaker": None if label is None else str(label)}
        items += [{"Type": "pronunciation", "Content": word} | times, {"Type": "punctuation", "Content": "."}]
    result = {"ResultId": "r", "StartTime": 0, "EndTime": len(words)}
    return {"Transcript": {"Results": [result | {"Alternatives": [{"Transcript": text, "Items": items}]}]}}


@pytest.mark.parametrize("vendor", ["amazon", "deepgram"])
@pytest.mark.parametrize(
    ("query", "first_speaker", "second_speaker"),
    [
        ({"roles": "customer,agent"}, ("speaker-0", "unknown"), ("speaker-1", "unknown")),
        ({"roles": "customer,agent", "speakers": "1,0"}, ("speaker-0", "agent"), ("speaker-1", "customer")),
        ({"roles": "customer"}, ("customer", "customer"), ("speaker-1", "unknown")),
        ({"roles": "agent"}, ("agent", "agent"), ("speaker-1", "agent")),
    ],
)
async def test_mixed_output_is_split_by_speaker_label(gateway, vendor, query, first_speaker, second_speaker):
    await post_records(gateway, vendor, build_mixed_result(vendor, 0, 1, 1), **query)

    assert get_turns(gateway) == [(*first_speaker, 0, 1, "Sorry."), (*second_speaker, 1, 3, "Refund. now.")]
    is_inferred = query == {"roles": "customer,agent"}
    assert {chunk.roles for chunk in gateway.backend.chunks} == {
        ("customer", "agent") if is_inferred else None
    }


@pytest.mark.parametrize("vendor", ["amazon", "deepgram"])
@pytest.mark.parametrize(
    ("roles", "expected_role"), [("customer,agent", "unknown"), ("customer", "customer")]
)
async def test_unlabelled_output_has_a_role_only_if_one_was_declared(gateway, vendor, roles, expected_role):
    await post_records(gateway, vendor, build_mixed_result(vendor, None, None), roles=roles)

    assert [turn[1:] for turn in get_turns(gateway)] == [(expected_role, 0, 2, "Sorry. Refund.")]


async def test_transcribe_channel_0_has_no_role_until_a_second_channel_appears(gateway):
    records = [
        make_transcribe_event("Hello.", result=str(index), channel=channel)
        for index, channel in enumerate([0, 0, 1, 0])
    ]
    await post_records(gateway, "amazon", *records)

    assert [turn[:2] for turn in get_turns(gateway)] == [
        ("channel-1", "unknown"),
        ("channel-1", "unknown"),
        ("agent", "agent"),
        ("channel-1", "customer"),
    ]


@pytest.mark.parametrize("query", [{"channels": "2"}, {"roles": "customer"}])
async def test_transcribe_channel_0_has_its_role_if_the_url_rules_out_a_mix(gateway, query):
    await post_records(gateway, "amazon", make_transcribe_event("Hello."), **query)

    assert [turn[:2] for turn in get_turns(gateway)] == [("customer", "customer")]


async def test_a_flux_turn_starts_after_its_empty_updates_even_across_a_pause(gateway, clock):
    await post_records(gateway, "deepgram", make_flux_turn("Hello.", start=0, end=2), roles="customer")
    await gateway.send_control("c-481", "pause")
    clock.advance(8)
    await post_records(gateway, "deepgram", make_flux_turn("", "Update", 1, 2, 10), roles="customer")
    await gateway.send_control("c-481", "resume")
    clock.advance(12)
    await post_records(
        gateway,
        "deepgram",
        make_flux_turn("", "Update", 1, 2, 20),
        make_flux_turn(FINAL_TEXT, "EndOfTurn", 1, 2, 22),
        roles="customer",
    )

    assert [turn[2:] for turn in get_turns(gateway)] == [(0, 2, "Hello."), (19, 22, FINAL_TEXT)]


async def test_a_failed_contact_lens_stream_ends_as_incomplete(gateway):
    await post_records(gateway, "amazon", make_lens_final(FINAL_TEXT), make_lens_event(event="FAILED"))

    assert "FAILED" in gateway.backend.chunks[-1].incomplete
