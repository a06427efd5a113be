"""Polling for a condition."""

import asyncio
import time

TIMEOUT_SECONDS = 120


async def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Return the first true result of `condition()`, or raise `TimeoutError` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _check_deadline(condition, deadline)
        await asyncio.sleep(0.005)
    return result


def wait_until_sync(condition, timeout=TIMEOUT_SECONDS):
    """`wait_until` for blocking tests. It polls less often, since their conditions query servers."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _check_deadline(condition, deadline)
        time.sleep(0.05)
    return result


def _check_deadline(condition, deadline):
    if time.monotonic() > deadline:
        raise TimeoutError(f"{condition!r} is still false")
