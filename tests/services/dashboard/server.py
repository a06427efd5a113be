"""A dashboard on loopback, and its credentials."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

from erc_services.dashboard import add_dashboard
from erc_services.dashboard.context import CONTEXT
from erc_services.dashboard.routes import STORE
from erc_services.web.accounts import AccountFile, hash_token
from erc_services.web.config import ServerConfig
from erc_services.web.server import create_app, listen
from tests.support.recording_backend import RecordingBackend
from tests.support.waiting import wait_until

SEND_TOKEN, VIEW_TOKEN = "s" * 16, "v" * 16
_WATCH_REQUESTS = count(1)


EXPOSED_OPTIONS = {
    "public_url": "https://erc.example.test",
    "send_token": SEND_TOKEN,
    "view_token": VIEW_TOKEN,
}


@asynccontextmanager
async def run_dashboard(config=None, event_log=None, history=None, **server_options):
    backend = RecordingBackend()
    app = create_app(ServerConfig(**server_options), backend)
    add_dashboard(app, backend, config, event_log=event_log, history=history)
    async with listen(app) as url, aiohttp.ClientSession(url) as client:
        await wait_until(lambda: event_log or not app[CONTEXT].reader.is_replaying)
        yield client, backend, app[STORE]


def write_accounts(path, **users):
    """Return an `AccountFile` of `users`, each a string of TOML keys. `get_token` gives a user's token."""
    tables = (
        f'[users.{name}]\ntoken_sha256 = "{hash_token(get_token(name))}"\n{keys}\n'
        for name, keys in users.items()
    )
    path.write_text("".join(tables))
    return AccountFile(path)


def get_token(user):
    return f"token-of-{user}"


def get_headers(user):
    return {"Authorization": f"Bearer {get_token(user)}"}


async def receive_update(socket, condition=lambda update: True):
    """Acknowledge the feed's updates, and return the first that meets `condition`."""
    async with asyncio.timeout(60):
        while True:
            update = await socket.receive_json()
            await socket.send_json({"type": "ack"})
            if condition(update):
                return update


async def watch_call(socket, condition=lambda watched: True, **link):
    """Watch the call of `link`, and return the first answer that meets `condition`."""
    request = next(_WATCH_REQUESTS)
    await socket.send_json({"type": "watch", "request": request, **link})

    def is_answer(update):
        return update["watched"] and update["watched"]["request"] == request and condition(update["watched"])

    return (await receive_update(socket, is_answer))["watched"]
