import pytest

from erc_services.backends.shards.chunk_feed import ChunkFeed
from erc_services.backends.shards.messages import Heartbeat, create_channel
from erc_stream.pipeline.scheduling.scheduler import Backlog
from erc_stream.records.chunks import TextChunk

pytestmark = pytest.mark.anyio


async def test_chunks_that_a_heartbeat_does_not_cover_stay_counted_for_their_conversation():
    sender, receiver = create_channel()
    feed = ChunkFeed(sender, [], lambda: False)
    for conversation, size_bytes in ("a", 100), ("b", 20), ("a", 3):
        feed.put_chunk(TextChunk(conversation=conversation, text="Hello?"), size_bytes)

    def get_sizes(backlog_bytes, received_bytes):
        backlogs = {name: Backlog(0.0, size, False, False, False) for name, size in backlog_bytes.items()}
        feed.apply_heartbeat(Heartbeat(True, backlogs, received_bytes))
        return feed.get_queued_bytes("a"), feed.get_queued_bytes("b"), feed.queued_bytes

    assert get_sizes({}, 0) == (103, 20, 123)
    assert get_sizes({"a": 100}, 100) == (103, 20, 123)
    assert get_sizes({"b": 20}, 120) == (3, 20, 23)
    assert get_sizes({}, 123) == (0, 0, 0)
    feed.abort()
    receiver.close()
