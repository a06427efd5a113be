"""The keys through which one stage's workers share watermarks and notify each other. They need no lease."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec

from erc_services.state.keys import KeySpace
from erc_services.state.redis_client import PipelineExecutor, convert_pairs_to_dict

# KEYS: `watermarks`, `partition-counts`, and each local partition's `notified`.
# ARGV: the partition count, then each local partition and its watermarks.
_EXCHANGE_SCRIPT = """
redis.call('SADD', KEYS[2], ARGV[1])
if #ARGV > 1 then redis.call('HSET', KEYS[1], unpack(ARGV, 2)) end
local notified = {}
for k = 3, #KEYS do notified[k - 2] = redis.call('SPOP', KEYS[k], 1000) end
return {redis.call('HGETALL', KEYS[1]), redis.call('SCARD', KEYS[2]), notified}
"""


class Watermarks(NamedTuple):
    """A partition's progress, as record timestamps.

    Attributes:
        read: Every earlier record has been read, and registered if it is a control.
        applied: Every earlier record has been committed.
    """

    read: float = 0.0
    applied: float = 0.0


class WatermarkExchange(NamedTuple):
    """What a worker learns from the others.

    Attributes:
        watermarks: By partition.
        resized: Whether the topic has ever had another partition count.
        notified: The local conversations that got a control from another partition, each with its home.
    """

    watermarks: dict[int, Watermarks]
    resized: bool
    notified: dict[str, int]


_WATERMARKS_DECODER = msgspec.json.Decoder(Watermarks)


class WatermarkStore:
    """Accesses the stage-wide keys of `keys`. `execute` runs a pipeline, and returns its replies."""

    def __init__(self, execute: PipelineExecutor, keys: KeySpace) -> None:
        self._execute, self._keys = execute, keys

    async def exchange_watermarks(
        self, local_watermarks: Mapping[int, Watermarks], partition_count: int
    ) -> WatermarkExchange:
        """Publish `local_watermarks`, of a topic with `partition_count` partitions, in one round trip."""
        names = ["watermarks", "partition-counts", *(f"notified:{index}" for index in local_watermarks)]
        keys = [self._keys.get_stage_key(name) for name in names]
        pairs = [
            item for index, value in local_watermarks.items() for item in (index, msgspec.json.encode(value))
        ]
        ((found, count_history_size, notified),) = await self._execute(
            lambda pipeline: pipeline.eval(_EXCHANGE_SCRIPT, len(keys), *keys, partition_count, *pairs)
        )
        return WatermarkExchange(
            {
                int(key): _WATERMARKS_DECODER.decode(value)
                for key, value in convert_pairs_to_dict(found).items()
            },
            count_history_size > 1,
            {
                name.decode(): home
                for home, items in zip(local_watermarks, notified, strict=True)
                for name in items
            },
        )

    async def notify_owners(self, conversations: Collection[tuple[str, int]]) -> None:
        """Report a new control of each (conversation, home partition) to that partition's next exchange."""

        def queue_commands(pipeline: Any) -> None:
            for name, home in conversations:
                pipeline.sadd(self._keys.get_stage_key(f"notified:{home}"), name)

        if conversations:
            await self._execute(queue_commands)
