"""Retry transient Kafka, Redis and webhook errors with exponential backoff."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backoff:
    """The delay starts at `initial_seconds` and doubles after each failure, up to `max_seconds`.

    Each delay is shortened by a random fraction of at most `jitter`.
    """

    initial_seconds: float = 0.05
    max_seconds: float = 1.0
    jitter: float = 0.0


DEFAULT_BACKOFF = Backoff()


class TransientError(Exception):
    """A failure to retry after at least `retry_after_seconds`, which `Backoff.max_seconds` still caps."""

    def __init__(self, message: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


async def retry_with_backoff[T](
    operation: Callable[[], Awaitable[T]],
    is_retriable: Callable[[Exception], bool],
    *,
    server_name: str | None = None,
    backoff: Backoff = DEFAULT_BACKOFF,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> T:
    """Return the first result of `operation`. The number of attempts is unlimited.

    Args:
        operation: Must be idempotent.
        is_retriable: Whether an exception is transient. Any other is raised.
        server_name: If set, the first failure and the recovery are logged under this name.
        backoff: The delays between attempts.
        sleep: Waits for a number of seconds.
    """
    delay_seconds, has_failed = backoff.initial_seconds, False
    while True:
        try:
            result = await operation()
        except Exception as error:
            if not is_retriable(error):
                raise
            if server_name and not has_failed:
                details = {"server": server_name, "error": type(error).__name__}
                _log.warning("server is unavailable", extra=details)
            min_seconds = error.retry_after_seconds if isinstance(error, TransientError) else 0.0
            jittered_seconds = delay_seconds * random.uniform(1 - backoff.jitter, 1)
            await sleep(min(max(jittered_seconds, min_seconds), backoff.max_seconds))
            delay_seconds, has_failed = min(2 * delay_seconds, backoff.max_seconds), True
        else:
            if server_name and has_failed:
                _log.info("server is available again", extra={"server": server_name})
            return result
