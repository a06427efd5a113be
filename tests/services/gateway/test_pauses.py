"""Only the sender's `resume` or the call's end lifts a pause."""

import asyncio
import random
from base64 import b64encode

import pytest
from prometheus_client import REGISTRY

from erc_stream import AudioChunk, EndChunk, PauseChunk
from erc_stream.records.lifecycle import Lifecycle
from tests.services.gateway.clients import (
    AudioHookClient,
    TwilioClient,
    abort_connection,
    make_media_offer,
    make_random_bytes,
    make_transcribe_event,
    receive_close_frame,
    run_gateway,
    wait_for_pong,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

CARD_AUDIO, OTHER_AUDIO = make_random_bytes(1_600, 1), make_random_bytes(1_600, 2)


async def connect_pcm(gateway, **metadata):
    ws = await gateway.http.ws_connect("/pcm", autoping=False)
    await send_messages(ws, {"sample_rate": 8000, "role": "customer"} | (metadata or {"call_id": "c"}))
    return ws


async def send_messages(ws, *messages):
    for message in messages:
        if isinstance(message, bytes):
            await ws.send_bytes(message)
        else:
            await ws.send_json({"type": message} if isinstance(message, str) else message)
    await wait_for_pong(ws)


async def disconnect_pcm(ws, *, clean=False):
    """Return once the gateway has detached the socket."""

    def get_open_count():
        return REGISTRY.get_sample_value("erc_gateway_open_streams", {"protocol": "pcm"})

    open_count = get_open_count()
    await ws.close() if clean else abort_connection(ws)
    await wait_until(lambda: get_open_count() < open_count)


async def advance_timers(clock, seconds):
    clock.advance(seconds)
    await asyncio.sleep(0.25)


def get_recorded_audio(gateway):
    """Return the audio that a segment stage would accept, as (conversation, data)."""
    lifecycles, recorded = {}, []
    for chunk in gateway.backend.chunks:
        lifecycle = lifecycles.setdefault(chunk.conversation, Lifecycle())
        assert lifecycle.apply_chunk(chunk, 1.0) == "accept"
        if isinstance(chunk, AudioChunk) and not lifecycle.paused:
            recorded.append((chunk.conversation, chunk.data))
    return recorded


@pytest.mark.parametrize("outage_seconds", [0, 60, 3_600, 80_000])
@pytest.mark.parametrize("source", ["socket", "request"])
async def test_a_pause_survives_a_broken_socket_and_the_idle_timeout(clock, source, outage_seconds):
    async with run_gateway(clock=clock, reconnect_within=5) as gateway:
        ws = await connect_pcm(gateway)
        await (send_messages(ws, "pause") if source == "socket" else gateway.send_control("c", "pause"))
        await disconnect_pcm(ws)
        await advance_timers(clock, outage_seconds)
        ws = await connect_pcm(gateway)
        await send_messages(ws, CARD_AUDIO)
        assert set(gateway.get_chunk_types()) == {"pause"}
        await (send_messages(ws, "resume") if source == "socket" else gateway.send_control("c", "resume"))
        await send_messages(ws, OTHER_AUDIO)

    assert get_recorded_audio(gateway) == [("c", OTHER_AUDIO)]


async def test_a_pause_passes_to_the_stream_that_follows_a_closed_socket(gateway):
    ws = await connect_pcm(gateway)
    await send_messages(ws, "pause")
    await disconnect_pcm(ws, clean=True)
    await send_messages(ws := await connect_pcm(gateway), CARD_AUDIO, "resume", OTHER_AUDIO)

    assert gateway.get_chunk_types() == ["pause", "end", "pause", "resume", "audio"]
    assert get_recorded_audio(gateway) == [("c~2", OTHER_AUDIO)]


async def test_a_pause_during_an_outage_applies_to_the_reconnection(gateway):
    await send_messages(ws := await connect_pcm(gateway), OTHER_AUDIO)
    await disconnect_pcm(ws)
    await gateway.wait_for_ended_ids()
    assert "no call with this id is open" in await gateway.send_control("c", "pause")
    await send_messages(await connect_pcm(gateway), CARD_AUDIO)

    assert CARD_AUDIO not in gateway.get_audio_bytes("customer")
    assert gateway.backend.chunks[-1] == PauseChunk(conversation="c~2")


async def test_the_senders_end_lifts_a_pause(gateway):
    await send_messages(ws := await connect_pcm(gateway), "pause")
    await ws.send_json({"type": "end"})
    await receive_close_frame(ws)
    await send_messages(await connect_pcm(gateway), OTHER_AUDIO)

    assert get_recorded_audio(gateway) == [("c~2", OTHER_AUDIO)]


async def test_an_audiohook_reconnection_stays_paused_until_resumed(gateway):
    first = await AudioHookClient.connect(gateway.http)
    await first.open(media=[make_media_offer("external")])
    await first.send_message("paused")
    await first.close("reconnect")
    second = await AudioHookClient.connect(gateway.http)
    await second.open(media=[make_media_offer("external")])
    await second.ws.send_bytes(CARD_AUDIO)
    await second.send_message("resumed", start="PT0S", discarded="PT1S")
    await second.ws.send_bytes(OTHER_AUDIO)
    await second.close()

    assert gateway.get_audio_bytes("customer") == OTHER_AUDIO


async def test_only_a_request_lifts_the_pause_of_another_stream_that_is_gone(gateway):
    customer, agent = await connect_pcm(gateway), await connect_pcm(gateway, call_id="c", role="agent")
    await send_messages(agent, "pause")
    await disconnect_pcm(agent)
    await send_messages(customer, "resume", CARD_AUDIO)
    await gateway.send_control("c", "resume")
    await send_messages(customer, OTHER_AUDIO)

    assert get_recorded_audio(gateway) == [("c", OTHER_AUDIO)]


async def test_a_full_backlog_delays_pause_and_resume_and_loses_neither(gateway):
    ws = await connect_pcm(gateway)
    for command, expected_kinds in ("pause", ["pause"]), ("resume", ["pause", "resume"]):
        gateway.backend.full = True
        await send_messages(ws, command, CARD_AUDIO)
        gateway.backend.full = False
        await wait_until(lambda expected_kinds=expected_kinds: gateway.get_chunk_types() == expected_kinds)
    await send_messages(ws, OTHER_AUDIO)

    assert get_recorded_audio(gateway) == [("c", OTHER_AUDIO)]


async def test_a_restart_lifts_no_pause_and_the_next_gateway_forwards_resume(clock):
    async with run_gateway(clock=clock) as gateway:
        await send_messages(ws := await connect_pcm(gateway), "pause")
        await disconnect_pcm(ws)
    async with run_gateway(gateway.backend, clock=clock) as gateway:
        await send_messages(await connect_pcm(gateway), CARD_AUDIO, "resume", OTHER_AUDIO)

    assert get_recorded_audio(gateway) == [("c", OTHER_AUDIO)]


async def test_restored_calls_keep_their_published_ids_and_pauses(clock):
    async with run_gateway(clock=clock, restored={"c~2": True, "d~3": False}) as gateway:
        await send_messages(await connect_pcm(gateway), CARD_AUDIO, "resume", OTHER_AUDIO)
        for call_id in "d", "d~2":  # the second is the sender's own id of another call
            await send_messages(await connect_pcm(gateway, call_id=call_id), OTHER_AUDIO)

    assert CARD_AUDIO not in gateway.get_audio_bytes("customer")
    assert get_recorded_audio(gateway) == [
        (published_id, OTHER_AUDIO) for published_id in ("c~2", "d~3", "d~2")
    ]


@pytest.mark.parametrize("hold_starts_after_restart", [True, False])
async def test_the_end_of_a_hold_does_not_lift_a_restored_pause(clock, hold_starts_after_restart):
    async with run_gateway(clock=clock, restored={"c-481": True}) as gateway:
        session = await AudioHookClient.connect(gateway.http)
        await session.open(media=[make_media_offer("external")])
        if hold_starts_after_restart:
            await session.send_message("paused")
        await session.send_message("resumed", start="PT0S", discarded="PT1S")
        await session.ws.send_bytes(CARD_AUDIO)
        await session.send_message("ping")
        await session.receive_message("pong")
        assert set(gateway.get_chunk_types()) == {"pause"}
        await gateway.send_control("c-481", "resume")
        await session.ws.send_bytes(OTHER_AUDIO)
        await session.close()

    assert gateway.get_audio_bytes("customer") == OTHER_AUDIO


async def test_the_end_of_a_hold_that_the_gateway_did_not_see_is_not_forwarded(gateway):
    session = await AudioHookClient.connect(gateway.http)
    await session.open(media=[make_media_offer("external")])
    await session.send_message("resumed", start="PT0S", discarded="PT1S")
    await session.close()

    assert "resume" not in gateway.get_chunk_types()


async def test_a_sockets_own_pause_and_resume_do_not_lift_a_restored_pause(clock):
    async with run_gateway(clock=clock, restored={"c": True}) as gateway:
        await send_messages(await connect_pcm(gateway), "pause", "resume", CARD_AUDIO)

    assert set(gateway.get_chunk_types()) == {"pause"}


@pytest.mark.parametrize("conversation_id", ["c", "c~2"])
async def test_a_restarted_stream_is_paused_by_either_id(gateway, conversation_id):
    await send_messages(ws := await connect_pcm(gateway), OTHER_AUDIO)
    await disconnect_pcm(ws, clean=True)
    ws = await connect_pcm(gateway)
    assert await gateway.send_control(conversation_id, "pause") == ""
    await send_messages(ws, CARD_AUDIO)

    assert gateway.backend.chunks[2:] == [PauseChunk(conversation="c~2")]


async def test_the_callers_sid_pauses_every_jambonz_leg_including_later_ones(gateway):
    first = await connect_pcm(gateway, callSid="leg-1", parentCallSid="caller")
    assert await gateway.send_control("caller", "pause") == ""
    second = await connect_pcm(gateway, callSid="leg-2", parentCallSid="caller")
    for ws in first, second:
        await send_messages(ws, CARD_AUDIO)
    await gateway.send_control("caller", "resume")
    for ws in first, second, await connect_pcm(gateway, callSid="leg-3", parentCallSid="caller"):
        await send_messages(ws, OTHER_AUDIO)

    assert [chunk.data for chunk in gateway.backend.get_chunks(AudioChunk)] == [OTHER_AUDIO] * 3
    assert get_recorded_audio(gateway) == [(f"leg-{number}", OTHER_AUDIO) for number in (1, 2, 3)]


async def test_the_vendors_id_pauses_a_call_that_metadata_renamed(gateway):
    call = await TwilioClient.start(gateway.http, conversation="ticket-7")
    await wait_for_pong(call.ws)

    assert await gateway.send_control("CA03", "pause") == ""
    assert gateway.backend.chunks == [PauseChunk(conversation="ticket-7")]


async def test_the_response_says_when_no_such_call_is_open(gateway):
    assert "no call with this id is open" in await gateway.send_control("typo", "pause")
    status, body = await gateway.post("/chunks", json={"type": "pause", "conversation": "typo"})

    assert (status, [warning["record"] for warning in body["warnings"]]) == (202, [1])
    assert gateway.get_chunk_types() == ["pause", "pause"]


async def test_chunks_from_a_pause_are_dropped_when_resent_after_it(gateway):
    def build_audio(start):
        fields = {"speaker": "a", "start": start, "encoding": "mulaw", "rate": 8000}
        return {"type": "audio", "conversation": "c", "data": b64encode(bytes(800)).decode()} | fields

    secret = [{"type": "text", "conversation": "c", "id": 7, "text": "4111"}, build_audio(0.1)]
    pause, resume = ({"type": kind, "conversation": "c"} for kind in ("pause", "resume"))
    await gateway.post("/chunks", json=[build_audio(0), pause, *secret, resume, *secret, build_audio(0.2)])

    assert (gateway.get_texts(), gateway.get_audio_spans("a")) == ([], [(0, 0.1), (0.2, 0.3)])


async def test_words_from_a_pause_are_dropped_when_their_transcript_arrives_after_it(gateway, clock):
    path = "/transcripts/amazon?conversation=c"
    await gateway.post(path, json=make_transcribe_event("Your card, please.", result="1", start=8, end=10))
    await gateway.send_control("c", "pause")
    clock.advance(10)
    await gateway.send_control("c", "resume")
    clock.advance(1)
    await gateway.post(path, json=make_transcribe_event("Seven three seven.", result="2", start=17, end=19.5))
    clock.advance(2)
    await gateway.post(path, json=make_transcribe_event("Thank you.", result="3", start=21, end=22))

    assert gateway.get_texts() == ["Your card, please.", "Thank you."]


@pytest.mark.parametrize("seed", range(4))
async def test_no_sequence_of_faults_forwards_audio_from_a_pause(gateway, clock, seed):
    generator, ws, is_paused = random.Random(seed), await connect_pcm(gateway), False
    for _ in range(30):
        match generator.choice(["toggle", "toggle", "drop", "close", "backlog"]):
            case "toggle":
                await send_messages(ws, "resume" if is_paused else "pause")
                is_paused = not is_paused
            case "backlog":
                gateway.backend.full = not gateway.backend.full
            case fault:
                await disconnect_pcm(ws, clean=fault == "close")
                if generator.random() < 0.2:
                    await advance_timers(clock, generator.choice([10, 700]))
                ws = await connect_pcm(gateway)
        await send_messages(ws, CARD_AUDIO if is_paused else OTHER_AUDIO)
    gateway.backend.full, last_audio = False, make_random_bytes(1_600, 3)
    await send_messages(ws, "resume", last_audio)

    assert CARD_AUDIO not in gateway.get_audio_bytes("customer")
    assert (gateway.get_chunk_types()[-2], gateway.backend.chunks[-1].data) == ("resume", last_audio)


@pytest.mark.parametrize(("clean", "is_incomplete"), [(True, False), (False, True)])
async def test_the_end_is_incomplete_if_any_socket_broke(gateway, clean, is_incomplete):
    customer, agent = await connect_pcm(gateway), await connect_pcm(gateway, call_id="c", role="agent")
    await send_messages(customer, OTHER_AUDIO)
    await disconnect_pcm(customer, clean=clean)
    await disconnect_pcm(agent, clean=True)

    assert [bool(chunk.incomplete) for chunk in gateway.backend.get_chunks(EndChunk)] == [is_incomplete]


async def test_the_idle_timeout_setting_frees_a_call(clock):
    async with run_gateway(clock=clock, max_calls=1, idle_timeout=30) as gateway:
        statuses = []
        for conversation_id, seconds in ("a", 29), ("b", 1), ("b", 0):
            chunk = {"type": "text", "conversation": conversation_id, "text": "Hi"}
            statuses.append((await gateway.post("/chunks", json=chunk))[0])
            await advance_timers(clock, seconds)

    assert statuses == [202, 503, 202]
