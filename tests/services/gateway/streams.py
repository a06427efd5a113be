"""A valid stream of each WebSocket protocol, and the means to mutate and send it."""

import copy
from contextlib import suppress

from aiohttp import WSMsgType

from tests.services.gateway.clients import (
    ORGANIZATION_ID,
    SESSION_ID,
    make_deepgram_result,
    make_flux_turn,
    make_media_offer,
    make_transcribe_event,
)

UNUSUAL_VALUES = [None, "", "x" * 300, "\ud800", -1, 1e300, 10**30, True, [], [[]], {"a": None}]
METADATA = {"conversation": "c", "roles": ["customer"], "speakers": "Ann", "tags": {"a": 1}, "queue": "q"}
AUDIOHOOK_ENVELOPE = {"version": "2", "id": SESSION_ID, "position": "PT0S"}
AUDIOHOOK_OPEN_PARAMETERS = {
    "organizationId": ORGANIZATION_ID,
    "conversationId": "c",
    "participant": {"id": "p"},
    "customConfig": METADATA,
}
UTTERANCE_FIELDS = {"BeginOffsetMillis": 1, "EndOffsetMillis": 2, "ParticipantRole": "AGENT"}
AUDIO = bytes(1_601)
STREAMS = {
    "/twilio": [
        {
            "event": "start",
            "start": {"callSid": "c", "customParameters": {"inbound_role": "agent", "tag_a": "b"}},
        },
        {"event": "media", "media": {"track": "inbound", "timestamp": "1", "payload": "/38AgOc="}},
    ],
    "/audiohook": [
        AUDIOHOOK_ENVELOPE
        | {
            "type": "open",
            "seq": 1,
            "parameters": AUDIOHOOK_OPEN_PARAMETERS | {"media": [make_media_offer("external")]},
        },
        {"version": "2", "id": SESSION_ID, "type": "resumed", "seq": 2, "parameters": {"start": "PT1S"}},
        AUDIO,
    ],
    "/pcm": [
        METADATA | {"sampleRate": 8000, "mixType": "mono", "encoding": "pcm16", "parentCallSid": "p"},
        AUDIO,
        {"type": "pause"},
        {"type": "resume"},
    ],
    "/transcripts/amazon?conversation=c": [
        make_transcribe_event("Hello"),
        {"Segments": [{"Utterance": UTTERANCE_FIELDS | {"TranscriptId": "t", "PartialContent": "Hi"}}]},
        UTTERANCE_FIELDS | {"UtteranceId": "u", "Transcript": "Hi"},
    ],
    "/transcripts/deepgram?conversation=c": [
        make_deepgram_result("Hello", words=[{"start": 1, "end": 2, "word": "hello", "speaker": 0}]),
        {"type": "UtteranceEnd", "channel": [0], "last_word_end": 2},
        make_flux_turn("Hello"),
    ],
}


def list_field_paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from list_field_paths(child, (*path, key))


def replace_field(document, path, value):
    parent = document = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return document


async def send_stream(http, route, messages):
    """Return the close code and the reason of the gateway's refusal, or None if it accepted every message."""
    async with http.ws_connect(route, autoping=False) as ws:
        with suppress(ConnectionError):
            for message in messages:
                await (ws.send_bytes if isinstance(message, bytes) else ws.send_json)(message)
            await ws.ping()
        while (reply := await ws.receive(timeout=600)).type is WSMsgType.TEXT:
            if reply.json()["type"] == "disconnect":  # AudioHook's refusal, before the close frame
                return 1008, reply.json()["parameters"]["info"]
        return None if reply.type is WSMsgType.PONG else (reply.data, reply.extra)
