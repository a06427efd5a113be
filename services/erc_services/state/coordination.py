"""Exchanging control records and partition watermarks between one stage's workers, through Redis."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from erc_services.errors import LeaseError
from erc_services.state.controls import ControlRecord
from erc_services.state.store import RedisStateStore
from erc_services.state.watermark_store import Watermarks

_HEARTBEAT_SECONDS = 1.0
_WRITE_TIMEOUT_SECONDS = 3.0


@dataclass(frozen=True)
class TopicStatus:
    """The input topic, including other workers' partitions.

    Attributes:
        applied_times: For every partition, the timestamp before which all records are committed.
        resized: Partitions have been added, so a conversation's key may hash to another one.
    """

    applied_times: Mapping[int, float] = field(default_factory=dict)
    resized: bool = False


class WatermarkCoordinator:
    """Keeps a record from overtaking a `pause` that was sent earlier to another partition.

    A worker registers the controls that it has read, and only then publishes its read watermarks. So once
    every partition's watermark has passed a record's timestamp, all earlier controls are in Redis.

    Args:
        store: The stage's store.
        state_ttl_seconds: The lifetime of a registered control.
        has_controls: Whether the stage's topic carries `pause` and `resume`.
        clock: Returns a monotonic time in seconds.

    Attributes:
        read_watermark: The lowest read watermark of all partitions.
    """

    def __init__(
        self,
        store: RedisStateStore,
        state_ttl_seconds: float,
        has_controls: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._store, self._state_ttl_seconds, self._has_controls = store, state_ttl_seconds, has_controls
        self._controls: list[ControlRecord] = []
        self._notified: dict[str, int] = {}
        self._watermarks: dict[int, Watermarks] = {}
        self._resized = False
        self._heartbeat_time = self._outage_end_time = -_WRITE_TIMEOUT_SECONDS
        self.read_watermark = 0.0

    @property
    def is_writable(self) -> bool:
        """Whether Redis has accepted a write recently. A full or read-only Redis still answers `PING`."""
        return self._clock() - self._heartbeat_time < _WRITE_TIMEOUT_SECONDS

    @property
    def writable_seconds(self) -> float:
        """The time since the last Redis outage, during which no worker could register a control."""
        return self._clock() - self._outage_end_time if self.is_writable else 0.0

    def add_control(self, control: ControlRecord) -> None:
        """Queue `control` for registration. Call this before its partition's read watermark passes it."""
        self._controls.append(control)

    def take_notified(self) -> dict[str, int]:
        """Return and clear the conversations with a control from another partition, with home partitions."""
        notified, self._notified = self._notified, {}
        return notified

    def get_topic_status(
        self, local_watermarks: Mapping[int, Watermarks], partition_count: int
    ) -> TopicStatus:
        """The last exchange's result, updated with this worker's `local_watermarks`."""
        watermarks = self._watermarks | dict(local_watermarks)
        return TopicStatus(
            {index: watermarks.get(index, Watermarks()).applied for index in range(partition_count)},
            self._resized,
        )

    async def synchronize_watermarks(
        self, local_watermarks: Mapping[int, Watermarks], partition_count: int, force: bool = False
    ) -> None:
        """Register the controls read so far, publish `local_watermarks`, and read the other workers'.

        Unless `force` is set, Redis is used only once a second if no other worker needs the result.
        If the lease has ended, the controls stay queued, and no watermark passes them.
        """
        leases, control_count = self._store.leases, len(self._controls)
        if local_watermarks:
            leases.committed_time = min(watermarks.applied for watermarks in local_watermarks.values())
        try:
            await self._store.register_controls(self._controls[:control_count], self._state_ttl_seconds)
        except LeaseError:
            return
        del self._controls[:control_count]
        if is_heartbeat_due := self._clock() - self._heartbeat_time >= _HEARTBEAT_SECONDS:
            await leases.renew_lease()  # so that a failover is detected while no record arrives
        is_shared = self._has_controls and 0 < len(local_watermarks) < partition_count
        if force or control_count or is_shared or is_heartbeat_due:
            exchange = await self._store.watermarks.exchange_watermarks(local_watermarks, partition_count)
            self._watermarks, self._resized = exchange.watermarks, exchange.resized
            self._notified |= exchange.notified
        if is_heartbeat_due:
            if not self.is_writable:
                self._outage_end_time = self._clock()
            self._heartbeat_time = self._clock()
        watermarks = self._watermarks | dict(local_watermarks)
        self.read_watermark = min(
            watermarks.get(index, Watermarks()).read for index in range(partition_count)
        )
