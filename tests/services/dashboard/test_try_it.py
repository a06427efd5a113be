import json
import tempfile
from time import monotonic

import pytest

from erc_services.dashboard import DashboardConfig
from erc_services.dashboard.config import TrialLimits
from erc_stream import AudioChunk, EndChunk, TextChunk
from tests.services.dashboard.server import run_dashboard
from tests.sources.samples import build_workbook
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


MICROPHONE_REQUEST = {"type": "microphone", "rate": 8_000}


async def run_trial(client, request, *blocks):
    """Send `request` and `blocks`, and return the server's messages until it closes the socket."""
    async with client.ws_connect("/dashboard/try") as socket:
        await socket.send_json(request)
        for block in blocks:
            await socket.send_bytes(block)
        return [message.json() async for message in socket]


async def upload_file(client, name, data):
    return await run_trial(client, {"type": "file", "name": name, "size": len(data)}, data)


def format_json_lines(*chunks):
    return "\n".join(map(json.dumps, chunks)).encode()


async def test_a_running_upload_has_no_name_on_disk_and_is_incomplete_if_it_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data = format_json_lines(*[{"text": "Hello."}] * 500)
    async with run_dashboard() as (client, backend, _):
        async with client.ws_connect("/dashboard/try") as socket:
            await socket.send_json({"type": "file", "name": "chat.jsonl", "size": len(data)})
            await socket.send_bytes(data)
            assert "conversation" in await socket.receive_json()
            await wait_until(lambda: backend.chunks)
            assert not list(tmp_path.iterdir())
        [end] = await wait_until(lambda: backend.get_chunks(EndChunk))
    assert "stopped" in end.incomplete


async def test_a_file_cannot_reach_a_real_call_or_leave_anything_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    real_call_fields = {"conversation": "c-481", "tags": {"queue": "billing"}}
    data = format_json_lines(
        real_call_fields | {"text": "Hello."}, real_call_fields | {"type": "pause"}, {"text": "Unnamed."}
    )
    async with run_dashboard() as (client, backend, _):
        responses = await upload_file(client, "../c-481.jsonl", data) + await upload_file(
            client, "c-481.jsonl", data
        )
    names = [response["conversation"] for response in responses]
    assert {chunk.conversation for chunk in backend.chunks} == set(names)
    assert len(set(names)) == 2 and all(name.startswith("try-") for name in names)
    assert all(chunk.tags == {"source": "try-it"} for chunk in backend.chunks)
    assert not list(tmp_path.iterdir())


async def test_a_bad_row_is_named_and_the_others_are_sent():
    async with run_dashboard() as (client, backend, _):
        responses = await upload_file(
            client, "chat.jsonl", format_json_lines({"text": "One."}, {"txt": "?"}, {"text": "Two."})
        )
    assert responses[-1]["error"].startswith("chat.jsonl, row 2")
    assert [chunk.text for chunk in backend.get_chunks(TextChunk)] == ["One.", "Two."]


@pytest.mark.parametrize(
    ("request_", "blocks", "reason"),
    [
        ({"type": "file", "name": "a.wav", "size": 10**9}, [], "a.wav: is over 100 MB"),
        ({"type": "file", "name": "a.wav", "size": 2}, [b"abc"], "not of the stated size"),
        ({"type": "file", "name": "a.wav", "size": 0}, [], "a.wav: is empty"),
        ({"type": "file", "name": "a.wav", "size": 1, "roles": ["boss"]}, [], "roles"),
        ({"type": "microphone", "rate": 1}, [], "rate"),
        (MICROPHONE_REQUEST, [b"odd"], "16-bit"),
        ([], [], "not a valid request"),
    ],
)
async def test_a_bad_trial_is_refused_with_its_reason(request_, blocks, reason):
    async with run_dashboard() as (client, backend, _):
        [response] = await run_trial(client, request_, *blocks)
    assert reason in response["error"]
    assert not backend.chunks


