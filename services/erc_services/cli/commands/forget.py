"""`erc-stream forget`."""

import sys
from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from erc_services.cli.options.history import HistoryOption, open_existing_history
from erc_services.cli.options.kafka import DEFAULT_PREFIX, DEFAULT_REDIS_URL, PrefixOption, RedisOption
from erc_services.cli.output.terminal import print_line


def run_forget(
    conversations: Annotated[list[str], Argument(metavar="CONVERSATION...")],
    history_location: HistoryOption = "",
    redis_url: RedisOption = "",
    prefix: PrefixOption = DEFAULT_PREFIX,
) -> None:
    """Erase conversations from the history and from Redis. Kafka keeps them until its retention ends.

    With --history, Redis is used only if it is named. Otherwise it defaults to redis://127.0.0.1:6379.
    """
    if history_location:
        _erase_from_history(history_location, conversations)
    if redis_url or not history_location:
        _erase_from_redis(redis_url or DEFAULT_REDIS_URL, prefix, conversations)


def _erase_from_history(location: str, conversations: Sequence[str]) -> None:
    import getpass

    from erc_services.history.erasure import forget_conversations

    try:
        user_name = getpass.getuser()
    except OSError:  # a container's user may have no name
        user_name = "unknown"
    with open_existing_history(location) as history:
        call_counts = forget_conversations(history, conversations, user_name=user_name)
    for conversation, call_count in call_counts.items():
        calls = f" ({call_count} calls)" if call_count > 1 else ""
        result = f"erased from the history{calls}" if call_count else "nothing was stored in the history"
        print_line(f"{conversation}: {result}")


def _erase_from_redis(redis_url: str, prefix: str, conversations: Sequence[str]) -> None:
    import asyncio

    from erc_services.state.persistence import rewrite_append_only_file
    from erc_services.state.redis_client import open_redis
    from erc_services.state.store import RedisStateStore

    async def erase_conversations() -> None:
        async with open_redis(redis_url) as client:
            stores = [RedisStateStore(client, prefix, stage) for stage in ("segment", "analyse")]
            for conversation in conversations:
                erased = [await store.erase_conversation(conversation) for store in stores]
                print_line(f"{conversation}: {'erased' if any(erased) else 'nothing was stored'}")
            if not await rewrite_append_only_file(client):
                message = (
                    "a Redis node is down, lags or refuses BGREWRITEAOF, "
                    "so it may still have the data: repeat this command later"
                )
                print(message, file=sys.stderr)

    asyncio.run(erase_conversations())
