"""Prefetching an iterator's items in a thread."""

from collections import deque
from collections.abc import Generator, Iterable
from threading import Condition, Thread
from typing import Self

THREAD_JOIN_TIMEOUT_SECONDS = 1.0
"""How long to wait for a thread that reads a source, which may be blocked on input indefinitely."""


class PrefetchIterator[T]:
    """Reads `items` in a thread, into a buffer of `capacity` items. Leaving its context stops the thread."""

    def __init__(self, items: Iterable[T], capacity: int) -> None:
        self._capacity = capacity
        self._buffer: deque[T] = deque()
        self._condition = Condition()
        self._requested_count = 1
        self._is_exhausted = self._is_stopped = False
        self._error: BaseException | None = None
        self._thread = Thread(target=self._fill_buffer, args=(items,), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_stopped = True
            self._condition.notify_all()
        self._thread.join(THREAD_JOIN_TIMEOUT_SECONDS)

    def take_batch(self, min_count: int, max_count: int) -> list[T] | None:
        """Wait for `min_count` items or the end, and return up to `max_count` buffered items.

        After the last item this returns None, or raises what the iterator raised.
        """
        with self._condition:
            self._requested_count = min_count
            self._condition.wait_for(lambda: len(self._buffer) >= min_count or self._is_exhausted)
            if self._is_exhausted and not self._buffer:
                if self._error:
                    raise self._error
                return None
            self._condition.notify_all()
            return [self._buffer.popleft() for _ in range(min(len(self._buffer), max_count))]

    def _fill_buffer(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                with self._condition:
                    self._condition.wait_for(lambda: len(self._buffer) < self._capacity or self._is_stopped)
                    if self._is_stopped:
                        break
                    self._buffer.append(item)
                    if len(self._buffer) >= self._requested_count:
                        self._condition.notify_all()
            if isinstance(items, Generator):
                items.close()
        except BaseException as error:
            self._error = error
        with self._condition:
            self._is_exhausted = True
            self._condition.notify_all()
