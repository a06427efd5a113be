import pytest

from erc_services.web.config import ServerConfig
from tests.services.gateway.clients import (
    AUDIOHOOK_KEY,
    AUDIOHOOK_SECRET,
    PUBLIC_URL,
    AudioHookClient,
    interleave_channels,
    make_audiohook_headers,
    make_media_offer,
    make_random_bytes,
    run_gateway,
    split_bytes,
)

pytestmark = pytest.mark.anyio

NIL_UUID = "00000000-0000-0000-0000-000000000000"


def run_signed_gateway(**options):
    return run_gateway(
        server_config=ServerConfig(public_url=PUBLIC_URL),
        audiohook_key=AUDIOHOOK_KEY,
        audiohook_secret=AUDIOHOOK_SECRET,
        **options,
    )


@pytest.mark.parametrize(("format", "width", "encoding"), [("PCMU", 1, "mulaw"), ("L16", 2, "pcm16")])
async def test_a_session_forwards_each_channel_and_ends_on_close(gateway, format, width, encoding):
    internal_audio, external_audio = make_random_bytes(2_000 * width), make_random_bytes(2_000 * width, 1)
    stereo_offer = make_media_offer("internal", "external", format=format)
    session = await AudioHookClient.connect(gateway.http)
    media = [
        make_media_offer("external"),
        make_media_offer("external", "internal", format="OPUS"),
        stereo_offer,
    ]
    assert await session.open(media=media, customConfig={"queue": "billing"}) == [stereo_offer]
    for packet in split_bytes(interleave_channels(internal_audio, external_audio, width), 333):
        await session.ws.send_bytes(packet)
    await session.send_message("dtmf", digit="7")
    await session.send_message("update", language="en-gb")
    await session.send_message("ping")
    await session.receive_message("pong")
    await session.close()

    assert await gateway.wait_for_ended_ids() == ["c-481"]
    assert (gateway.get_audio_bytes("agent"), gateway.get_audio_bytes("customer")) == (
        internal_audio,
        external_audio,
    )
    assert gateway.get_audio_spans("customer") == [(0, 0.1), (0.1, 0.2), (0.2, 0.25)]
    assert gateway.get_roles() == {"agent": "agent", "customer": "customer"}
    assert set(gateway.get_chunk_types()) == {"audio", "end"}
    assert (gateway.backend.chunks[0].encoding, gateway.backend.chunks[0].tags) == (
        encoding,
        {"queue": "billing"},
    )


async def test_the_media_time_skips_paused_and_discarded_audio(gateway):
    session = await AudioHookClient.connect(gateway.http)
    await session.open(media=[make_media_offer("external")])
    await session.ws.send_bytes(make_random_bytes(800))
    await session.send_message("paused", "PT0.1S")
    await session.send_message("resumed", "PT61.1S", start="PT0.1S", discarded="PT1M1S")
    await session.ws.send_bytes(make_random_bytes(800))
    await session.send_message("discarded", "PT62S", start="PT61.2S", discarded="PT0.8S")
    await session.ws.send_bytes(make_random_bytes(800))
    await session.close()

    assert gateway.get_chunk_types() == ["audio", "pause", "resume", "audio", "audio", "end"]
    assert gateway.get_audio_spans("customer") == [(0, 0.1), (61.1, 61.2), (62, 62.1)]


async def test_the_end_of_a_hold_does_not_end_a_payments_pause(gateway):
    session = await AudioHookClient.connect(gateway.http)
    await session.open()
    await gateway.send_control("c-481", "pause")
    await session.send_message("paused")
    await session.send_message("resumed", start="PT0S", discarded="PT1S")
    await session.ws.send_bytes(make_random_bytes(1_600))
    await session.close()

    assert gateway.get_chunk_types() == ["pause", "pause", "end"]


