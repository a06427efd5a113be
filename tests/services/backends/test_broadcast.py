import gc
import weakref

import pytest

from erc_services.backends.backend import MissedEvents
from erc_services.backends.broadcast import EventBroadcaster

pytestmark = pytest.mark.anyio


async def test_a_slow_subscriber_gets_a_missed_count_and_blocks_no_other():
    broadcaster = EventBroadcaster(capacity=3)
    slow, fast, received = broadcaster.subscribe(), broadcaster.subscribe(), []
    for index in range(10):
        broadcaster.publish(index)
        received.append(await anext(fast))
    broadcaster.close()

    assert received == list(range(10))
    assert [event async for event in slow] == [MissedEvents(7), 7, 8, 9]


async def test_an_unreferenced_subscription_is_garbage_collected():
    broadcaster = EventBroadcaster()
    subscription = weakref.ref(broadcaster.subscribe())
    gc.collect()

    assert subscription() is None
