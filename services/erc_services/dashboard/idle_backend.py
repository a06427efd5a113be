"""The backend of a dashboard that shows only a history."""

from collections.abc import AsyncIterator

from erc_services.backends.backend import MissedEvents
from erc_services.backends.broadcast import EventBroadcaster
from erc_services.errors import BusyError
from erc_stream.records.chunks import Chunk
from erc_stream.records.events import Event


class IdleBackend:
    """A `Backend` that accepts no chunk and publishes no event."""

    ready = True

    def __init__(self) -> None:
        self._broadcaster = EventBroadcaster()

    async def send(self, chunk: Chunk) -> None:
        raise BusyError("this dashboard shows only a history: add --kafka, or use `erc-stream serve`")

    def subscribe_events(self) -> AsyncIterator[Event | MissedEvents]:
        return self._broadcaster.subscribe()

    async def drain(self) -> None:
        self._broadcaster.close()
