"""A user who is limited to one queue, on every route."""

import json
import re

import aiohttp
import pytest

from erc_services.dashboard import DashboardConfig, add_dashboard
from erc_services.history.actions import add_action, list_actions_since
from erc_services.history.calls import find_latest_call
from erc_services.history.filters import ALL_CALLS
from erc_services.history.keys import compute_epoch_key
from erc_services.web.config import ServerConfig
from erc_services.web.server import create_app
from tests.services.dashboard.server import (
    VIEW_TOKEN,
    get_headers,
    receive_update,
    run_dashboard,
    watch_call,
    write_accounts,
)
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls
from tests.support.recording_backend import RecordingBackend

pytestmark = pytest.mark.anyio

BILLING, SALES = {"queue": "billing"}, {"queue": "sales", "team": "secret-team"}
LINKS = [
    link
    for name in ("secret-live", "secret-ended", "secret-stored", "secret-untagged")
    for link in (
        {"name": name},
        {"name": name, "epoch": "0"},
        {"name": name, "id": compute_epoch_key(name, 0)},
        {"name": "own-stored", "id": compute_epoch_key(name, 0)},
    )
]
QUERIES = [
    {},
    {"q": "fee"},
    {"tag": "queue=sales"},
    {"tag": "team: secret-team", "allowed_tags": "queue: sales"},
    {"emotion": "disgust"},
    {"outcome": "upset", "offset": "1"},
    *({"conversation": link["name"], **link} for link in LINKS),
]
SOCKET_PATHS = {"/dashboard/feed", "/dashboard/try"}


@pytest.fixture
def accounts(tmp_path):
    users = {"maria": 'tags = ["queue=billing"]', "guest": "view_only = true", "admin": ""}
    return write_accounts(tmp_path / "accounts.toml", **users)


def list_routes():
    """Return the method and path of every route of a dashboard, so that no test can miss a new one."""
    app = create_app(ServerConfig(), backend := RecordingBackend())
    add_dashboard(app, backend, DashboardConfig(try_it=True))
    routes = [
        (route.method, route.resource.canonical) for route in app.router.routes() if route.method != "HEAD"
    ]
    assert not [path for _, path in routes if "{" in path], "give this test values for the new path variable"
    return routes


def build_call(name, tags, publish=lambda event: None):
    call = EventBuilder(name, publish, tags=tags).add_escalation()
    if name.startswith("secret"):
        call.add_agent_turn("The secret fee stays.").add_turn("A secret fee!", "disgust", causes=[4])
    return call


def add_other_calls(history, store):
    build_call("secret-live", SALES, store.add_event)
    ended = build_call("secret-ended", SALES, store.add_event).add_summary()
    calls = [build_call(name, SALES).add_summary() for name in ("secret-stored", "secret-2", "secret-3")]
    store_calls(history, ended, *calls, build_call("secret-untagged", None).add_summary())
    key = compute_epoch_key("secret-stored", 0)
    add_action(history, key, "secret-stored", kind="note", value="A secret note.", user_name="secret-user")


async def read_all_routes(client, user):
    """Return the response of every route to each query, and the feed's answer to each link."""
    responses = {}
    for method, path in list_routes():
        is_asset = path.startswith("/dashboard/static/")
        for query in QUERIES[:1] if is_asset or path in SOCKET_PATHS else QUERIES:
            body = {"kind": "note", "text": "A note."} if method == "POST" else None
            async with client.request(
                method, path, params=query, json=body, headers=get_headers(user)
            ) as response:
                responses[method, path, json.dumps(query)] = (
                    response.status,
                    "" if is_asset else await response.text(),
                )
    async with client.ws_connect("/dashboard/feed", headers=get_headers(user)) as socket:
        responses["snapshot"] = await receive_update(socket, lambda update: update["is_snapshot"]) | {
            "time": None
        }
        for link in [*LINKS, {"name": "own-live"}, {"name": "own-stored"}]:
            responses[json.dumps(link)] = await watch_call(socket, **link) | {"request": None}
    return responses


