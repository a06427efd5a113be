"""Which worker may write each partition's conversations in one shard, and whether writes were lost. No I/O.

Replication is asynchronous, so a promoted replica may lack acknowledged writes. Each worker holds a lease,
whose write count rises with each of its scripts, and remembers the last count that Redis returned.

1. After a failover nobody writes until every lease is verified: its holder finds the count that it expects.
2. A count that is too low, or a lease that its holder does not verify, means a rollback.
3. A rollback ends every lease, and raises `rollback_count`. A conversation that was stored under a lower
   count continues only in a new epoch, and each partition's pauses are rebuilt from Kafka.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from msgspec import Struct


class PartitionEntry(Struct, omit_defaults=True):
    """One partition of the stage's input topic.

    Attributes:
        lease_id: Its latest lease, which may have been revoked. Empty after a rollback.
        committed_time: Every record with an earlier timestamp had been committed under an earlier lease.
        scan_start_time: If it needs recovery, the timestamp from which records may be missing.
    """

    lease_id: str = ""
    committed_time: float = 0.0
    scan_start_time: float | None = None


class LeaseTable(Struct, omit_defaults=True):
    """The stored part of a shard that changes only at a rebalance, a restart or a failover.

    Attributes:
        replication_id: The primary's `master_replid` when the table was written.
        is_replicated: That primary had a replication backlog, so another id may be a replica's.
        lease_count: The number of leases that have been granted.
        unverified_ids: The leases that have not been verified since the last failover.
    """

    replication_id: str = ""
    is_replicated: bool = False
    lease_count: int = 0
    rollback_count: int = 0
    partitions: dict[int, PartitionEntry] = {}
    unverified_ids: set[str] = set()


@dataclass
class Lease:
    """What a worker remembers. `serial` and `rollback_count` are the table's counts when it was granted."""

    id: str
    serial: int
    rollback_count: int
    write_count: int = 0


@dataclass
class ShardLeases:
    """A snapshot of one shard's `leases` key. The methods change it, and the caller writes it back.

    Attributes:
        write_counts: The write count of each valid lease.
        committed_times: For each valid lease, the timestamp before which its partitions have been committed.
    """

    table: LeaseTable
    write_counts: dict[str, int]
    committed_times: dict[str, float]

    def observe_primary(self, replication_id: str, is_replicated: bool, was_promoted: bool) -> None:
        """Record the primary's replication state. A server with no replica restarts without a loss."""
        table = self.table
        if replication_id != table.replication_id and (table.is_replicated or was_promoted):
            table.unverified_ids = {entry.lease_id for entry in table.partitions.values() if entry.lease_id}
        table.replication_id, table.is_replicated = replication_id, is_replicated

    def detect_lost_writes(self, lease: Lease) -> None:
        """Declare a rollback if the shard lacks a write under `lease`, or the write that granted it."""
        table = self.table
        if lease.id in self.write_counts:
            is_lost = self.write_counts[lease.id] < lease.write_count
        else:
            is_lost = table.lease_count < lease.serial and table.rollback_count <= lease.rollback_count
        if is_lost:
            table.rollback_count = max(table.rollback_count, lease.rollback_count)
            self.declare_rollback()

    def declare_rollback(self) -> None:
        table = self.table
        self._revoke_leases(list(self.write_counts))
        # Any partition may carry a `pause` for a conversation of another.
        start_time = min(
            (
                entry.committed_time if entry.scan_start_time is None else entry.scan_start_time
                for entry in table.partitions.values()
            ),
            default=0.0,
        )
        for entry in table.partitions.values():
            entry.lease_id, entry.scan_start_time = "", start_time
        table.rollback_count, table.unverified_ids = table.rollback_count + 1, set()

    def grant_lease(self, partitions: Collection[int], known_partitions: Collection[int]) -> Lease:
        """Revoke the leases of `partitions`, and return a new one for them.

        Args:
            partitions: The worker's assignment.
            known_partitions: Those that a release without leases has recovered.
        """
        table = self.table
        if table.unverified_ids:
            self.declare_rollback()
        for partition in set(partitions) - table.partitions.keys():
            is_known = partition in known_partitions and not table.rollback_count
            table.partitions[partition] = PartitionEntry(scan_start_time=None if is_known else 0.0)
        self._revoke_leases({table.partitions[partition].lease_id for partition in partitions})
        table.lease_count += 1
        lease = Lease(secrets.token_hex(8), table.lease_count, table.rollback_count)
        self.write_counts[lease.id] = 0
        for partition in partitions:
            table.partitions[partition].lease_id = lease.id
        return lease

    def get_scan_start_times(self, lease: Lease) -> dict[int, float]:
        """The `scan_start_time` of each partition of `lease` that needs recovery."""
        return {
            partition: entry.scan_start_time
            for partition, entry in self.table.partitions.items()
            if entry.lease_id == lease.id and entry.scan_start_time is not None
        }

    def finish_recovery(self, lease: Lease) -> None:
        for partition in self.get_scan_start_times(lease):
            self.table.partitions[partition].scan_start_time = None

    def _revoke_leases(self, lease_ids: Collection[str]) -> None:
        for entry in self.table.partitions.values():
            if entry.lease_id in lease_ids:
                entry.committed_time = max(
                    entry.committed_time, self.committed_times.get(entry.lease_id, 0.0)
                )
        for lease_id in lease_ids:
            self.write_counts.pop(lease_id, None)
