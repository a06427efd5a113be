"""The Redis state store: one stage's conversations, written by compare-and-set under a lease."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import msgspec
from redis.asyncio import RedisCluster

from erc_services.runtime.retry import retry_with_backoff
from erc_services.state.controls import ControlRecord
from erc_services.state.conversation_hash import (
    FORMAT_VERSION,
    StateChange,
    StoredConversation,
    get_control_field,
    parse_hash,
    plan_erasure,
    plan_write,
)
from erc_services.state.keys import KeySpace
from erc_services.state.leases import LeaseHolder, ScriptCall, build_leased_script
from erc_services.state.redis_client import (
    RedisClient,
    RetryFunction,
    convert_pairs_to_dict,
    execute_pipeline,
)
from erc_services.state.watermark_store import WatermarkStore

# KEYS: each conversation's hash and tombstone.
_LOAD_SCRIPT = build_leased_script("""
local results = {}
for k = 2, #KEYS, 2 do
  results[k / 2] = {rollback_count, redis.call('HGETALL', KEYS[k]), redis.call('HGETALL', KEYS[k + 1])}
end
return results
""")

# KEYS: each conversation's hash and index. ARGV: for each, its name, the TTL in ms, and `plan_write`'s.
# Finding the new token means that the reply to a first attempt was lost.
_COMPARE_AND_SET_SCRIPT = build_leased_script("""
local function call_in_slices(command, key, first, last)  -- `unpack` has a limit
  for i = first, last, 200 do redis.call(command, key, unpack(ARGV, i, math.min(i + 199, last))) end
end
local results, i = {}, 4
for k = 2, #KEYS, 2 do
  local name, ttl, expected_token, new_token, deleted_count, set_count = unpack(ARGV, i, i + 5)
  local first_set = i + 6 + deleted_count
  local token = redis.call('HGET', KEYS[k], 'token') or ''
  if token == expected_token then
    call_in_slices('HDEL', KEYS[k], i + 6, first_set - 1)
    call_in_slices('HSET', KEYS[k], first_set, first_set + set_count - 1)
    redis.call('HSET', KEYS[k], 'token', new_token, 'rollbacks', rollback_count)
    redis.call('PEXPIRE', KEYS[k], ttl)
    redis.call('SADD', KEYS[k + 1], name)
  end
  results[k / 2] = (token == expected_token or token == new_token) and 1 or 0
  i = first_set + set_count
end
return results
""")

# KEYS: each control's conversation. ARGV: for each, its partition, its field, its value, a nonce,
# FORMAT_VERSION and the TTL in ms. The new token fails any write that missed the control.
# Returns the home partition to notify, or -1.
_REGISTER_CONTROLS_SCRIPT = build_leased_script("""
local results = {}
for k = 2, #KEYS do
  local partition, field, value, nonce, format, ttl = unpack(ARGV, 6 * k - 8, 6 * k - 3)
  local anchor, token, home = unpack(redis.call('HMGET', KEYS[k], 'anchor', 'token', 'partition'))
  if anchor ~= partition and redis.call('HSETNX', KEYS[k], field, value) == 1 then
    redis.call('HSET', KEYS[k], 'token', string.match(token or '', '^%d*') .. '-' .. nonce)
    redis.call('HSETNX', KEYS[k], 'format', format)
    redis.call('PEXPIRE', KEYS[k], ttl)
  end
  results[k - 1] = anchor ~= partition and tonumber(home) or -1
end
return results
""")

# KEYS: one conversation's hash, tombstone and index. ARGV: its name, and `plan_erasure`'s.
_ERASE_SCRIPT = build_leased_script("""
local name, expected_token, checkpoint, paused = unpack(ARGV, 4, 7)
if (redis.call('HGET', KEYS[2], 'token') or '') ~= expected_token then return {0} end
local ttl = redis.call('PTTL', KEYS[2])
redis.call('DEL', KEYS[2])
redis.call('SREM', KEYS[4], name)
if ttl > 0 then
  for i = 8, #ARGV, 2 do redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1]) end
  redis.call('PEXPIRE', KEYS[2], ttl)
  if checkpoint ~= '' then
    redis.call('HSET', KEYS[3], 'ledger', checkpoint, 'paused', paused, 'state', '')
    redis.call('PEXPIRE', KEYS[3], ttl)
  end
