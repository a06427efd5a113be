"""Connecting to a single Redis, a primary behind Sentinel or a cluster, and retrying through outages."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.backoff import NoBackoff

from erc_services.errors import ServerError
from erc_services.runtime.retry import retry_with_backoff
from erc_services.state.redis_url import URL_SYNTAX, ReplicatedRedisUrl, parse_replicated_url
from erc_stream.errors import get_first_line

type RedisClient = Redis | RedisCluster
type RetryFunction = Callable[..., Awaitable[Any]]
"""Takes the arguments of `retry_with_backoff`."""
type PipelineExecutor = Callable[[Callable[[Any], object]], Awaitable[list[Any]]]
"""`execute_pipeline` for one client."""

REDIS_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
_TRANSIENT_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
    exceptions.ClusterError,
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.SlotNotCoveredError,
    exceptions.RedisClusterUnreachableError,
)
_TRANSIENT_ERROR_CODES = ("MISCONF", "NOREPLICAS")
_NODE_TIMEOUTS = {"socket_timeout": 10, "socket_connect_timeout": 5}
_SENTINEL_TIMEOUTS = {"socket_timeout": 3, "socket_connect_timeout": 3}  # the next Sentinel is then asked


@asynccontextmanager
async def open_redis(url: str) -> AsyncIterator[RedisClient]:
    """Connect to `url`, the value of `--redis`. Errors never quote it, since it may hold a password."""
    async with AsyncExitStack() as stack:
        try:
            redis = await _connect_client(url, stack)
        except ValueError, TypeError:
            raise ServerError(f"--redis must be {URL_SYNTAX}") from None
        except MasterNotFoundError as error:
            raise ServerError(f"cannot connect to Redis: {_describe_sentinel_error(error)}") from None
        except (*REDIS_ERRORS, OSError) as error:
            raise ServerError(f"cannot connect to Redis: {get_first_line(error)}; check --redis") from None
        try:
            yield redis
        except REDIS_ERRORS as error:
            # The client puts the failed command, which may contain conversation text, before the reason.
            reason = str(error).rpartition("caused error: ")[2]
            raise ServerError(f"Redis: {reason}") from None


async def _connect_client(url: str, stack: AsyncExitStack) -> RedisClient:
    defaults: dict[str, Any] = _NODE_TIMEOUTS | {"retry": Retry(NoBackoff(), 0)}
    replicated = parse_replicated_url(url)
    redis = (
        _create_replicated_client(replicated, defaults, stack)
        if replicated
        else Redis.from_url(url, **defaults)
    )
    stack.push_async_callback(redis.aclose)
    await redis.ping()
    if replicated:
        return redis
    try:
        mode = (await redis.info("server")).get("redis_mode")
    except exceptions.ResponseError:
        mode = None
    if mode == "sentinel":
        raise ServerError("--redis names a Sentinel: use redis+sentinel://HOST:PORT,.../NAME")
    return await _connect_client(url.replace("://", "+cluster://", 1), stack) if mode == "cluster" else redis


def _create_replicated_client(
    url: ReplicatedRedisUrl, defaults: dict[str, Any], stack: AsyncExitStack
) -> RedisClient:
    options = defaults | url.options
    if url.topology == "cluster":
        return RedisCluster(startup_nodes=[ClusterNode(*address) for address in url.addresses], **options)
    sentinel = Sentinel(url.addresses, sentinel_kwargs=_SENTINEL_TIMEOUTS | url.sentinel_options, **options)
    stack.push_async_callback(sentinel.aclose)
    primary: Redis = sentinel.master_for(url.service_name)
    return primary


def _describe_sentinel_error(error: MasterNotFoundError) -> str:
    """The client's message has the `repr` of each Sentinel's client, with its options."""
    if "AuthenticationError" in str(error):
        return "the Sentinels refuse the login; check sentinel_username and sentinel_password in --redis"
    if "Error" in str(error):
        return "no Sentinel that answers knows the primary; check the addresses, TLS and name in --redis"
    return "the Sentinels know no running primary of that name; check the name in --redis"


async def execute_pipeline(
    redis: RedisClient, queue_commands: Callable[[Any], object], retry: RetryFunction = retry_with_backoff
) -> list[Any]:
    """Return the replies to idempotent commands, retrying for as long as Redis is unavailable.

    Args:
        redis: The client. In a cluster, only commands for one hash slot keep their order.
        queue_commands: Adds the commands to the pipeline that it is given.
        retry: Runs the attempts.
    """

    async def run_attempt() -> list[Any]:
        try:
            async with redis.pipeline(transaction=False) as pipeline:
                queue_commands(pipeline)
                return await pipeline.execute()
        except exceptions.ReadOnlyError:
            # After a failover the open connections lead to a replica. New ones reach the primary.
            if isinstance(redis, Redis):
                await redis.connection_pool.disconnect(inuse_connections=False)
            raise

    replies: list[Any] = await retry(run_attempt, is_transient_redis_error, server_name="redis")
    return replies


def convert_pairs_to_dict(flat_pairs: list[bytes]) -> dict[bytes, bytes]:
    """Convert the reply to `HGETALL` as a script returns it."""
    return dict(zip(flat_pairs[::2], flat_pairs[1::2], strict=True))


def is_transient_redis_error(error: Exception) -> bool:
    """Whether `error` means that Redis is down, loading, failing over, resharding, or out of space."""
    if isinstance(error, exceptions.AuthenticationError):
        return False
    return isinstance(error, _TRANSIENT_ERRORS) or (
        isinstance(error, exceptions.ResponseError)
        and any(code in str(error) for code in _TRANSIENT_ERROR_CODES)
    )
