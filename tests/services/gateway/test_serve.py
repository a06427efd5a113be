"""The gateway in front of the real engine."""

import asyncio
import json
import signal
import sys
import threading
from base64 import b64encode
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from typer.testing import CliRunner
from yarl import URL

from erc_services.backends.embedded import open_embedded_backend
from erc_services.backends.shards.shard import ShardConfig
from erc_services.cli.main import app
from erc_services.runtime.state_directory import open_state_directory
from erc_stream import StatusEvent, SummaryEvent, TurnEvent
from erc_stream.records.chunks import validate_chunk
from tests.services.backends.arrival_clock import ArrivalClock
from tests.services.gateway.clients import (
    SEND_TOKEN,
    TwilioClient,
    abort_connection,
    make_transcribe_event,
    run_gateway,
    wait_for_pong,
)
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks
from tests.support.output_filters import filter_by_type, get_status_codes, normalize_words

pytestmark = pytest.mark.anyio


def make_mulaw_track(*parts, seed=0):
    data = b"".join(
        chunk.data
        for chunk in create_audio_chunks(
            add_noise(concatenate_audio(*parts, 9), seed=seed), rate=8_000, encoding="mulaw"
        )
    )
    return data[: 9 * 8_000]


async def test_calls_that_arrive_while_the_models_load_are_accepted_and_fully_analysed(stage_loader):
    models_loaded, received_events = threading.Event(), []
    config = ShardConfig(delayed_after=600, arrival_clock=ArrivalClock())
    async with (
        open_embedded_backend(lambda: models_loaded.wait() and stage_loader, config) as backend,
        run_gateway(backend) as gateway,
    ):
        events = backend.subscribe_events()
        call = await TwilioClient.start(gateway.http, roles="customer,agent")
        await call.send_audio(
            inbound=make_mulaw_track(0.5, "sentence"), outbound=make_mulaw_track(4.5, "reply", seed=1)
        )
        await wait_for_pong(call.ws)
        abort_connection(call.ws)
        records = [
            make_transcribe_event("You build", True),
            *[make_transcribe_event("You billed me twice.")] * 2,
        ]
        assert (await gateway.post("/transcripts/amazon?conversation=chat", json=records))[0] == 202
        assert (await gateway.http.get("/readyz")).status == 503
        models_loaded.set()
        while not filter_by_type(SummaryEvent, received_events):
            received_events.append(await anext(events))
    received_events += [event async for event in events]

    assert sorted(
        (turn.conversation, turn.role, normalize_words(turn.text))
        for turn in filter_by_type(TurnEvent, received_events)
    ) == [
        ("CA03", "agent", "let me look at your account and find out what happened"),
        ("CA03", "customer", "i was charged twice for the same order last week"),
        ("chat", "unknown", "you billed me twice"),
    ]
    assert [summary.conversation for summary in filter_by_type(SummaryEvent, received_events)] == [
        "CA03",
        "chat",
    ]
    assert [(event.conversation, event.code) for event in filter_by_type(StatusEvent, received_events)] == [
        ("CA03", "input_incomplete"),  # its socket broke
        ("chat", "input_incomplete"),  # it was still open when the server stopped
    ]


