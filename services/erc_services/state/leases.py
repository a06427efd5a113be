"""Running scripts under a worker's lease. `lease_table` has the rules.

A shard's `leases` key is a hash:

    table         a `LeaseTable`, as MessagePack
    primary       the replication id under which scripts may run, or `unverified`
    rollbacks     the table's `rollback_count`
    count:LEASE   the write count of a valid lease
    time:LEASE    the timestamp before which its partitions have been committed
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import batched, count
from typing import Any, NamedTuple

import msgspec

from erc_services.errors import LeaseError, LeaseRevokedError, StateLostError
from erc_services.state.keys import KeySpace
from erc_services.state.lease_table import Lease, LeaseTable, ShardLeases
from erc_services.state.redis_client import PipelineExecutor

_VERIFICATION_POLL_SECONDS = 0.1
_VERIFICATION_TIMEOUT_SECONDS = 10.0
_log = logging.getLogger(__name__)

_READ_REPLICATION = """
local info = redis.pcall('INFO', 'replication')
if type(info) ~= 'string' then info = '' end
local replication_id = string.match(info, 'master_replid:(%x+)') or ''
"""

# KEYS[1] is `leases`. ARGV: the lease's id or '', its expected write count, its committed time.
_CHECK_LEASE = (
    _READ_REPLICATION
    + """
local count_field, write_count = 'count:' .. ARGV[1], 0
local found = redis.call('HMGET', KEYS[1], 'primary', 'rollbacks', count_field)
if ARGV[1] ~= '' then
  if found[1] ~= replication_id or (tonumber(found[3]) or -1) < tonumber(ARGV[2]) then return {} end
  write_count = found[3] + 1
  redis.call('HSET', KEYS[1], count_field, write_count, 'time:' .. ARGV[1], ARGV[3])
end
local rollback_count = tonumber(found[2]) or 0
"""
)

# The write changes nothing, and makes a replica refuse the script.
_READ_SCRIPT = (
    _READ_REPLICATION
    + """
redis.call('HSETNX', KEYS[1], 'table', '')
return {info, redis.call('HGETALL', KEYS[1])}
"""
)

# ARGV: the expected replication id and table, N, N fields to delete, then fields and values.
_WRITE_SCRIPT = (
    _READ_REPLICATION
    + """
if replication_id ~= ARGV[1] or redis.call('HGET', KEYS[1], 'table') ~= ARGV[2] then return 0 end
for i = 4, 3 + ARGV[3] do redis.call('HDEL', KEYS[1], ARGV[i]) end
redis.call('HSET', KEYS[1], unpack(ARGV, 4 + ARGV[3]))
return 1
"""
)

type AssignmentCheck = Callable[[], Awaitable[bool]]
"""Asks Kafka whether the assignment for which the lease was taken is still this worker's."""


class ScriptCall(NamedTuple):
    """A script's `KEYS` from index 2, and its `ARGV` from index 4."""

    keys: Sequence[str] = ()
    arguments: Sequence[str | bytes | int] = ()


def build_leased_script(body: str) -> str:
    """Return a script for `LeaseHolder.run_script`. The Lua `body` may read `rollback_count`."""
    return f"{_CHECK_LEASE}local function run()\n{body}\nend\nreturn {{write_count, run() or 0}}"


_RENEW_SCRIPT = build_leased_script("")


