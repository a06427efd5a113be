import asyncio
from time import time

import aiohttp
import pytest

from erc_services.dashboard import DashboardConfig
from erc_services.errors import ServerError
from tests.services.dashboard.server import EXPOSED_OPTIONS, SEND_TOKEN, VIEW_TOKEN, run_dashboard
from tests.support.event_builder import EventBuilder

pytestmark = pytest.mark.anyio


async def test_every_route_needs_the_view_token_and_the_page_has_a_strict_policy():
    routes = [("GET", f"/dashboard/{path}") for path in ("feed", "try", "static/live.js")]
    async with run_dashboard(DashboardConfig(try_it=True), **EXPOSED_OPTIONS) as (client, _, _):
        for method, path in [("GET", "/"), ("DELETE", "/dashboard/calls"), *routes]:
            response = await client.request(method, path, headers={"Authorization": f"Bearer {SEND_TOKEN}"})
            assert response.status == 401, path
        response = await client.get("/", headers={"Authorization": f"Bearer {VIEW_TOKEN}"})
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy


@pytest.mark.parametrize(
    ("try_it", "server_options"), [(None, EXPOSED_OPTIONS), (None, {"send_token": SEND_TOKEN}), (False, {})]
)
async def test_viewers_cannot_send_where_sending_needs_credentials_or_trials_are_off(try_it, server_options):
    async with run_dashboard(DashboardConfig(try_it=try_it), **server_options) as (client, _, _):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
            await client.ws_connect("/dashboard/try", headers={"Authorization": f"Bearer {VIEW_TOKEN}"})


async def test_only_an_ended_call_can_be_erased():
    async with run_dashboard() as (client, _, store):
        call = EventBuilder("a/b c", store.add_event).add_escalation()

        async def request_erasure():
            return (await client.delete("/dashboard/calls", params={"conversation": call.name})).status

        assert await request_erasure() == 409
        call.add_summary()
        assert [await request_erasure(), await request_erasure(), store.names] == [200, 404, []]


class MemoryEventLog:
    """Its replay waits for `replay_may_end`."""

    def __init__(self, events):
        self.events, self.is_available, self.replay_may_end = events, True, asyncio.Event()

    async def replay_events(self):
        for event in self.events[:-1]:
            yield event, time()
        await self.replay_may_end.wait()
        yield self.events[-1], time()

    async def publish_event(self, event):
        if not self.is_available:
            raise ServerError("Kafka is down")
        self.events.append(event)


async def test_an_erasure_is_recorded_and_a_restarted_dashboard_never_sends_the_call():
    log = MemoryEventLog(EventBuilder("c").add_escalation().add_summary().events)
    log.replay_may_end.set()
    async with run_dashboard(event_log=log) as (client, _, store):
        log.is_available = False
        response = await client.delete("/dashboard/calls?conversation=c")
        assert (response.status, store.names) == (503, ["c"])
        log.is_available = True
        assert (await client.delete("/dashboard/calls?conversation=c")).status == 200

    log.replay_may_end.clear()
    async with (
        run_dashboard(event_log=log) as (client, _, store),
        client.ws_connect("/dashboard/feed") as socket,
    ):
        update = await socket.receive_json()
        assert (store.names, update["cards"], update["ready"]) == (["c"], [], False)
        log.replay_may_end.set()
        await socket.send_json({"type": "ack"})
        update = await socket.receive_json()
        assert (update["is_snapshot"], update["cards"], update["ready"]) == (True, [], True)


async def test_metrics_count_the_calls_by_state_and_name_none():
    async with run_dashboard() as (client, _, store):
        EventBuilder("secret-1", store.add_event).add_escalation()
        EventBuilder("secret-2", store.add_event).add_status("paused")
        text = await (await client.get("/metrics")).text()
    for state, count in ("alert", 1), ("unmonitored", 1), ("calm", 0):
        assert f'erc_dashboard_conversations{{state="{state}"}} {count}.0' in text
    assert "erc_dashboard_ready 1.0" in text and "secret" not in text