async def test_serve_runs_gateway_dashboard_and_webhook_and_drains_on_sigterm(tmp_path):
    alerts = []

    async def handle_alert(request):
        alerts.append(await request.json())
        return web.Response()

    webhook_app = web.Application()
    webhook_app.router.add_post("/", handle_alert)
    (tmp_path / "rules.toml").write_text('version = 1\n[rules.long]\nwhen = "duration"\nseconds = 10\n')
    async with TestServer(webhook_app, host="127.0.0.1") as webhook_server:
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("erc-stream"),
            *(
                "serve",
                "--port=0",
                "--device=cpu",
                "--model-processes=1",  # the layout for a GPU
                "--segment-processes=2",
                f"--send-token={SEND_TOKEN}",
                f"--state-dir={tmp_path / 'state'}",
                f"--rules={tmp_path / 'rules.toml'}",
            ),
            *(
                f"--webhook-url={webhook_server.make_url('/')}",
                f"--webhook-secret=whsec_{b64encode(bytes(range(32))).decode()}",
            ),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            url = URL((await process.stdout.readline()).decode().split()[-1])
            async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {SEND_TOKEN}"}) as http:
                assert (await http.get("/")).content_type == "text/html"
                # Only the end of the call turns this partial result into a turn.
                ws = await http.ws_connect("/transcripts/amazon?conversation=c-481", autoping=False)
                await ws.send_json(make_transcribe_event("You billed me twice.", True))
                await wait_for_pong(ws)
                reader, writer = await asyncio.open_connection(url.host, url.port)
                writer.write(b"GET /You billed me twice.\r\n\r\n")
                assert b" 400 " in await reader.read()
                closed = asyncio.create_task(wait_for_close(ws))
                while (await http.get("/readyz")).status == 503:
                    await asyncio.sleep(0.25)
                process.send_signal(signal.SIGTERM)
                assert await closed == (1001, "the server is stopping")
            _, log = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()

    assert process.returncode == 0, log
    assert [(alert["conversation"], alert["rule"]) for alert in alerts][:1] == [("c-481", "long")]
    assert "draining" in [json.loads(line)["message"] for line in log.splitlines()]
    assert b"billed" not in log
    assert SEND_TOKEN.encode() not in log


async def test_a_pause_that_was_acknowledged_survives_a_kill(stage_loader, tmp_path):
    # It starts as on Windows, which has no `resource` module and no signal handlers in the event loop.
    program = (
        "import asyncio, sys; sys.modules['resource'] = None\n"
        "asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler\n"
        "from erc_services.cli.main import main; main()"
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", program, "serve", "--port=0", f"--state-dir={tmp_path}"),
        stdout=asyncio.subprocess.PIPE,
    )
    turn = {"type": "text", "conversation": "c", "text": "This is private."}
    try:
        async with aiohttp.ClientSession((await process.stdout.readline()).decode().split()[-1]) as http:
            assert (await http.post("/chunks", json=turn)).status == 202
            assert (await http.post("/conversations/c/pause")).status == 202
    finally:
        process.kill()
        await process.wait()

    with open_state_directory(tmp_path) as store:
        async with open_embedded_backend(
            lambda: stage_loader, ShardConfig(delayed_after=600), store=store
        ) as backend:
            events = backend.subscribe_events()
            assert backend.restored_pauses == {"c": True}
            await backend.send(validate_chunk(turn))
    events = [event async for event in events]
    assert (get_status_codes(events), filter_by_type(TurnEvent, events)) == (
        ["state_reset", "paused", "input_incomplete"],
        [],
    )


async def wait_for_close(ws):
    while (message := await ws.receive()).type is aiohttp.WSMsgType.PING:
        await ws.pong()
    return message.data, message.extra


@pytest.mark.parametrize(
    ("arguments", "missing"),
    [
        (["gateway", "--host=0.0.0.0"], "ERC_SEND_TOKEN"),
        (["serve", "--host=0.0.0.0", f"--view-token={SEND_TOKEN}"], "ERC_SEND_TOKEN"),
        (["serve", "--host=0.0.0.0", f"--send-token={SEND_TOKEN}"], "ERC_VIEW_TOKEN"),
        (["serve", "--public-url=https://erc.example.test", "--twilio-token=t"], "ERC_VIEW_TOKEN"),
    ],
)
def test_no_command_starts_beyond_loopback_without_credentials(arguments, missing, monkeypatch):
    monkeypatch.setattr("erc_services.runtime.lifecycle.run_service", lambda *_, **__: None)

    assert missing in str(CliRunner().invoke(app, arguments).exception)
