from datetime import UTC, datetime

import pytest

from erc_services.dashboard.search_routes import PAGE_CALL_COUNT
from erc_services.history.erasure import forget_conversations
from tests.services.dashboard.server import run_dashboard, watch_call
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


async def search_names(client, **query):
    response = await client.get("/dashboard/search", params=query)
    return [call["name"] for call in (await response.json())["calls"]]


async def test_search_applies_each_filter_and_puts_the_worst_first(history):
    now = history.clock()
    store_calls(history, EventBuilder("calm", tags=["vip"]).add_turn("A fee? Good.", "joy").add_summary())
    old = EventBuilder("old", tags={"queue": "billing"}).add_escalation().add_summary()
    store_calls(history, old, received_at=now - 3 * 86_400)
    yesterday = datetime.fromtimestamp(now - 86_400, UTC).isoformat()
    async with run_dashboard(history=history) as (client, _, _):
        for query, expected in [
            ({}, ["old", "calm"]),
            ({"q": "fees", "outcome": ""}, ["old", "calm"]),
            ({"q": "dare"}, ["old"]),
            ({"q": '" OR \0* NEAR('}, []),
            ({"since": yesterday}, ["calm"]),
            ({"until": yesterday}, ["old"]),
            ({"tag": "queue=billing"}, ["old"]),
            ({"tag": ["vip", "queue: billing"]}, []),
            ({"emotion": "joy"}, ["calm"]),
            ({"outcome": "upset"}, ["old"]),
        ]:
            assert await search_names(client, **query) == expected, query
        options = await (await client.get("/dashboard/filter-options")).json()
        assert options == {"tags": ["queue: billing", "vip"], "emotions": ["anger", "joy", "neutral"]}
        for name, value in ("since", "Monday"), ("outcome", "bad"), ("offset", "-1"):
            response = await client.get("/dashboard/search", params={name: value})
            assert response.status == 400 and name in await response.text()


async def test_pages_of_results_cover_every_call_once(history):
    calls = [
        EventBuilder(f"c{index}").add_turn("Hi.", "joy").add_summary() for index in range(PAGE_CALL_COUNT + 3)
    ]
    store_calls(history, *calls)
    async with run_dashboard(history=history) as (client, _, _):
        names = await search_names(client) + await search_names(client, offset=PAGE_CALL_COUNT)
    assert sorted(names) == sorted(call.name for call in calls)


async def test_a_link_keeps_its_call_when_the_id_is_reused(history):
    first = EventBuilder("c", epoch=2**60 + 1).add_escalation().add_summary()
    store_calls(
        history, first, EventBuilder("open").add_turn("Hi.", "joy"), received_at=history.clock() - 3_600
    )
    async with (
        run_dashboard(history=history) as (client, _, store),
        client.ws_connect("/dashboard/feed") as socket,
    ):
        EventBuilder("c", store.add_event, epoch=2**60 + 2).add_turn("Hello.", "joy")
        assert (await watch_call(socket, name="c"))["card"]["state"] == "calm"
        card = (await watch_call(socket, name="c", epoch=str(2**60 + 1)))["card"]
        assert (card["state"], card["epoch"]) == ("upset", str(2**60 + 1))
        for epoch in "7", "x", "9" * 5_000:
            assert (await watch_call(socket, name="c", epoch=epoch))["card"] is None
        assert (await watch_call(socket, name="open"))["card"]["state"] == "unmonitored"


async def test_a_call_that_is_forgotten_in_the_history_leaves_the_wall_once_it_has_ended(history):
    live = EventBuilder("live").add_escalation()
    store_calls(
        history, live, *(EventBuilder(name).add_escalation().add_summary() for name in ("ended", "kept"))
    )
    async with run_dashboard(history=history) as (_, _, store):
        forget_conversations(history, ["live", "ended"], user_name="admin")
        await wait_until(lambda: sorted(store.names) == ["kept", "live"])
        store.add_event(live.add_summary().events[-1])
        await wait_until(lambda: store.names == ["kept"])


@pytest.mark.parametrize("is_graceful", [False, True])
async def test_a_restart_restores_the_wall_and_a_live_call_continues_with_its_earlier_turns(
    history, is_graceful
):
    live = EventBuilder("live", epoch=1).add_escalation()
    if is_graceful:
        live.add_status("input_incomplete").add_summary()
    store_calls(history, live, EventBuilder("ended").add_turn("Hi.", "joy").add_summary())
    store_calls(
        history, EventBuilder("morning").add_escalation().add_summary(), received_at=history.clock() - 7_200
    )
    store_calls(history, EventBuilder("silent").add_turn("Hi.", "joy"))
    async with run_dashboard(history=history) as (client, _, store):
        assert store.get_card("silent").state == "unmonitored"
        continuation = EventBuilder("live", store.add_event, epoch=2).add_status("state_reset")
        store_calls(history, continuation.add_agent_turn("Are you there?"))
        card = store.get_card("live")
        assert (sorted(store.names), card.state, card.turn_count) == (["ended", "live", "silent"], "alert", 4)
        assert sorted(await search_names(client)) == ["ended", "live", "morning", "silent"]
