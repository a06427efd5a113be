import asyncio

import pytest

from erc_services.web.config import ServerConfig
from erc_services.web.limits import ServerLimits
from tests.services.gateway.clients import (
    SEND_TOKEN,
    connect_audiosocket,
    make_frame,
    make_random_bytes,
    run_gateway,
    split_bytes,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

UUID = "5a1e0000-0000-4000-8000-000000000007"
ERROR_FRAME = b"\xff\x00\x00"


async def test_two_sockets_make_one_call_which_ends_with_the_last(gateway):
    customer_audio, agent_audio = make_random_bytes(3_200), make_random_bytes(6_400, 1)
    customer_reader, customer_writer = await connect_audiosocket(
        gateway, conversation="c-481", role="customer", queue="billing"
    )
    agent_reader, agent_writer = await connect_audiosocket(gateway, conversation="c-481", role="agent")
    agent_writer.write(make_frame(0x12, agent_audio[:3_200]))
    await wait_until(lambda: gateway.get_audio_bytes("agent"))
    frames = b"".join(
        make_frame(0x10, packet) + make_frame(0x03, b"7") for packet in split_bytes(customer_audio, 320)
    ) + make_frame(0x00)
    for packet in split_bytes(frames, 101):
        customer_writer.write(packet)
        await asyncio.sleep(0)
    assert await customer_reader.read() == b""
    assert "end" not in gateway.get_chunk_types()
    agent_writer.write(make_frame(0x12, agent_audio[3_200:]))
    agent_writer.write_eof()
    assert await agent_reader.read() == b""

    assert await gateway.wait_for_ended_ids() == ["c-481"]
    assert (gateway.get_audio_bytes("customer"), gateway.get_audio_bytes("agent")) == (
        customer_audio,
        agent_audio,
    )
    assert [gateway.get_audio_chunks(speaker)[0].rate for speaker in ("customer", "agent")] == [8_000, 16_000]
    assert set(gateway.get_chunk_types()) == {"audio", "end"}


async def test_a_registration_is_valid_for_one_connection_and_expires(gateway, clock):
    assert await (await connect_audiosocket(gateway, UUID))[0].read() == ERROR_FRAME
    assert await gateway.post("/audiosocket", json={"uuid": UUID, "encoding": "mulaw"}) == (200, UUID)
    _, writer = await connect_audiosocket(gateway, UUID)
    writer.write(make_frame(0x10, make_random_bytes(800)))
    await wait_until(lambda: gateway.backend.chunks)
    assert await (await connect_audiosocket(gateway, UUID))[0].read() == ERROR_FRAME
    await gateway.post(f"/audiosocket?uuid={UUID}")
    clock.advance(61)
    assert await (await connect_audiosocket(gateway, UUID))[0].read() == ERROR_FRAME

    (chunk,) = gateway.backend.chunks
    assert (chunk.conversation, chunk.role, chunk.encoding) == (UUID, "unknown", "mulaw")


async def test_registering_needs_the_token_and_valid_metadata():
    async with run_gateway(server_config=ServerConfig(send_token=SEND_TOKEN), audiosocket_port=0) as gateway:
        assert (await gateway.post("/audiosocket"))[0] == 401
        for body in "uuid=7", "role=boss", "roles=agent,boss", "{", b"\xff":
            status, _ = await gateway.post(
                "/audiosocket", data=body, headers={"Authorization": f"Bearer {SEND_TOKEN}"}
            )
            assert status == 400
    async with run_gateway() as gateway:
        assert "--audiosocket-port" in (await gateway.post("/audiosocket"))[1]


async def test_malformed_idle_and_excess_connections_are_refused():
    limits = ServerLimits(max_connections=4, request_timeout_seconds=2, heartbeat_seconds=0.7)
    async with run_gateway(server_config=ServerConfig(limits=limits), audiosocket_port=0) as gateway:
        stalled_reader, writer = await connect_audiosocket(gateway, conversation="stalled")
        writer.write(make_frame(0x10, make_random_bytes(320)) + b"\x10\x01")
        unknown_type_reader, writer = await connect_audiosocket(gateway)
        writer.write(make_frame(0x77))
        idle_connections = [
            await asyncio.open_connection("127.0.0.1", gateway.audiosocket_port) for _ in range(5)
        ]
        idle_connections[0][1].write(b"GET")

        for reader in stalled_reader, unknown_type_reader, *(reader for reader, _ in idle_connections):
            assert await reader.read() == ERROR_FRAME
        assert await gateway.wait_for_ended_ids() == ["stalled"]


async def test_silence_is_written_back_only_on_request(gateway):
    reader, _writer = await connect_audiosocket(gateway, keep_alive="true")

    assert await reader.readexactly(323) == make_frame(0x10, bytes(320))


async def test_a_keep_alive_socket_has_no_timeout_between_frames():
    async with run_gateway(
        server_config=ServerConfig(limits=ServerLimits(heartbeat_seconds=0.05)), audiosocket_port=0
    ) as gateway:
        reader, writer = await connect_audiosocket(gateway, conversation="on-hold", keep_alive="true")
        assert await reader.readexactly(2 * 323) == 2 * make_frame(0x10, bytes(320))  # 0.5 s apart
        writer.write(make_frame(0x10, make_random_bytes(1_600)))

        assert await wait_until(lambda: gateway.get_audio_bytes("channel-1")) == make_random_bytes(1_600)


async def test_a_tap_that_connects_while_ringing_is_timed_from_its_first_audio(gateway, clock):
    reader, customer = await connect_audiosocket(
        gateway, conversation="c", role="customer", keep_alive="true"
    )
    await reader.readexactly(323)
    clock.advance(4)
    _, agent = await connect_audiosocket(gateway, conversation="c", role="agent")
    for writer in customer, agent:
        writer.write(make_frame(0x10, make_random_bytes(1_600)))
    await wait_until(lambda: len(gateway.backend.chunks) == 2)

    assert gateway.get_audio_spans("customer") == gateway.get_audio_spans("agent") == [(0, 0.1)]
