import asyncio
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from erc_services.web.config import ServerConfig
from tests.services.gateway.clients import (
    SEND_TOKEN,
    abort_connection,
    interleave_channels,
    make_random_bytes,
    receive_close_frame,
    run_gateway,
    split_bytes,
    wait_for_pong,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

MONO_METADATA = {"call_id": "c-481", "sample_rate": 8000, "channels": 1}


async def connect_pcm(gateway, metadata, **options):
    ws = await gateway.http.ws_connect("/pcm", autoping=False, **options)
    if metadata is not None:
        await ws.send_str(metadata if isinstance(metadata, str) else json.dumps(metadata))
    return ws


async def send_audio(ws, data):
    await ws.send_bytes(data)
    await wait_for_pong(ws)


async def test_a_freeswitch_stereo_stream_is_split_by_channel():
    customer_audio, agent_audio = make_random_bytes(4_000), make_random_bytes(4_000, 1)
    async with run_gateway(reconnect_within=600) as gateway:
        ws = await connect_pcm(
            gateway, MONO_METADATA | {"channels": 2, "roles": ["customer", "agent"]}, compress=15
        )
        for packet in split_bytes(interleave_channels(customer_audio, agent_audio, 2), 641):
            await ws.send_bytes(packet)
        await ws.send_str("any text, such as 4111")
        await ws.close()

        assert await gateway.wait_for_ended_ids() == ["c-481"]
        assert (gateway.get_audio_bytes("customer"), gateway.get_audio_bytes("agent")) == (
            customer_audio,
            agent_audio,
        )
        assert gateway.get_audio_spans("agent") == [(0, 0.1), (0.1, 0.2), (0.2, 0.25)]
        assert gateway.get_texts() == []


@pytest.mark.parametrize(
    ("mix", "roles", "expected_roles"),
    [
        ("stereo", "customer,agent", {"customer": "customer", "agent": "agent"}),
        ("mono", "customer", {"customer": "customer"}),
        ("mixed", "customer", {"channel-1": "unknown"}),
    ],
)
async def test_the_jambonz_mix_type_decides_the_roles(mix, roles, expected_roles):
    first = {
        "sampleRate": 16000,
        "mixType": mix,
        "callSid": "c-481",
        "from": "+15550100123",
        "queue": "billing",
    }
    basic = {"Authorization": "Basic amFtYm9uejpzZW5kLXRva2VuLTAxMjM0NTY3ODk="}
    async with run_gateway(server_config=ServerConfig(send_token=SEND_TOKEN)) as gateway:
        ws = await connect_pcm(
            gateway, first | {"roles": roles}, protocols=["audio.jambonz.org"], headers=basic
        )
        await ws.send_json({"event": "dtmf", "dtmf": "7", "duration": 1280})
        await ws.send_bytes(make_random_bytes(6_400))
        await ws.close()

        assert (ws.protocol, await gateway.wait_for_ended_ids()) == ("audio.jambonz.org", ["c-481"])
        assert gateway.get_roles() == expected_roles
        assert (gateway.backend.chunks[0].rate, gateway.backend.chunks[0].tags) == (
            16_000,
            {"queue": "billing"},
        )
        assert gateway.get_texts() == []


@pytest.mark.parametrize("layout", [{"channels": 1}, {"mixType": "mixed"}])
async def test_two_roles_share_a_mixed_stream(gateway, layout):
    ws = await connect_pcm(
        gateway, layout | {"sample_rate": 8000, "roles": "customer,agent", "language": "es-MX"}
    )
    await send_audio(ws, make_random_bytes(1_600))
    await wait_until(lambda: gateway.backend.chunks)

    chunk = gateway.backend.chunks[0]
    assert (chunk.role, chunk.roles, chunk.language) == ("unknown", ("customer", "agent"), "es-MX")


@pytest.mark.parametrize("metadata", [None, "free text"])
async def test_the_url_may_give_the_format(gateway, metadata):
    ws = await connect_pcm(gateway, metadata, params={"rate": "8000", "role": "agent", "encoding": "alaw"})
    await ws.send_bytes(make_random_bytes(800))
    await ws.send_json({"type": "end"})

    assert await receive_close_frame(ws) == (1000, "")
    assert (gateway.get_audio_spans("agent"), gateway.get_chunk_types()) == ([(0, 0.1)], ["audio", "end"])


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        (None, "sample_rate"),
        ({"sample_rate": 8000}, "channels"),
        (MONO_METADATA | {"sample_rate": 1}, "$.sample_rate"),
        (MONO_METADATA | {"channels": 10**9}, "$.channels"),
        (MONO_METADATA | {"roles": ["customer", "agent", "participant"]}, "more roles"),
        (MONO_METADATA | {"tags": {"a": {}}}, "$.tags"),
        ('{"sample_rate":', "not a valid"),
    ],
)
async def test_a_missing_or_invalid_format_is_rejected(gateway, metadata, reason):
    ws = await connect_pcm(gateway, metadata)
    await ws.send_bytes(make_random_bytes(640))
    code, close_reason = await receive_close_frame(ws)

    assert (code, reason in close_reason, gateway.backend.chunks) == (1008, True, [])


