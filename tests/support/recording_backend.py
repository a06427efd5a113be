"""A backend without models, for tests of the servers."""

from erc_services.backends.broadcast import EventBroadcaster
from erc_services.errors import BusyError


class RecordingBackend:
    """Records the chunks that it receives. Events come from `broadcast.publish`."""

    def __init__(self):
        self.ready, self.full = True, False
        self.chunks, self.broadcast = [], EventBroadcaster()

    async def send(self, chunk):
        if self.full:
            raise BusyError("the backlog is full")
        self.chunks.append(chunk)

    def subscribe_events(self):
        return self.broadcast.subscribe()

    async def drain(self):
        self.broadcast.close()

    def get_chunks(self, chunk_type):
        return [chunk for chunk in self.chunks if isinstance(chunk, chunk_type)]