async def test_other_queues_change_no_response_of_any_route(history, accounts):
    store_calls(history, build_call("own-stored", BILLING).add_summary(), received_at=history.clock() - 3_600)
    own_live = build_call("own-live", BILLING)
    results = []
    for has_other_calls in False, True:
        async with run_dashboard(DashboardConfig(try_it=True), history=history, accounts=accounts) as (
            client,
            _,
            store,
        ):
            if has_other_calls:
                add_other_calls(history, store)
            for event in own_live.events:
                store.add_event(event, published_at=history.clock() - 1)
            results.append(await read_all_routes(client, "maria"))
            if has_other_calls:
                assert {"secret-live", "secret-ended"} <= set(store.names)
                assert find_latest_call(history, "secret-stored", ALL_CALLS)
                assert len(list_actions_since(history, 0)) == 1
                unlimited = await read_all_routes(client, "guest")

    assert results[0] == results[1]
    assert "own-stored" in results[1]["GET", "/dashboard/search", "{}"][1]
    assert [card["name"] for card in results[1]["snapshot"]["cards"]] == ["own-live"]
    assert results[1]["GET", "/metrics", "{}"][0] == 401
    assert results[1]["GET", "/dashboard/try", "{}"][0] == 403
    # The same requests do reveal the other calls to a user without a tag limit.
    assert "secret-team" in unlimited["GET", "/dashboard/filter-options", "{}"][1]
    assert unlimited[json.dumps({"name": "secret-stored"})]["card"]["name"] == "secret-stored"


async def test_every_route_but_the_probes_needs_credentials_once_there_are_accounts(accounts):
    async with run_dashboard(DashboardConfig(try_it=True), accounts=accounts) as (client, _, _):
        statuses = {path: (await client.request(method, path)).status for method, path in list_routes()}
    assert {path for path, status in statuses.items() if status != 401} == {"/healthz", "/readyz"}


async def test_a_view_only_user_and_another_site_can_change_nothing(accounts):
    refused_headers = [
        get_headers("guest"),
        get_headers("admin") | {"Origin": "https://other.example.test"},
        get_headers("admin") | {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ]
    async with run_dashboard(DashboardConfig(try_it=True), accounts=accounts) as (client, _, store):
        build_call("c", BILLING, store.add_event).add_summary()
        for method, path in [route for route in list_routes() if route[0] != "GET"]:
            for headers in refused_headers:
                assert (await client.request(method, f"{path}?conversation=c", headers=headers)).status == 403
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await client.ws_connect("/dashboard/try", headers=get_headers("guest"))
        assert store.names == ["c"]


async def test_a_transferred_call_leaves_the_wall_and_the_call_view_and_no_other_name_is_sent(
    history, accounts
):
    async with (
        run_dashboard(history=history, accounts=accounts) as (client, _, store),
        client.ws_connect("/dashboard/feed", headers=get_headers("maria")) as socket,
    ):
        call = build_call("c", BILLING, store.add_event)
        store_calls(history, call)  # the history still has the earlier tag
        assert (await watch_call(socket, name="c"))["card"]
        build_call("secret", SALES, store.add_event).add_summary()
        assert (await client.delete("/dashboard/calls?conversation=secret", headers=get_headers("admin"))).ok
        transfer = EventBuilder("c", store.add_event, tags=SALES)
        transfer.events, transfer.turns = call.events, call.turns
        transfer.add_agent_turn("A secret offer.")
        updates = []
        await receive_update(
            socket,
            lambda update: updates.append(update) or (update["watched"] and not update["watched"]["card"]),
        )
    assert [name for update in updates for name in update["removed"]] == ["c"]
    assert not re.search("secret|sales", json.dumps(updates))


async def test_the_feed_of_a_removed_user_is_closed_and_the_view_token_still_works(accounts, tmp_path):
    async with (
        run_dashboard(accounts=accounts, view_token=VIEW_TOKEN) as (client, _, store),
        client.ws_connect("/dashboard/feed", headers=get_headers("maria")) as socket,
    ):
        assert (await socket.receive_json())["session"]["user"] == "maria"
        write_accounts(tmp_path / "accounts.toml", admin="")
        build_call("c", BILLING, store.add_event)
        await socket.send_json({"type": "ack"})
        assert (await socket.receive()).extra == "the account has changed"
        async with client.ws_connect(
            "/dashboard/feed", headers={"Authorization": f"Bearer {VIEW_TOKEN}"}
        ) as shared:
            assert len((await shared.receive_json())["cards"]) == 1