async def test_trials_are_limited_in_number_and_end_their_calls_when_abandoned():
    async with run_dashboard() as (client, backend, _):
        sockets = [await client.ws_connect("/dashboard/try") for _ in range(TrialLimits().max_running_count)]
        for socket in sockets:
            await socket.send_json(MICROPHONE_REQUEST)
            await socket.send_bytes(bytes(1_600))
            await socket.receive_json()
        assert "running already" in (await run_trial(client, {"type": "demo"}))[0]["error"]
        for socket in sockets:
            await socket.close()
        await wait_until(lambda: len(backend.get_chunks(EndChunk)) == TrialLimits().max_running_count)
    assert not any(
        end.incomplete for end in backend.get_chunks(EndChunk)
    )  # stopping is how a microphone ends


async def test_a_trial_is_limited_in_rate_and_duration():
    async with run_dashboard(DashboardConfig(trial_limits=TrialLimits(max_duration_seconds=2))) as (
        client,
        backend,
        _,
    ):
        start_time = monotonic()
        responses = await run_trial(client, MICROPHONE_REQUEST, bytes(960_000))
        max_audio_seconds = 8 * (monotonic() - start_time + 0.2)
    assert "a trial stops after" in responses[-1]["error"]
    assert sum(chunk.duration for chunk in backend.get_chunks(AudioChunk)) <= max_audio_seconds
    assert "a trial stops after" in backend.chunks[-1].incomplete


async def test_conversations_are_limited_for_each_trial_and_for_all():
    limits = TrialLimits(max_conversation_count=2, max_window_conversation_count=3)
    data = format_json_lines(*({"conversation": name, "text": "Hello."} for name in "abc"))
    async with run_dashboard(DashboardConfig(trial_limits=limits)) as (client, backend, _):
        assert "only the first 2" in (await upload_file(client, "many.jsonl", data))[-1]["error"]
        assert (
            "3 conversations have been tried" in (await upload_file(client, "many.jsonl", data))[-1]["error"]
        )
    assert len(backend.get_chunks(TextChunk)) == len(backend.get_chunks(EndChunk)) == 3


async def test_a_full_backlog_refuses_a_trial():
    async with run_dashboard() as (client, backend, _):
        backend.full = True
        assert (await run_trial(client, {"type": "demo"}))[-1] == {"error": "the backlog is full"}


async def test_the_demo_plays_both_calls_with_their_roles():
    async with run_dashboard(DashboardConfig(trial_limits=TrialLimits(rate_multiplier=1e6))) as (
        client,
        backend,
        _,
    ):
        names = [response["conversation"] for response in await run_trial(client, {"type": "demo"})]
    assert [name.split("-", 2)[2] for name in names] == ["calm", "goes-wrong"]
    assert [chunk.conversation for chunk in backend.get_chunks(EndChunk)] == names
    assert {chunk.role for chunk in backend.get_chunks(AudioChunk)} == {"customer", "agent"}


async def test_a_plain_text_upload_is_read_and_its_notices_are_sent():
    data = b"Maria: Good morning, how can I help?\nTom: You billed me twice.\n"
    async with run_dashboard() as (client, backend, _):
        request = {"type": "file", "name": "chat.txt", "size": len(data), "roles": ["agent", "customer"]}
        responses = await run_trial(client, request, data)
    assert [chunk.role for chunk in backend.get_chunks(TextChunk)] == ["agent", "customer"]
    assert "Maria" in " ".join(responses[-1]["notices"])


async def test_an_xlsx_upload_is_read_with_its_roles():
    rows = [["Role", "Message"], ["Agent", "How can I help?"], ["Customer", "You billed me twice."]]
    async with run_dashboard() as (client, backend, _):
        responses = await upload_file(client, "chat.xlsx", build_workbook(rows))
    assert not [response for response in responses if "error" in response]
    assert [(chunk.role, chunk.text) for chunk in backend.get_chunks(TextChunk)] == [
        ("agent", "How can I help?"),
        ("customer", "You billed me twice."),
    ]
    assert [chunk.incomplete for chunk in backend.get_chunks(EndChunk)] == [None]
