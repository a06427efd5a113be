"""The worker that holds a shard's models, and runs the analyse stage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

from erc_services.backends.shards.messages import (
    HEARTBEAT_INTERVAL_SECONDS,
    Events,
    Heartbeat,
    Loss,
    Receiver,
    SegmentBatch,
    Sender,
)
from erc_services.backends.shards.worker import Worker
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.embedded.callbacks import get_live_epoch
from erc_stream.pipeline.embedded.segment_queue import SegmentQueue
from erc_stream.pipeline.scheduling.overload import QueueLimits
from erc_stream.pipeline.scheduling.scheduler import Backlog

if TYPE_CHECKING:
    from erc_stream.pipeline.analyse.loading import AnalyseStageLoader

type LoaderFactory = Callable[[], AnalyseStageLoader]
"""It is called in the worker, so for a child process it must be picklable."""


def create_stage_loader(config: AnalyseConfig) -> AnalyseStageLoader:
    """Import the analyse stage, and return a loader for `config` that has loaded no model yet."""
    from erc_stream.pipeline.analyse.loading import AnalyseStageLoader

    return AnalyseStageLoader(config)


@dataclass
class AnalyseWorker(Worker):
    """Reports the events of the segments that it receives.

    Attributes:
        segment_channels: For each segment worker, its segments, and the reply that blocks conversations.
        limits: The bounds of the segment queue.
        thread_count: The batches to run at once.
        delay_threshold: The delay in seconds at which a conversation gets the `delayed` status.
        stall_timeout: The seconds for which the models may run on one batch.
    """

    segment_channels: list[tuple[Receiver[SegmentBatch], Sender[frozenset[str]]]]
    create_loader: LoaderFactory
    limits: QueueLimits
    thread_count: int
    delay_threshold: float
    stall_timeout: float

    def get_channels(self) -> tuple[list[Sender[Any]], list[Receiver[Any]]]:
        return [pair[1] for pair in self.segment_channels], [pair[0] for pair in self.segment_channels]

    def run_stage(self) -> bool:
        self._queue = SegmentQueue(self.limits, self.thread_count)
        self._chunk_backlogs: list[dict[str, Backlog]] = [{} for _ in self.segment_channels]
        self._drained_indices: set[int] = set()
        self._is_loaded, self._stopped, self._backlog_lock = False, Event(), Lock()
        for index in range(len(self.segment_channels)):
            self.start_thread(partial(self._receive_segments, index))
        self.start_thread(self._send_heartbeats)
        try:
            self._publish_events()
        finally:
            self._stopped.set()
        return not self._queue.is_aborted

    def _publish_events(self) -> None:
        # The server's process imports this module, and should not load the stage's libraries.
        from erc_stream.pipeline.embedded.analyse_loop import AnalyseLoop
        from erc_stream.pipeline.embedded.analyse_runner import AnalyseRunner

        loader = self.create_loader()
        runner = AnalyseRunner(loader.load_stage_for_segments, get_live_epoch, self.report_reject)
        loop = AnalyseLoop(
            self._queue, runner, self._get_chunk_backlogs, self.delay_threshold, self.stall_timeout
        )
        loop.start_loading(partial(self._load_models, loader))
        for events in loop.run():
            self.reports.send(Events(events))

    def _load_models(self, loader: AnalyseStageLoader) -> None:
        loader.load_stage()
        loader.prepare_multilingual_models()
        self._is_loaded = True
        self._send_heartbeat()

    def _get_chunk_backlogs(self) -> dict[str, Backlog]:
        with self._backlog_lock:
            return {name: backlog for backlogs in self._chunk_backlogs for name, backlog in backlogs.items()}

    def _receive_segments(self, index: int) -> None:
        receiver, reply_sender = self.segment_channels[index]
        previous_blocked: frozenset[str] = frozenset()
        for batch in receiver:
            with self._backlog_lock:  # between these two steps, a delayed conversation has no backlog
                self._chunk_backlogs[index] = batch.chunk_backlogs
                self._queue.put_segments(batch.segments, batch.speculative)
            for conversation in self._queue.skip_excess_utterances() if batch.allows_skipping else ():
                self.reports.send(Loss("skip", conversation))
            if (blocked := self._queue.get_blocked_conversations()) != previous_blocked:
                reply_sender.send(previous_blocked := blocked)
            if batch.is_last:
                self._drained_indices.add(index)
                if len(self._drained_indices) == len(self.segment_channels):
                    self._queue.close()
        if index not in self._drained_indices:
            self._queue.abort()

    def _send_heartbeats(self) -> None:
        while not self._stopped.is_set():
            self._send_heartbeat()
            self._stopped.wait(HEARTBEAT_INTERVAL_SECONDS)

    def _send_heartbeat(self) -> None:
        self.reports.send(Heartbeat(self._is_loaded, self._queue.get_backlogs()))
