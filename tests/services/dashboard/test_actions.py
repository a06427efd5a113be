import asyncio
import logging

import pytest

from erc_services.history.actions import read_corrected_calls
from erc_services.history.audit import list_audit_entries
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS
from tests.services.dashboard.server import (
    get_headers,
    receive_update,
    run_dashboard,
    watch_call,
    write_accounts,
)
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

pytestmark = pytest.mark.anyio


@pytest.fixture
def accounts(tmp_path):
    return write_accounts(tmp_path / "accounts.toml", maria="", omar="")


async def post_action(client, user="maria", **action):
    async with client.post(
        "/dashboard/actions?conversation=c", json=action, headers=get_headers(user)
    ) as response:
        return response.status, (await response.text()).strip()


async def test_an_alert_is_taken_by_one_user_on_every_dashboard_until_it_is_released(history, accounts):
    call = EventBuilder("c").add_escalation()
    alert = call.events[-1].id
    async with (
        run_dashboard(history=history, accounts=accounts) as (first, _, first_store),
        run_dashboard(history=history, accounts=accounts) as (second, _, second_store),
        second.ws_connect("/dashboard/feed", headers=get_headers("omar")) as socket,
    ):

        async def wait_for_holder(expected):
            await receive_update(
                socket, lambda update: [card["taken_by"] for card in update["cards"]] == [expected]
            )

        for event in call.events:
            first_store.add_event(event)
            second_store.add_event(event)
        assert (await post_action(first, kind="acknowledgement", alert=alert))[0] == 200
        await wait_for_holder("maria")
        conflict = await post_action(second, "omar", kind="acknowledgement", alert=alert)
        assert conflict == (409, "maria has already taken this alert")
        await post_action(first, kind="release", alert=alert)
        await wait_for_holder(None)
        results = await asyncio.gather(
            post_action(first, kind="acknowledgement", alert=alert),
            post_action(second, "omar", kind="acknowledgement", alert=alert),
        )
        assert sorted(status for status, _ in results) == [200, 409]

        second_store.add_event(call.add_alert("cleared").events[-1])
        second_store.add_event(call.add_alert().events[-1])
        assert (await watch_call(socket, name="c"))["detail"]["alerts"][-1]["taken_by"] is None


async def test_without_a_history_notes_last_as_long_as_their_call_and_the_audit_is_logged(caplog):
    caplog.set_level(logging.INFO)
    async with run_dashboard() as (client, _, store), client.ws_connect("/dashboard/feed") as socket:
        EventBuilder("c", store.add_event).add_escalation().add_summary()
        await post_action(client, kind="note", text="Ask Maria Lopez about card 4111 1111 1111 1111.")
        (note,) = (await watch_call(socket, lambda watched: watched["actions"], name="c"))["actions"]
        assert (note["value"], note["user"]) == ("Ask Maria Lopez about card [redacted].", "")
        status, message = await post_action(client, kind="emotion", turn=3, label="neutral")
        assert status == 409 and "--history" in message
        assert "--history" in await (await client.get("/dashboard/search")).text()

        await client.delete("/dashboard/calls?conversation=c")
        EventBuilder("c", store.add_event, epoch=1).add_escalation()
        await post_action(client, kind="note", text="Another call.")
        actions = (await watch_call(socket, lambda watched: watched["actions"], name="c"))["actions"]
        assert [action["value"] for action in actions] == ["Another call."]
    entries = [(record.user_name, record.action) for record in caplog.records if record.message == "audit"]
    assert {("(local)", "view"), ("(local)", "note"), ("(local)", "erase")} <= set(entries)


