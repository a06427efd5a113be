"""Fan-out of one event stream to any number of subscribers."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from weakref import WeakSet

from erc_services.backends.backend import MissedEvents
from erc_stream.records.events import Event


class EventBroadcaster:
    """A subscriber that is `capacity` events behind loses the oldest. Subscriptions are held weakly."""

    def __init__(self, capacity: int = 10_000) -> None:
        self._capacity = capacity
        self._subscriptions: WeakSet[_Subscription] = WeakSet()
        self._is_closed = False

    def subscribe(self) -> AsyncIterator[Event | MissedEvents]:
        """Return an iterator over the events that are published from now on."""
        subscription = _Subscription(self._capacity, self._is_closed)
        self._subscriptions.add(subscription)
        return subscription

    def publish(self, event: Event) -> None:
        """Queue `event` for every subscriber, without blocking."""
        for subscription in self._subscriptions:
            subscription.missed_count += len(subscription.queue) == self._capacity
            subscription.queue.append(event)
            subscription.changed.set()

    def close(self) -> None:
        """End each subscription after its queued events."""
        self._is_closed = True
        for subscription in self._subscriptions:
            subscription.is_closed = True
            subscription.changed.set()


class _Subscription(AsyncIterator[Event | MissedEvents]):
    def __init__(self, capacity: int, is_closed: bool) -> None:
        self.queue: deque[Event] = deque(maxlen=capacity)
        self.missed_count, self.is_closed = 0, is_closed
        self.changed = asyncio.Event()

    async def __anext__(self) -> Event | MissedEvents:
        while not self.queue:
            if self.is_closed:
                raise StopAsyncIteration
            self.changed.clear()
            await self.changed.wait()
        missed_count, self.missed_count = self.missed_count, 0
        return MissedEvents(missed_count) if missed_count else self.queue.popleft()
