import pytest

from erc_services.dashboard import DashboardConfig
from tests.services.dashboard.server import run_dashboard
from tests.support.event_builder import EventBuilder
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


async def test_a_slow_browser_gets_one_update_for_all_that_it_missed():
    async with run_dashboard() as (client, backend, store), client.ws_connect("/dashboard/feed") as socket:
        assert (await socket.receive_json())["is_snapshot"]
        call = EventBuilder("c", backend.broadcast.publish)
        for _ in range(100):
            call.add_agent_turn("More.")
        await wait_until(lambda: store.get_card("c") and store.get_card("c").turn_count == 100)
        await socket.send_json({"type": "watch", "name": "c"})
        await socket.send_json({"type": "ack"})
        update = await socket.receive_json()
        assert (
            [card["turn_count"] for card in update["cards"]],
            len(update["watched"]["detail"]["lines"]),
        ) == (
            [100],
            100,
        )

        call.add_turn("At last.", "joy")
        await wait_until(lambda: store.get_card("c").state == "calm")
        await socket.send_json({"type": "ack"})
        assert [line["turn"] for line in (await socket.receive_json())["watched"]["detail"]["lines"]] == [
            100,
            101,
        ]


async def test_a_browser_that_stops_acknowledging_is_disconnected_and_gets_a_snapshot():
    async with run_dashboard(DashboardConfig(acknowledgement_timeout_seconds=0.2)) as (
        client,
        backend,
        store,
    ):
        listener_count = len(store.listeners)
        async with client.ws_connect("/dashboard/feed") as socket:
            await socket.receive_json()
            EventBuilder("c", backend.broadcast.publish).add_escalation()
            assert "did not acknowledge" in (await socket.receive()).extra
        assert len(store.listeners) == listener_count
        async with client.ws_connect("/dashboard/feed") as socket:
            assert [card["state"] for card in (await socket.receive_json())["cards"]] == ["alert"]


async def test_the_page_is_not_ready_after_the_event_stream_ends():
    async with run_dashboard() as (client, backend, _):
        await backend.drain()
        async with client.ws_connect("/dashboard/feed") as socket:
            assert not (await socket.receive_json())["ready"]