async def test_an_invalid_action_is_refused_with_its_reason(history):
    async with run_dashboard(history=history) as (client, _, store):
        EventBuilder("c", store.add_event).add_escalation()
        for action, reason in [
            ({"kind": "emotion", "turn": 2, "label": "anger"}, "turn 2 has no emotion"),  # an agent's
            ({"kind": "emotion", "turn": 10**30, "label": "anger"}, "has no emotion"),
            ({"kind": "emotion", "turn": 3, "label": "bliss"}, "one of the model's: neutral, anger"),
            ({"kind": "cause", "turn": 1, "cause_turn": 3}, "from 1 to 1"),
            ({"kind": "acknowledgement", "alert": "other:0:7"}, "no such alert"),
            ({"kind": "note", "text": " \n"}, "empty"),
            ({"kind": "note", "text": "x" * 2_001}, "length <= 2000"),
            ({"kind": "note", "text": "x", "user_name": "omar"}, "unknown field"),
        ]:
            status, message = await post_action(client, **action)
            assert status == 400 and reason in message, action
        form_response = await client.post(
            "/dashboard/actions?conversation=c", data='{"kind":"note","text":"x"}'
        )
        assert form_response.status == 415


async def test_a_correction_reaches_the_right_turn_when_the_dashboard_lacks_an_earlier_epoch(history):
    first = EventBuilder("c", epoch=1).add_escalation()
    second = EventBuilder("c", epoch=2).add_status("state_reset").add_agent_turn("No refund.")
    second.add_turn("Fine.", "neutral").add_turn("Wonderful.", "joy")
    async with (
        run_dashboard(history=history) as (client, _, store),
        client.ws_connect("/dashboard/feed") as socket,
    ):
        for event in second.events:
            store.add_event(event)
        assert (await post_action(client, kind="emotion", turn=3, label="neutral"))[0] == 503
        store_calls(history, first, second)
        await post_action(client, kind="emotion", turn=3, label="neutral")
        await post_action(client, kind="cause", turn=3, cause_turn=1)
        actions = (await watch_call(socket, lambda watched: len(watched["actions"]) == 2, name="c"))[
            "actions"
        ]
    assert [(action["turn"], action["cause_turn"]) for action in actions] == [(3, None), (3, 1)]
    (corrected,) = read_corrected_calls(history, ALL_CALLS)
    assert (corrected.emotions, corrected.causes, corrected.turns[5].text) == (
        {6: "neutral"},
        {6: 4},
        "Wonderful.",
    )


async def test_views_searches_and_erasures_are_audited_without_their_words(history, accounts):
    store_calls(
        history, EventBuilder("c").add_escalation().add_summary(), received_at=history.clock() - 3_600
    )
    headers = get_headers("maria")
    async with (
        run_dashboard(history=history, accounts=accounts) as (client, _, _),
        client.ws_connect("/dashboard/feed", headers=headers) as socket,
    ):
        assert (await client.get("/dashboard/search?q=problem&outcome=upset", headers=headers)).ok
        assert (await watch_call(socket, name="c"))["card"]
        assert (await client.delete("/dashboard/calls?conversation=c", headers=get_headers("omar"))).ok
        await receive_update(socket, lambda update: update["watched"] and not update["watched"]["card"])
        assert (await (await client.get("/dashboard/search", headers=headers)).json())["calls"] == []
    entries = list_audit_entries(history)
    assert [(entry.user_name, entry.action, entry.conversation) for entry in entries] == [
        *(("maria", action, None) for action in ("connect", "search", "view")),
        ("omar", "erase", None),
        ("maria", "search", None),
    ]
    assert entries[1].detail == 'search {"outcome":"upset"}'


async def test_live_calls_are_shown_and_audited_while_the_history_is_unavailable(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (path := tmp_path / "history.db").write_text("This is not a database. " * 100)
    with History(path) as history:
        async with (
            run_dashboard(history=history) as (client, _, store),
            client.ws_connect("/dashboard/feed") as socket,
        ):
            EventBuilder("c", store.add_event).add_escalation()
            assert (await watch_call(socket, name="c"))["card"]["state"] == "alert"
            assert "unavailable" in (await watch_call(socket, name="other"))["error"]
            response = await client.get("/dashboard/search")
            assert response.status == 503 and "history.db" not in await response.text()
            assert (await post_action(client, kind="note", text="A note."))[0] == 503
    assert "view" in [record.action for record in caplog.records if record.message == "audit"]
