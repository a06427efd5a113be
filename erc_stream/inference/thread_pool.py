"""The thread pool that all models share."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from erc_stream.config import read_thread_count

_MAX_DEFAULT_WORKER_COUNT = 8
_IS_POOL_DISABLED = ContextVar("is_pool_disabled", default=False)


def get_worker_count() -> int:
    """Return the thread pool's size: `OMP_NUM_THREADS`, or else this process's core count, up to 8.

    It is 1 within `disable_thread_pool`.
    """
    if _IS_POOL_DISABLED.get():
        return 1
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return read_thread_count() or min(core_count, _MAX_DEFAULT_WORKER_COUNT)


def parallel_map[In, Out](function: Callable[[In], Out], batches: Sequence[In]) -> list[Out]:
    """Apply `function` to `batches`, one thread each, which avoids the busy-waiting of intra-op threads."""
    if len(batches) == 1 or _IS_POOL_DISABLED.get():
        return list(map(function, batches))
    return list(_get_pool().map(function, batches))


@contextmanager
def disable_thread_pool() -> Iterator[None]:
    """Run the block's model calls on the calling thread alone, since other threads have the other cores."""
    token = _IS_POOL_DISABLED.set(True)
    try:
        yield
    finally:
        _IS_POOL_DISABLED.reset(token)


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_worker_count(), "models")


if hasattr(os, "register_at_fork"):
    # A forked process has none of the pool's threads, so its tasks would never run.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