async def test_the_media_time_advances_during_a_pause_and_an_unreported_gap(gateway, clock):
    ws = await connect_pcm(gateway, MONO_METADATA)
    for message in (
        make_random_bytes(1_600),
        '{"type":"pause"}',
        make_random_bytes(16_000),
        '{"type":"resume"}',
        make_random_bytes(1_600),
    ):
        await (ws.send_str if isinstance(message, str) else ws.send_bytes)(message)
    await wait_for_pong(ws)
    clock.advance(181.1)
    await send_audio(ws, make_random_bytes(1_600))
    clock.advance(1)
    await wait_until(lambda: len(gateway.get_audio_chunks("channel-1")) == 3)

    assert gateway.get_chunk_types() == ["audio", "pause", "resume", "audio", "audio"]
    assert gateway.get_audio_spans("channel-1") == [(0, 0.1), (1.1, 1.2), (181.1, 181.2)]


async def test_a_leg_that_joins_later_is_offset_and_is_another_speaker(gateway, clock):
    first = await connect_pcm(gateway, MONO_METADATA)
    await send_audio(first, make_random_bytes(1_600))
    clock.advance(100)
    await send_audio(first, make_random_bytes(1_600))
    clock.advance(1)
    await wait_until(lambda: len(gateway.get_audio_chunks("channel-1")) == 2)
    second = await connect_pcm(gateway, MONO_METADATA)
    await send_audio(second, make_random_bytes(1_600))

    assert gateway.get_audio_spans("channel-1~2") == [(101, 101.1)]


async def test_a_reconnection_takes_over_from_a_socket_that_is_dead_but_still_open(gateway, clock):
    old = await connect_pcm(gateway, MONO_METADATA | {"role": "customer"})
    await send_audio(old, make_random_bytes(1_600))
    clock.advance(30)
    new = await connect_pcm(gateway, MONO_METADATA | {"role": "customer"})
    await send_audio(new, make_random_bytes(1_600))
    abort_connection(old)
    await send_audio(new, make_random_bytes(1_600))

    assert gateway.get_roles() == {"customer": "customer"}
    assert gateway.get_chunk_types() == ["audio"] * 3


async def test_a_stream_that_starts_again_after_its_end_gets_a_new_published_id(gateway):
    for count in 1, 2, 3:
        ws = await connect_pcm(gateway, MONO_METADATA)
        await send_audio(ws, make_random_bytes(1_600))
        await ws.close()
        ended = await gateway.wait_for_ended_ids(count)

    assert ended == ["c-481", "c-481~2", "c-481~3"]


async def test_audio_dropped_by_a_full_backlog_leaves_a_gap(gateway):
    ws = await connect_pcm(gateway, MONO_METADATA)
    for gateway.backend.full in False, True, False:
        await send_audio(ws, make_random_bytes(1_600))

    assert gateway.get_audio_spans("channel-1") == [(0, 0.1), (0.2, 0.3)]


async def test_shutdown_flushes_buffered_audio_and_leaves_live_calls_open():
    async with run_gateway(reconnect_within=600) as gateway:
        await send_audio(await connect_pcm(gateway, MONO_METADATA), make_random_bytes(2_000))

    assert gateway.get_audio_bytes("channel-1") == make_random_bytes(2_000)
    assert gateway.get_chunk_types() == ["audio", "audio"]


async def test_a_replay_waits_for_a_full_backlog_and_loses_nothing(gateway):
    ws = await connect_pcm(gateway, MONO_METADATA)
    await send_audio(ws, make_random_bytes(31 * 16_000))
    gateway.backend.full = True
    await ws.send_bytes(make_random_bytes(16_100, 1))
    await asyncio.sleep(0.3)
    gateway.backend.full = False
    await ws.close()
    await gateway.wait_for_ended_ids()

    assert gateway.get_audio_bytes("channel-1") == make_random_bytes(31 * 16_000) + make_random_bytes(
        16_100, 1
    )
    assert gateway.backend.chunks[-1].incomplete is None


async def test_metrics_count_streams_and_dropped_chunks(gateway):
    async def get_metrics():
        families = text_string_to_metric_families(await (await gateway.http.get("/metrics")).text())
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    before, ws = await get_metrics(), await connect_pcm(gateway, MONO_METADATA)
    for gateway.backend.full in True, False:
        await send_audio(ws, make_random_bytes(1_600))
    await ws.close()
    await gateway.wait_for_ended_ids()
    after = await get_metrics()

    for key in (
        ("erc_gateway_dropped_chunks_total",),
        ("erc_gateway_closed_streams_total", "pcm", "closed"),
    ):
        assert after[key] == before.get(key, 0) + 1
    assert "backlog was full" in gateway.backend.chunks[-1].incomplete
