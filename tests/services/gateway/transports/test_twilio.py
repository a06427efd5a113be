import logging

import aiohttp
import pytest
from twilio.request_validator import RequestValidator

from erc_services.runtime.logging import JsonLinesFormatter
from erc_services.web.config import ServerConfig
from tests.services.gateway.clients import (
    PUBLIC_URL,
    SEND_TOKEN,
    TwilioClient,
    abort_connection,
    make_random_bytes,
    receive_close_frame,
    run_gateway,
    wait_for_pong,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

TWILIO_TOKEN = "invented-token-123"
STREAM_URL = "wss://erc.example.test/twilio"


def make_signed_headers(url=STREAM_URL, token=TWILIO_TOKEN, algorithm=None):
    """Return the headers as a proxy forwards them: Host is no longer the public one."""
    signature = RequestValidator(token).compute_signature(url, {}, algorithm)
    settings = {"X-Twilio-Webhooks-Signature-Settings": f"key=k,algorithm={algorithm}"} if algorithm else {}
    return {"x-twilio-signature": signature, "X-Forwarded-For": "203.0.113.9", **settings}


async def test_packets_become_chunks_of_100_ms_with_roles_and_tags(gateway):
    customer_audio, agent_audio = make_random_bytes(2_080), make_random_bytes(2_080, 1)
    call = await TwilioClient.start(
        gateway.http, inbound_role="customer", outbound_role="Agent", queue="billing", tag_site="Leeds"
    )
    await call.send_audio(140, outbound=agent_audio, inbound=customer_audio)
    await call.stop()

    assert await gateway.wait_for_ended_ids() == ["CA03"]
    assert (gateway.get_audio_bytes("customer"), gateway.get_audio_bytes("agent")) == (
        customer_audio,
        agent_audio,
    )
    assert gateway.get_audio_spans("customer") == [(0.14, 0.24), (0.24, 0.34), (0.34, 0.4)]
    assert gateway.get_roles() == {"customer": "customer", "agent": "agent"}
    first = gateway.backend.chunks[0]
    assert (first.encoding, first.rate, first.tags) == ("mulaw", 8_000, {"queue": "billing", "site": "Leeds"})


@pytest.mark.parametrize(
    ("parameters", "expected_roles"),
    [
        ({}, {"inbound": "unknown", "outbound": "unknown"}),
        ({"outbound_role": "customer"}, {"inbound": "unknown", "customer": "customer"}),
        ({"roles": "agent, customer", "speakers": "Ann,Bo"}, {"Ann": "agent", "Bo": "customer"}),
    ],
)
async def test_roles_come_from_metadata_alone(gateway, parameters, expected_roles):
    call = await TwilioClient.start(gateway.http, **parameters)
    await call.send_audio(inbound=make_random_bytes(800), outbound=make_random_bytes(800))
    await call.stop()

    assert gateway.get_roles() == expected_roles


async def test_a_lost_packet_leaves_a_gap_and_a_resend_keeps_its_time(gateway):
    call = await TwilioClient.start(gateway.http)
    for start_ms in 0, 21, 39, 80, 80, 100:
        await call.send_audio(start_ms, inbound=make_random_bytes(160))
    await call.stop()

    assert gateway.get_audio_spans("inbound") == [(0, 0.06), (0.08, 0.1), (0.08, 0.12)]


async def test_a_track_that_stops_is_flushed_after_a_timeout(gateway, clock):
    call = await TwilioClient.start(gateway.http)
    await call.send_audio(inbound=make_random_bytes(320))
    await wait_for_pong(call.ws)
    clock.advance(0.3)

    assert await wait_until(lambda: gateway.get_audio_bytes("inbound")) == make_random_bytes(320)


async def test_key_presses_and_marks_are_ignored(gateway):
    call = await TwilioClient.start(gateway.http)
    await call.send_message("dtmf", {"track": "inbound_track", "digit": "7"})
    await call.send_message("mark", {"name": "prompt"})
    await call.stop()

    assert gateway.backend.chunks == []


async def test_a_socket_that_drops_without_stop_ends_its_call(gateway):
    call = await TwilioClient.start(gateway.http)
    await call.send_audio(inbound=make_random_bytes(1_120))
    await wait_for_pong(call.ws)
    abort_connection(call.ws)

    assert await gateway.wait_for_ended_ids() == ["CA03"]
    assert gateway.get_audio_bytes("inbound") == make_random_bytes(1_120)


async def test_nothing_is_forwarded_during_a_pause_even_if_it_is_sent_again(gateway):
    call = await TwilioClient.start(gateway.http)
    await call.send_audio(0, inbound=make_random_bytes(320))
    await wait_for_pong(call.ws)
    await gateway.send_control("CA03", "pause")
    await call.send_audio(40, inbound=make_random_bytes(1_600, 1))
    await wait_for_pong(call.ws)
    await gateway.send_control("CA03", "resume")
    await call.send_audio(200, inbound=make_random_bytes(1_120, 2))
    await call.stop()

    assert gateway.get_chunk_types() == ["audio", "pause", "resume", "audio", "end"]
    assert gateway.get_audio_spans("inbound") == [(0, 0.04), (0.24, 0.34)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("my card is 4111", "not a valid Twilio message"),
        ('{"event":"media"}', "without a `media` object"),
        ('{"event":"media","media":{"timestamp":"1","payload":"4111?"}}', "$.media.payload"),
        ('{"event":"media","media":{"timestamp":"nan","payload":""}}', "$.media.timestamp"),
        ('{"event":"media","media":{"timestamp":"-1","payload":""}}', "$.media.timestamp"),
        ('{"event":"media","media":{"track":"4111","timestamp":"1","payload":""}}', "$.media.track"),
        ('{"event":"x","y":' + "[" * 100_000, "not a valid Twilio message"),
    ],
    ids=range(7),
)
async def test_a_malformed_stream_is_closed_with_a_reason_and_other_streams_continue(
    gateway, caplog, message, reason
):
    valid_call, invalid_call = (
        await TwilioClient.start(gateway.http, "good"),
        await TwilioClient.start(gateway.http, "bad"),
    )
    await invalid_call.ws.send_str(message)
    code, close_reason = await receive_close_frame(invalid_call.ws)
    await valid_call.send_audio(inbound=make_random_bytes(800))
    await valid_call.stop()

    assert code == 1008
    assert reason in close_reason
    assert await gateway.wait_for_ended_ids() == ["good"]
    assert "4111" not in close_reason + "".join(vars(record).get("reason", "") for record in caplog.records)


