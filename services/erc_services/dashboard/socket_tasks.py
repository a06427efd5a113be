"""Run a WebSocket's reader and writer concurrently."""

import asyncio
from collections.abc import Coroutine


async def run_until_first_completed(*coroutines: Coroutine[None, None, None]) -> None:
    """Run `coroutines` until one returns or raises, then cancel the others and propagate its result."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()
