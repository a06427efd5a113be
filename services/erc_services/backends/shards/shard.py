"""The server's side of one shard: it starts the workers, watches them, and restarts them if one dies."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.process import BaseProcess
from threading import Thread
from time import monotonic
from typing import Protocol

from erc_services.backends.shards.analyse_worker import AnalyseWorker, LoaderFactory
from erc_services.backends.shards.chunk_feed import ChunkFeed
from erc_services.backends.shards.layout import ProcessLayout
from erc_services.backends.shards.messages import (
    Events,
    Exit,
    Heartbeat,
    Loss,
    Receiver,
    Report,
    create_channel,
)
from erc_services.backends.shards.segment_worker import SegmentWorker
from erc_services.backends.shards.worker import Worker, start_worker
from erc_services.errors import ServerError
from erc_stream.config import (
    DEFAULT_DELAY_THRESHOLD_SECONDS,
    DEFAULT_IDLE_TIMEOUT_SECONDS,
    DEFAULT_STALL_TIMEOUT_SECONDS,
)
from erc_stream.errors import ErcError
from erc_stream.inference.thread_pool import get_worker_count
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.scheduling.overload import QueueLimits
from erc_stream.pipeline.scheduling.scheduler import Backlog

# Checks are counted instead of seconds, so that suspending the server does not time out its workers.
_CHECKS_BEFORE_RESTART = 10
_SPECULATING_CONVERSATIONS_PER_THREAD = 8  # with more, copying their states would mostly be wasted
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ShardConfig:
    """The settings of all shards. Times are in seconds.

    Attributes:
        limits: The memory bounds, for all shards together.
        delayed_after: The delay at which a conversation gets the `delayed` status.
        idle_timeout: The time without a chunk after which a conversation times out.
        stall_timeout: The time for which the models may run on one batch. Then the server fails.
        unready_timeout: The time without a worker's heartbeat after which the shard is not ready.
        restart_timeout: The time without a child process's heartbeat after which the shard is restarted.
        arrival_clock: Gives the chunks' arrival times, and drives the segment stage's timers. Delays are
            measured from those times on the monotonic clock.
    """

    layout: ProcessLayout = field(default_factory=ProcessLayout)
    limits: QueueLimits = field(default_factory=QueueLimits)
    delayed_after: float = DEFAULT_DELAY_THRESHOLD_SECONDS
    idle_timeout: float = DEFAULT_IDLE_TIMEOUT_SECONDS
    stall_timeout: float = DEFAULT_STALL_TIMEOUT_SECONDS
    unready_timeout: float = 5.0
    restart_timeout: float = 60.0
    arrival_clock: Callable[[], float] = monotonic

    @property
    def shard_count(self) -> int:
        return max(self.layout.model_process_count, 1)

    @property
    def feed_count(self) -> int:
        """The segment workers of each shard."""
        return max(self.layout.segment_process_count, 1)


class ShardOwner(Protocol):
    """What a shard needs of the backend. Only `allows_skipping` is called outside the event loop."""

    def get_records(self, shard_index: int, feed_index: int) -> list[ConversationRecord]:
        """Return copies of the records of the conversations that are assigned to that segment worker."""

    def handle_report(self, report: Heartbeat | Events | Loss) -> None:
        """Publish or count `report`. A heartbeat has already been applied to its feed."""

    def allows_skipping(self) -> bool:
        """See `QueueLimits.allows_skipping`."""


@dataclass
class _WorkerState:
    name: str
    feed: ChunkFeed | None
    heartbeat_time: float
    heartbeat: Heartbeat = field(default_factory=lambda: Heartbeat(False, {}))
    process: BaseProcess | None = None
    missed_check_count: int = 0
    is_drained: bool = False
    is_dead: bool = False
    error: ErcError | None = None

    @property
    def has_failed(self) -> bool:
        return not self.is_drained and (self.is_dead or self.missed_check_count > _CHECKS_BEFORE_RESTART)


class Shard:
    """Call `start_workers`, run `supervise_workers` as a task, and call `stop_workers` at the end.

    Attributes:
        feeds: One for each segment worker. A restart replaces them.
        was_ready: Whether the current workers have loaded their models.
    """

    def __init__(
        self, index: int, config: ShardConfig, create_loader: LoaderFactory, owner: ShardOwner
    ) -> None:
        self._index, self._config, self._create_loader, self._owner = index, config, create_loader, owner
        self.feeds: list[ChunkFeed] = []
        self.was_ready = False
        self._workers: list[_WorkerState] = []
        self._stop_reason: str | None = None
        self._changed = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        """Whether the models are loaded, and every worker responds."""
        min_time = monotonic() - self._config.unready_timeout
        return self.was_ready and all(worker.heartbeat_time > min_time for worker in self._workers)

    @property
    def queued_bytes(self) -> int:
        """The size of all chunks and segments, including the chunks that no worker has received."""
        segment_bytes = sum(backlog.size_bytes for backlog in self._workers[-1].heartbeat.backlogs.values())
        return segment_bytes + sum(feed.queued_bytes for feed in self.feeds)

    def get_backlogs(self) -> Iterator[Backlog]:
        """Yield each conversation's backlog in each worker, as of the last heartbeats."""
        for worker in self._workers:
            yield from worker.heartbeat.backlogs.values()

    def get_queued_bytes(self, feed_index: int, conversation: str) -> int:
        """The size of the chunks and segments of `conversation`, whose feed is at `feed_index`."""
        backlog = self._workers[-1].heartbeat.backlogs.get(conversation)
        return self.feeds[feed_index].get_queued_bytes(conversation) + (backlog.size_bytes if backlog else 0)

    def start_workers(self) -> None:
        """Start the workers, which continue the conversations that the owner has records of."""
        config, layout, channels = self._config, self._config.layout, []
        self.feeds, self._workers, self.was_ready = [], [], False
        thread_count = layout.thread_count if layout.model_process_count else get_worker_count()
        for feed_index in range(config.feed_count):
            chunk_sender, chunk_receiver = create_channel()
            segment_sender, segment_receiver = create_channel()
            blocked_sender, blocked_receiver = create_channel()
            channels.append((segment_receiver, blocked_sender))
            records = self._owner.get_records(self._index, feed_index)
            self.feeds.append(
                ChunkFeed(chunk_sender, records, self._owner.allows_skipping, config.arrival_clock)
            )
            report_sender, reports = create_channel()
            worker: Worker = SegmentWorker(
                report_sender,
                chunk_receiver,
                segment_sender,
                blocked_receiver,
                config.idle_timeout,
                thread_count * _SPECULATING_CONVERSATIONS_PER_THREAD,
            )
            name = f"segment-{self._index + 1}-{feed_index + 1}"
            self._start_worker(worker, name, reports, self.feeds[-1])
        limits = replace(config.limits, segment_bytes=config.limits.segment_bytes // config.shard_count)
        report_sender, reports = create_channel()
        worker = AnalyseWorker(
            report_sender,
            channels,
            self._create_loader,
            limits,
            layout.thread_count,
            config.delayed_after,
            config.stall_timeout,
        )
        self._start_worker(worker, f"analyse-{self._index + 1}", reports)
        if self._stop_reason:
            self.close(self._stop_reason)

    def close(self, stop_reason: str) -> None:
        """Make the workers drain their queues, and end the open conversations for `stop_reason`."""
        self._stop_reason = stop_reason
        for feed in self.feeds:
            feed.close(stop_reason)

    def stop_workers(self) -> None:
        """Stop the workers at once. Their queues and any reports that have not been handled are lost."""
        for feed in self.feeds:
            feed.abort()
        for worker in self._workers:
            worker.is_dead = True
            if worker.process:
                worker.process.kill()

    async def supervise_workers(self) -> None:
        """Return when the workers have drained their input after `close`.

        Raises:
            ErcError: A worker reported it, or died before the models were loaded.
        """
        interval_seconds = self._config.restart_timeout / _CHECKS_BEFORE_RESTART
        while not all(worker.is_drained for worker in self._workers):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), interval_seconds)
            self._changed.clear()
            for worker in self._workers:
                if worker.error:
                    raise worker.error
                worker.missed_check_count += self.was_ready and worker.process is not None
            if failed := next((worker for worker in self._workers if worker.has_failed), None):
                self._restart_workers(failed)

    def _restart_workers(self, failed: _WorkerState) -> None:
        if not self.was_ready:
            raise ServerError(
                f"the worker {failed.name} ended before the models were loaded: "
                "check the log and the free memory, or lower --model-processes"
            )
        details = {"worker": failed.name, "reason": "ended" if failed.is_dead else "no heartbeat"}
        _log.error("a worker was lost: its shard restarts without its conversations' history", extra=details)
        self.stop_workers()
        self.start_workers()

    def _start_worker(
        self, worker: Worker, name: str, reports: Receiver[Report], feed: ChunkFeed | None = None
    ) -> None:
        """Start a segment worker, which has a `feed`, or the analyse worker."""
        state, loop = _WorkerState(name, feed, monotonic()), asyncio.get_running_loop()
        self._workers.append(state)
        layout = self._config.layout
        process_count, thread_count = (
            (layout.segment_process_count, 1) if feed else (layout.model_process_count, layout.thread_count)
        )
        state.process = start_worker(worker, name, thread_count if process_count else None)
        if state.process:
            _log.info("worker started", extra={"worker": name, "pid": state.process.pid})

        def forward_reports() -> None:
            with suppress(RuntimeError):  # the event loop is closed
                for report in reports:
                    loop.call_soon_threadsafe(self._handle_report, state, report)
                loop.call_soon_threadsafe(self._handle_report, state, None)
            if state.process:
                state.process.join()

        Thread(target=forward_reports, daemon=True).start()

    def _handle_report(self, worker: _WorkerState, report: Report | None) -> None:
        """`report` is None after the worker's last one."""
        if worker.is_dead:
            return
        match report:
            case Heartbeat():
                worker.heartbeat, worker.heartbeat_time, worker.missed_check_count = report, monotonic(), 0
                if worker.feed:
                    worker.feed.apply_heartbeat(report)
                if not self.was_ready and all(state.heartbeat.is_ready for state in self._workers):
                    self.was_ready = True
                    _log.info("models loaded", extra={"shard": self._index + 1})
                self._owner.handle_report(report)
            case Events() | Loss():
                self._owner.handle_report(report)
            case Exit(error=error):
                worker.is_drained, worker.error = error is None, error
                self._changed.set()
            case None:
                worker.is_dead = True
                self._changed.set()