async def test_a_session_that_reconnects_continues_the_same_call():
    async with run_gateway(reconnect_within=60) as gateway:
        for reason in "reconnect", "end":
            session = await AudioHookClient.connect(gateway.http)
            await session.open(media=[make_media_offer("external")])
            await session.ws.send_bytes(make_random_bytes(80_000))
            await session.close(reason)

        assert await gateway.wait_for_ended_ids() == ["c-481"]
        assert gateway.get_audio_spans("customer") == [(n / 10, (n + 1) / 10) for n in range(200)]


@pytest.mark.parametrize("open_parameters", [{"conversation": NIL_UUID}, {"participant": {"id": NIL_UUID}}])
async def test_a_connection_test_is_acknowledged_and_records_no_call(gateway, open_parameters):
    session = await AudioHookClient.connect(gateway.http)
    await session.open(**open_parameters)
    await session.ws.send_bytes(make_random_bytes(1_600))
    await session.close()

    assert gateway.backend.chunks == []


async def test_protocol_errors_get_a_disconnect_with_the_reason(gateway):
    sessions = [await AudioHookClient.connect(gateway.http) for _ in range(5)]
    await sessions[0].ws.send_bytes(b"early")
    await sessions[1].send_open(organizationId="another")
    assert await sessions[2].open(media=[make_media_offer("external", format="OPUS")]) == []
    for session in sessions[3:]:
        await session.open()
    sessions[3].seq += 1
    await sessions[3].send_message("ping")
    await sessions[4].send_message("discarded", start="soon")

    reasons = ["begin with `open`", "organizationId", "no offer", "message 2 is missing", "PT4.8S"]
    for session, expected in zip(sessions, reasons, strict=True):
        reason, info = await session.receive_disconnect()
        assert (reason, expected in info) == ("error", True)


async def test_the_reference_implementations_signature_is_accepted_once():
    headers = make_audiohook_headers() | {
        "Signature-Input": 'sig1=("@request-target" "@authority" "audiohook-organization-id" '
        '"audiohook-session-id" "audiohook-correlation-id" "x-api-key");keyid="ZGVtby1rZXk=";'
        'nonce="bm9uY2Utbm9uY2Utbm9uY2Ux";alg="hmac-sha256";created=1800000000;expires=1800000030',
        "Signature": "sig1=:YLYjc4Tl6D1w93uNDBwETxpK+OlxTNkZybAx9kfSyps=:",
    }
    async with run_signed_gateway(wall_clock=lambda: 1_800_000_005) as gateway:
        session = await AudioHookClient.connect(gateway.http, headers)
        assert await session.open()
        await session.close()
        replay = await AudioHookClient.connect(gateway.http, headers)
        assert await replay.receive_disconnect() == (
            "unauthorized",
            "the signature's nonce is too short, or has been used",
        )


@pytest.mark.parametrize(
    ("signing_options", "header_overrides", "expected"),
    [
        ({"secret": "b3RoZXI="}, {}, "not --audiohook-secret's"),
        ({"authority": "other.example.test"}, {"Host": "other.example.test"}, "not --audiohook-secret's"),
        ({}, {"audiohook-organization-id": "another"}, "not --audiohook-secret's"),
        ({}, {"Signature": ""}, "not --audiohook-secret's"),
        ({}, {"Signature-Input": "sig1=("}, "malformed"),
        ({"key": "b3RoZXI="}, {}, "X-API-KEY"),
        ({"age": 20}, {}, "expired"),
        ({"age": -60}, {}, "clocks differ"),
        ({"nonce": "short"}, {}, "nonce"),
        ({"omitted_component": "@authority"}, {}, "must cover"),
    ],
)
async def test_a_bad_signature_is_unauthorized_and_nothing_is_forwarded(
    signing_options, header_overrides, expected
):
    async with run_signed_gateway() as gateway:
        session = await AudioHookClient.connect(
            gateway.http, make_audiohook_headers(**signing_options) | header_overrides
        )
        await session.send_open()
        await session.ws.send_bytes(make_random_bytes(1_600))
        reason, info = await session.receive_disconnect()

        assert (reason, expected in info) == ("unauthorized", True)
        assert gateway.backend.chunks == []