end
return {1}
""")


class RedisStateStore:
    """One worker's access to one stage's keys. Every method retries for as long as Redis is unavailable.

    Once `leases` has claimed partitions, loading, saving and `register_controls` may raise `LeaseError`.

    Args:
        redis: The connection.
        prefix: The value of `--prefix`.
        stage: The stage's name.
        retry: Runs each pipeline of commands.
        sleep: Waits for a number of seconds.
    """

    def __init__(
        self,
        redis: RedisClient,
        prefix: str,
        stage: str,
        retry: RetryFunction = retry_with_backoff,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._keys = KeySpace(prefix, stage, isinstance(redis, RedisCluster))
        self._execute = partial(execute_pipeline, redis, retry=retry)
        self.leases = LeaseHolder(self._execute, self._keys, sleep)
        self.watermarks = WatermarkStore(self._execute, self._keys)

    async def load_conversations(self, conversations: Collection[str]) -> dict[str, StoredConversation]:
        """Load `conversations`. One that is not stored has an empty `version_token`."""
        keys = self._keys
        calls = [
            (name, ScriptCall((keys.get_conversation_key(name), keys.get_tombstone_key(name))))
            for name in conversations
        ]
        loaded = {}
        for name, (rollback_count, *hashes) in await self._run_by_shard(_LOAD_SCRIPT, calls):
            fields, tombstone = map(convert_pairs_to_dict, hashes)
            merged = fields if b"state" in fields else tombstone | fields
            loaded[name] = parse_hash(keys.get_conversation_key(name), merged, rollback_count)
        return loaded

    async def save_conversations(
        self, changes: Mapping[str, StateChange], ttl_seconds: float
    ) -> dict[str, StoredConversation]:
        """Apply each of `changes` whose base is current, with `ttl_seconds`. Return the updated ones."""
        updated, calls = {}, []
        for name, change in changes.items():
            updated[name], arguments = plan_write(change)
            keys = self._keys.get_conversation_key(name), self._keys.get_index_key(name, change.partition)
            calls.append((name, ScriptCall(keys, [name, round(ttl_seconds * 1000), *arguments])))
        results = await self._run_by_shard(_COMPARE_AND_SET_SCRIPT, calls)
        return {name: updated[name] for name, is_accepted in results if is_accepted}

    async def clear_published(
        self, published: Mapping[str, StoredConversation], closed: Collection[tuple[str, int]]
    ) -> None:
        """Delete the outbox entries in `published`, and unindex each `closed` (conversation, partition)."""
        outboxes = {name: stored.outbox for name, stored in published.items() if stored.outbox}

        def queue_commands(pipeline: Any) -> None:
            for name, outbox in outboxes.items():
                pipeline.hdel(self._keys.get_conversation_key(name), *(f"outbox:{token}" for token in outbox))
            for name, partition in closed:
                pipeline.srem(self._keys.get_index_key(name, partition), name)

        if outboxes or closed:
            await self._execute(queue_commands)

    async def register_controls(self, controls: Collection[ControlRecord], ttl_seconds: float) -> None:
        """Store each control that is not from its conversation's anchor partition. Idempotent."""
        calls = []
        for control in controls:
            value, nonce = msgspec.msgpack.encode(control), secrets.token_hex(8)
            arguments = control.partition, get_control_field(control), value, nonce, FORMAT_VERSION
            keys = [self._keys.get_conversation_key(control.conversation)]
            calls.append((control.conversation, ScriptCall(keys, [*arguments, round(ttl_seconds * 1000)])))
        results = await self._run_by_shard(_REGISTER_CONTROLS_SCRIPT, calls)
        await self.watermarks.notify_owners([(name, home) for name, home in results if home >= 0])

    async def get_open_conversations(self, partition: int) -> list[str]:
        """Return the conversations of `partition` that are open or have an outbox."""
        replies = await self._execute(
            lambda pipeline: [
                pipeline.smembers(f"{shard}:open:{partition}") for shard in self._keys.namespaces
            ]
        )
        return sorted(name.decode() for names in replies for name in names)

    async def erase_conversation(self, conversation: str) -> bool:
        """Erase `conversation`; return whether it existed.

        A tombstone keeps its offsets and pause, and a control that has not been applied yet stays registered.
        """
        key, existed = self._keys.get_conversation_key(conversation), False
        while True:
            (fields,) = await self._execute(lambda pipeline: pipeline.hgetall(key))
            existed |= bool(fields)
            stored = parse_hash(key, fields | {b"format": b""})  # a newer format is erased too
            index_key = self._keys.get_index_key(conversation, stored.partition)
            call = ScriptCall(
                [key, self._keys.get_tombstone_key(conversation), index_key],
                [conversation, *plan_erasure(stored)],
            )
            ((_, is_erased),) = await self._run_by_shard(_ERASE_SCRIPT, [(conversation, call)])
            if is_erased:
                return existed

    async def _run_by_shard(
        self, script: str, calls: Iterable[tuple[str, ScriptCall]]
    ) -> list[tuple[str, Any]]:
        """Join the conversations' `calls` by shard. `script` returns a result for each call."""
        groups: dict[str, list[tuple[str, ScriptCall]]] = {}
        for name, call in calls:
            groups.setdefault(self._keys.get_namespace(name), []).append((name, call))
        joined = {
            namespace: ScriptCall(
                [key for _, call in group for key in call.keys],
                [argument for _, call in group for argument in call.arguments],
            )
            for namespace, group in groups.items()
        }
        results = await self.leases.run_script(script, joined)
        return [
            (name, result)
            for namespace, group in groups.items()
            for (name, _), result in zip(group, results[namespace], strict=True)
        ]
