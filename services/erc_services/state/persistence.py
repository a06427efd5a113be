"""What Redis writes to disk: the durability check, and append-only file rewrites on every node."""

import asyncio
import logging
import re
from contextlib import suppress
from math import inf
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.sentinel import SentinelConnectionPool

from erc_services.errors import ServerError
from erc_services.state.redis_client import REDIS_ERRORS, RedisClient

_DURABILITY_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
_REWRITE_POLL_SECONDS = 30.0
_NODE_POLL_SECONDS = 0.1
_log = logging.getLogger(__name__)


async def require_durability(redis: RedisClient) -> None:
    """Raise `ServerError` if a node of `redis` can lose an acknowledged write without that being detected."""
    mismatches, unreadable = [], []
    for name, expected in _DURABILITY_SETTINGS.items():
        replies = await _execute_on_nodes(redis, "CONFIG GET", name)
        values = [reply.get(name) for reply in replies if isinstance(reply, dict)]
        if actual := next((value for value in values if value not in (expected, None)), None):
            mismatches.append(f"`{name} {expected}` (it is {actual})")
        elif not any(values):
            unreadable.append(f"{name} {expected}")
    if mismatches:
        raise ServerError(f"this Redis can lose state: set {', '.join(mismatches)}")
    if unreadable:
        _log.warning(
            "Redis refuses CONFIG GET; without these it can lose state", extra={"settings": unreadable}
        )
    try:
        await redis.eval("return redis.call('INFO', 'replication')", 0)
    except exceptions.ResponseError:
        message = "Redis refuses INFO in a script, so a failover may go undetected: allow this user +info"
        if isinstance(redis, RedisCluster) or isinstance(redis.connection_pool, SentinelConnectionPool):
            raise ServerError(message) from None
        _log.warning(message)


async def rewrite_append_only_file(redis: RedisClient, timeout_seconds: float = 30.0) -> bool:
    """Start a rewrite on every node, which drops from its disk the values that have been deleted so far.

    Args:
        redis: The client.
        timeout_seconds: The limit on first waiting for the replicas to have those deletions, so that no
            failover undoes them, and for the end of any rewrite that began before them.

    Returns:
        False after that timeout, or if a node is down or refuses the command.
    """
    if isinstance(redis, RedisCluster):
        with suppress(*REDIS_ERRORS):  # by itself the client learns of new replicas only after an error
            await redis.nodes_manager.initialize()
    is_ready = False
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await _wait_for_nodes(redis)
            is_ready = True
    errors = [
        reply for reply in await _execute_on_nodes(redis, "BGREWRITEAOF") if isinstance(reply, Exception)
    ]
    return is_ready and all("in progress" in str(error) for error in errors)


async def rewrite_aof_periodically(redis: RedisClient, prefix: str, interval_seconds: float) -> None:
    """Rewrite the append-only files every `interval_seconds`. A key lets only one worker do each rewrite.

    By itself Redis rewrites by size, so on a quiet server raw audio would stay in the file indefinitely.
    """
    while True:
        with suppress(*REDIS_ERRORS):  # the commit loop reports an outage
            is_due = await redis.set(f"{prefix}:aof-rewrite", 1, nx=True, px=round(interval_seconds * 1000))
            if is_due and not await rewrite_append_only_file(redis):
                _log.warning(
                    "a Redis node is down, lags or refuses BGREWRITEAOF: "
                    "its append-only file keeps audio until it is rewritten"
                )
        await asyncio.sleep(min(_REWRITE_POLL_SECONDS, interval_seconds / 4))


async def _wait_for_nodes(redis: RedisClient) -> None:
    """Wait until each node that answers `INFO` has every write so far, and is not rewriting its file."""

    async def fetch_statuses() -> list[dict[str, Any]]:
        return [reply for reply in await _execute_on_nodes(redis, "INFO") if isinstance(reply, dict)]

    def is_ready(status: dict[str, Any]) -> bool:
        # Behind a single endpoint, only the primary's `slaveN` fields describe the replicas.
        offsets = [value["offset"] for name, value in status.items() if re.fullmatch(r"slave\d+", name)]
        offset = min([status.get("master_repl_offset", 0), *offsets])
        is_synchronized = offset >= target_offsets.get(status.get("master_replid"), inf)
        return is_synchronized and not status.get("aof_rewrite_in_progress")

    statuses = await fetch_statuses()
    # Outside a cluster, a second primary is a replica that Sentinel has just promoted.
    target_offsets = {
        status.get("master_replid"): status.get("master_repl_offset", 0)
        for status in (statuses if isinstance(redis, RedisCluster) else statuses[:1])
        if status.get("role") != "slave"
    }
    while not all(map(is_ready, statuses)):
        await asyncio.sleep(_NODE_POLL_SECONDS)
        statuses = await fetch_statuses()


async def _execute_on_nodes(redis: RedisClient, *command: str) -> list[Any]:
    """Return each node's reply or exception, including those of a cluster's or Sentinel's replicas."""
    if isinstance(redis, RedisCluster):
        requests = [redis.execute_command(*command, target_nodes=node) for node in redis.get_nodes()]
        return await asyncio.gather(*requests, return_exceptions=True)

    async def execute_on_replica(host: str, port: int) -> Any:
        async with Redis(host=host, port=port, **pool.sentinel_manager.connection_kwargs) as replica:
            return await replica.execute_command(*command)  # type: ignore[no-untyped-call]

    pool: Any = redis.connection_pool
    is_monitored = isinstance(pool, SentinelConnectionPool)
    addresses = await pool.sentinel_manager.discover_slaves(pool.service_name) if is_monitored else []
    primary_request = redis.execute_command(*command)  # type: ignore[no-untyped-call]
    replica_requests = (execute_on_replica(*address) for address in addresses)
    return await asyncio.gather(primary_request, *replica_requests, return_exceptions=True)
