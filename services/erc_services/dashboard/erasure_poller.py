"""Remove from the wall the ended calls that `erc-stream forget` has erased from the history."""

import asyncio
from contextlib import suppress

from erc_services.conversations.store import ConversationStore, make_erasure_event
from erc_services.dashboard.history_client import HistoryClient
from erc_services.errors import BusyError
from erc_services.history.erasure import find_erased_keys
from erc_services.history.keys import compute_epoch_key

_POLL_INTERVAL_SECONDS = 3.0


async def poll_erasures(store: ConversationStore, history: HistoryClient) -> None:
    """Apply the erasures in `history` to `store`, until cancelled.

    A live call is removed only once it ends, since removing it would hide its alerts from every viewer.
    """
    while True:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        views = filter(None, map(store.get_view, store.names))
        ended_views = {compute_epoch_key(view.name, view.first_epoch): view for view in views if view.summary}
        with suppress(BusyError):
            for key in await history.run(find_erased_keys, list(ended_views)) if ended_views else ():
                store.add_event(make_erasure_event(ended_views[key]))