class LeaseHolder:
    """One worker's lease on each shard. Until `claim_partitions`, scripts run without a lease.

    Args:
        execute: Runs a pipeline, and returns its replies.
        keys: The stage's keys.
        sleep: Waits for a number of seconds.

    Attributes:
        committed_time: Set by the caller: its partitions have been committed up to this timestamp.
    """

    def __init__(
        self, execute: PipelineExecutor, keys: KeySpace, sleep: Callable[[float], Awaitable[None]]
    ) -> None:
        self._execute, self._keys, self._sleep = execute, keys, sleep
        self._leases: dict[str, Lease] = {}
        self._is_assigned: AssignmentCheck | None = None
        self._error: LeaseError | None = None
        # With two scripts in flight, one could verify a lease before the other's reply reveals a lost write.
        self._lock = asyncio.Lock()
        self.committed_time = 0.0

    async def claim_partitions(
        self, partitions: Collection[int], is_assigned: AssignmentCheck | None = None
    ) -> dict[int, float]:
        """Take a new lease on `partitions`, and revoke their previous ones.

        Args:
            partitions: The worker's assignment.
            is_assigned: Keeps a zombie worker from using a lease. None trusts the assignment.

        Returns:
            The partitions that need recovery, each with the timestamp from which records may be missing.
        """
        known_keys = {index: self._keys.get_stage_key(f"known:{index}") for index in partitions}
        leases: dict[str, Lease] = {}

        def grant_lease(namespace: str, shard: ShardLeases) -> None:
            if previous := self._leases.get(namespace):
                shard.detect_lost_writes(previous)
            leases[namespace] = shard.grant_lease(partitions, known_partitions)

        async with self._lock:
            markers = await self._execute(lambda pipeline: [pipeline.get(key) for key in known_keys.values()])
            known_partitions = {
                index for index, marker in zip(known_keys, markers, strict=True) if marker == b"1"
            }
            shards = await self._update_shards(self._keys.namespaces if partitions else [], grant_lease)
            self._leases, self._is_assigned, self._error, self.committed_time = leases, is_assigned, None, 0.0
            if leases and is_assigned and not await is_assigned():
                self._error = LeaseRevokedError("Kafka has reassigned the partitions")
            self.require_lease()
        start_times: dict[int, float] = {}
        for namespace, shard in shards.items():
            for partition, start_time in shard.get_scan_start_times(leases[namespace]).items():
                start_times[partition] = min(start_time, start_times.get(partition, start_time))
        return start_times

    async def finish_recovery(self) -> None:
        """Mark the claimed partitions as recovered, unless the lease has ended meanwhile."""
        await self._update_shards(
            list(self._leases), lambda namespace, shard: shard.finish_recovery(self._leases[namespace])
        )

    def require_lease(self) -> None:
        """Raise `LeaseError` if the lease is known to have ended."""
        if self._error:
            raise self._error.with_traceback(None)

    async def renew_lease(self) -> None:
        """Check and renew the lease on every shard. If it has ended, `require_lease` raises from now on."""
        with suppress(LeaseError):
            await self.run_script(_RENEW_SCRIPT, dict.fromkeys(self._leases, ScriptCall()))

    async def run_script(self, script: str, calls: Mapping[str, ScriptCall]) -> dict[str, Any]:
        """Run the idempotent `script` in the shard of each namespace in `calls`, and return its results.

        Raises:
            LeaseError: The lease has ended. The script may have run in some of the shards.
        """
        remaining, results = dict(calls), {}

        def queue_commands(pipeline: Any) -> None:
            for namespace, (keys, arguments) in remaining.items():
                lease = self._leases.get(namespace)
                header = (lease.id, lease.write_count, self.committed_time) if lease else ("", 0, 0)
                pipeline.eval(script, 1 + len(keys), f"{namespace}:leases", *keys, *header, *arguments)

        while remaining:
            async with self._lock:
                self.require_lease()
                for namespace, reply in zip(
                    list(remaining), await self._execute(queue_commands), strict=True
                ):
                    if reply:
                        results[namespace] = reply[1]
                        del remaining[namespace]
                        if lease := self._leases.get(namespace):
                            lease.write_count = reply[0]
                if remaining:
                    await self._verify_leases()
        return results

    async def _verify_leases(self) -> None:
        """Wait until scripts may run again in every shard, or set `_error`."""
        confirmed_ids: dict[str, str] = {}  # by namespace, the replication id when Kafka last confirmed

        def verify_lease(namespace: str, shard: ShardLeases) -> None:
            lease, table = self._leases[namespace], shard.table
            shard.detect_lost_writes(lease)
            if lease.id in shard.write_counts:
                if confirmed_ids.get(namespace) == table.replication_id:
                    table.unverified_ids.discard(lease.id)
                if table.unverified_ids and is_overdue:
                    shard.declare_rollback()

        for poll_count in count():
            is_overdue = poll_count * _VERIFICATION_POLL_SECONDS >= _VERIFICATION_TIMEOUT_SECONDS
            shards = await self._update_shards(list(self._leases), verify_lease)
            self._error = self._find_error(shards)
            tables = {
                namespace: shard.table for namespace, shard in shards.items() if shard.table.unverified_ids
            }
            if self._error or not tables:
                return
            if not any(
                self._leases[namespace].id in table.unverified_ids for namespace, table in tables.items()
            ):
                await self._sleep(_VERIFICATION_POLL_SECONDS)
            elif self._is_assigned is None or await self._is_assigned():
                _log.info("the Redis primary has changed", extra={"namespaces": list(tables)})
                confirmed_ids = {namespace: table.replication_id for namespace, table in tables.items()}
            else:  # a successor's lease, and all that it wrote, may have been lost
                self._error = LeaseRevokedError("Kafka has reassigned the partitions")
                return

    def _find_error(self, shards: Mapping[str, ShardLeases]) -> LeaseError | None:
        for namespace, shard in shards.items():
            lease = self._leases[namespace]
            if shard.table.rollback_count != lease.rollback_count:
                return StateLostError(f"Redis has lost writes under {namespace}")
            if lease.id not in shard.write_counts:
                return LeaseRevokedError(f"another worker has claimed a partition under {namespace}")
        return None

    async def _update_shards(
        self, namespaces: Sequence[str], update: Callable[[str, ShardLeases], None]
    ) -> dict[str, ShardLeases]:
        """Read each shard's leases, apply `update`, and write them back by compare-and-set."""
        shards: dict[str, ShardLeases] = {}
        while namespaces:
            writes = {}
            replies = await self._run_on_leases(_READ_SCRIPT, dict.fromkeys(namespaces, ()))
            for namespace, (info, flat_fields) in replies.items():
                fields = {name.decode(): value for name, value in batched(flat_fields, 2, strict=True)}
                shards[namespace] = shard = _parse_leases(fields, info.decode())
                update(namespace, shard)
                writes[namespace] = _plan_write(fields, shard)
            accepted = await self._run_on_leases(
                _WRITE_SCRIPT, {key: item for key, item in writes.items() if item}
            )
            namespaces = [namespace for namespace, is_accepted in accepted.items() if not is_accepted]
        return shards

    async def _run_on_leases(self, script: str, arguments: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        def queue_commands(pipeline: Any) -> None:
            for namespace, values in arguments.items():
                pipeline.eval(script, 1, f"{namespace}:leases", *values)

        return dict(zip(arguments, await self._execute(queue_commands) if arguments else [], strict=True))


def _decode_table(serialized: bytes) -> LeaseTable:
    return msgspec.msgpack.decode(serialized, type=LeaseTable) if serialized else LeaseTable()


def _parse_leases(fields: Mapping[str, bytes], replication_info: str) -> ShardLeases:
    lease_ids = [name.removeprefix("count:") for name in fields if name.startswith("count:")]
    shard = ShardLeases(
        _decode_table(fields["table"]),
        {lease_id: int(fields[f"count:{lease_id}"]) for lease_id in lease_ids},
        {lease_id: float(fields.get(f"time:{lease_id}", 0)) for lease_id in lease_ids},
    )
    info = dict(line.split(":", 1) for line in replication_info.splitlines() if ":" in line)
    was_promoted = bool(info.get("master_replid2", "").strip("0"))
    shard.observe_primary(info.get("master_replid", ""), info.get("repl_backlog_active") == "1", was_promoted)
    return shard


def _plan_write(fields: Mapping[str, bytes], shard: ShardLeases) -> list[Any]:
    """Return the arguments of `_WRITE_SCRIPT` that turn `fields` into `shard`, or none if they are equal."""
    table = shard.table
    if table == _decode_table(fields["table"]):
        return []
    deleted = [name for name in fields if ":" in name and name.partition(":")[2] not in shard.write_counts]
    values = {
        "table": msgspec.msgpack.encode(table),
        "primary": "unverified" if table.unverified_ids else table.replication_id,
        "rollbacks": table.rollback_count,
    } | {f"count:{lease_id}": 0 for lease_id in shard.write_counts if f"count:{lease_id}" not in fields}
    pairs = (item for pair in values.items() for item in pair)
    return [table.replication_id, fields["table"], len(deleted), *deleted, *pairs]
