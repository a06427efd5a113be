"""The names of one stage's Redis keys, and the shards that group them.

A shard is a set of keys that one script may use, and that a failover rolls back together. A single primary
has one shard, whose namespace is `PREFIX:STAGE`. A cluster has `CLUSTER_SHARD_COUNT`, each in one hash slot,
with the namespace `PREFIX:STAGE:{TAG}`. Under each namespace:

    {CONVERSATION}       see `conversation_hash`
    erased:SHA256        the offsets and the pause of an erased conversation, so that no replay restores it
    open:PARTITION       the set of conversations that are open or have an outbox
    leases               see `leases`

Only under the first:

    notified:PARTITION   the set of conversations with a control that the partition's owner has not seen
    watermarks           by partition, a `Watermarks`
    partition-counts     the set of partition counts that the topic has had
    known:PARTITION      1 if a release without leases has recovered the partition; read only
"""

from hashlib import sha256
from itertools import count
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

CLUSTER_SHARD_COUNT = 16  # part of the stored format


class KeySpace:
    """`namespaces` has one entry for each shard.

    Args:
        prefix: The value of `--prefix`.
        stage: The stage's name.
        is_cluster: Whether the keys are for Redis Cluster.
    """

    def __init__(self, prefix: str, stage: str, is_cluster: bool) -> None:
        suffixes = (
            [f":{{{_find_hash_tag(shard)}}}" for shard in range(CLUSTER_SHARD_COUNT)] if is_cluster else [""]
        )
        self.namespaces = [f"{prefix}:{stage}{suffix}" for suffix in suffixes]

    def get_namespace(self, conversation: str) -> str:
        """The namespace of the shard that holds `conversation`."""
        return self.namespaces[crc32(conversation.encode()) % len(self.namespaces)]

    def get_conversation_key(self, conversation: str) -> str:
        return f"{self.get_namespace(conversation)}:{{{conversation}}}"

    def get_tombstone_key(self, conversation: str) -> str:
        return f"{self.get_namespace(conversation)}:erased:{sha256(conversation.encode()).hexdigest()}"

    def get_index_key(self, conversation: str, partition: int) -> str:
        """The set of the open conversations of `partition` in the shard of `conversation`."""
        return f"{self.get_namespace(conversation)}:open:{partition}"

    def get_stage_key(self, name: str) -> str:
        """The key `name`, of which the stage has only one."""
        return f"{self.namespaces[0]}:{name}"


def _find_hash_tag(shard: int) -> str:
    """A tag whose slot is in the range of `shard`, so that equal slot ranges get equal numbers of shards."""
    tags = (f"{shard}.{index}" for index in count())
    return next(
        tag
        for tag in tags
        if key_slot(tag.encode()) * CLUSTER_SHARD_COUNT // REDIS_CLUSTER_HASH_SLOTS == shard
    )