async def test_an_invalid_start_is_refused(gateway):
    call = await TwilioClient.start(gateway.http, inbound_role="caller")
    assert await receive_close_frame(call.ws) == (
        1008,
        "a role must be customer, agent, participant or unknown",
    )
    call = TwilioClient(await gateway.http.ws_connect("/twilio"))
    await call.send_audio(inbound=make_random_bytes(160))
    assert "must begin with a `start`" in (await receive_close_frame(call.ws))[1]


@pytest.mark.parametrize(
    ("public_url", "headers"),
    [
        (PUBLIC_URL, {"X-Twilio-Signature": "drjnsa7HN1/2bvsgKvgR0BTTi2A="}),
        (PUBLIC_URL, make_signed_headers()),
        (PUBLIC_URL, make_signed_headers(STREAM_URL + "/")),
        (PUBLIC_URL, make_signed_headers("wss://erc.example.test:443/twilio")),
        (PUBLIC_URL, make_signed_headers(token="the-next-token")),
        (PUBLIC_URL, make_signed_headers(algorithm="HMAC_SHA256")),
        (STREAM_URL, make_signed_headers()),
        (PUBLIC_URL + ":8443/erc/", make_signed_headers("wss://erc.example.test:8443/erc/twilio")),
        (PUBLIC_URL + ":8443", make_signed_headers()),
    ],
)
async def test_a_signature_of_the_public_url_is_accepted_behind_a_proxy(public_url, headers):
    async with run_gateway(
        server_config=ServerConfig(public_url=public_url), twilio_token=f"{TWILIO_TOKEN}, the-next-token"
    ) as gateway:
        call = await TwilioClient.start(gateway.http, headers=headers)
        await call.send_audio(inbound=make_random_bytes(800))
        await call.stop()
        assert await gateway.wait_for_ended_ids() == ["CA03"]
        assert (await gateway.post("/chunks", data="{}"))[0] == 401


async def test_any_other_signature_is_refused_and_never_logged(caplog):
    caplog.set_level(logging.DEBUG, "erc_services")
    invalid_headers = [
        make_signed_headers(token="another-token"),
        make_signed_headers("wss://other.example.test/twilio") | {"Host": "other.example.test"},
        make_signed_headers("https://erc.example.test/twilio"),
        {"X-Twilio-Signature": "é"},
        {"Authorization": f"Bearer {SEND_TOKEN}"},
    ]
    async with run_gateway(
        server_config=ServerConfig(public_url=PUBLIC_URL, send_token=SEND_TOKEN), twilio_token=TWILIO_TOKEN
    ) as gateway:
        for headers in invalid_headers:
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await TwilioClient.start(gateway.http, headers=headers, path=f"/twilio?token={SEND_TOKEN}")
        await (await TwilioClient.start(gateway.http, headers=make_signed_headers())).stop()
    log = "".join(map(JsonLinesFormatter().format, caplog.records))

    assert log.count(f"signature of {STREAM_URL}") == len(invalid_headers)
    for secret in (
        TWILIO_TOKEN,
        SEND_TOKEN,
        make_signed_headers()["x-twilio-signature"],
        invalid_headers[0]["x-twilio-signature"],
    ):
        assert secret not in log


async def test_a_reordered_packet_is_forwarded_with_its_own_time(gateway):
    call = await TwilioClient.start(gateway.http)
    for start_ms in 0, 40, 20, 60:
        await call.send_audio(start_ms, inbound=make_random_bytes(160, start_ms))
    await call.stop()
    chunks = sorted(gateway.get_audio_chunks("inbound"), key=lambda chunk: chunk.start)

    assert [(chunk.start, chunk.data) for chunk in chunks] == [
        (start_ms / 1_000, make_random_bytes(160, start_ms)) for start_ms in (0, 20, 40, 60)
    ]
