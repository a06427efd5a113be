"""Running the analyse stage on live input, and reporting each conversation's delay."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf

from erc_stream.errors import ModelError
from erc_stream.inference.thread_pool import disable_thread_pool
from erc_stream.pipeline.embedded.analyse_runner import AnalyseRunner, ModelResults
from erc_stream.pipeline.embedded.segment_queue import SegmentQueue
from erc_stream.pipeline.scheduling.overload import get_delay_threshold
from erc_stream.pipeline.scheduling.scheduler import Backlog, Batch
from erc_stream.pipeline.scheduling.utilization import UtilizationMeter
from erc_stream.records.events import Event
from erc_stream.records.segments import Segment

_DELAY_CHECK_INTERVAL_SECONDS = 0.25
_MAX_LOW_UTILIZATION = 0.65  # the share of the recent time in which any job ran


@dataclass(frozen=True)
class _Job:
    """A call of the models, for `conversations`. A speculative one has an empty `batch` and no result."""

    batch: Batch[Segment]
    conversations: list[str]
    start_time: float


class AnalyseLoop:
    """Moves segments from `queue` through the analyse stage.

    The models run in other threads, on up to `queue.concurrency` batches of different conversations. Events
    are numbered in the caller's thread, so delays are reported while the models are busy.

    With a concurrency over 1, a batch stays on its thread, which costs the least CPU time. While there is
    spare capacity, CPU time is traded for latency: a lone batch uses the shared thread pool, and utterances
    are analysed speculatively.

    Args:
        queue: Where the segments arrive.
        runner: Runs the stage.
        get_chunk_backlogs: Returns what each conversation has queued before the segment stage.
        delay_threshold: The delay in seconds at which a conversation gets the `delayed` status.
        stall_timeout: The seconds for which the models may run on one batch. Then `ModelError` is raised.
        executor: Runs the models. By default, a thread pool.
    """

    def __init__(
        self,
        queue: SegmentQueue,
        runner: AnalyseRunner,
        get_chunk_backlogs: Callable[[], Mapping[str, Backlog]],
        delay_threshold: float,
        stall_timeout: float = inf,
        executor: Executor | None = None,
    ) -> None:
        self._queue, self._runner, self._get_chunk_backlogs = queue, runner, get_chunk_backlogs
        self._delay_threshold, self._stall_timeout = delay_threshold, stall_timeout
        self._executor = executor or ThreadPoolExecutor(queue.concurrency, "analyse")
        self._jobs: dict[Future[ModelResults | None], _Job] = {}
        self._meter = UtilizationMeter(queue.clock())
        self._loading: Future[object] | None = None

    def start_loading(self, load_models: Callable[[], object]) -> None:
        """Call `load_models` in a thread. Call this before `run`, which raises its error.

        Until it returns, utterances stay queued and count as delay, and other segments are published.
        """
        executor = ThreadPoolExecutor(1, "load-models")
        self._loading = executor.submit(load_models)
        self._loading.add_done_callback(lambda _: self._queue.changed.set())
        executor.shutdown(wait=False)

    def run(self) -> Iterator[list[Event]]:
        """Yield the events in groups, until the queue is aborted, or closed and empty."""
        try:
            while not self._queue.is_aborted and (self._jobs or not self._queue.is_drained):
                yield from filter(None, self.run_step(_DELAY_CHECK_INTERVAL_SECONDS))
        finally:
            self._executor.shutdown(wait=False)

    def run_step(self, timeout: float) -> Iterator[list[Event]]:
        """Start one job, or else wait up to `timeout` seconds. Yield the delay statuses and new events."""
        queue = self._queue
        queue.changed.clear()
        if self._loading and self._loading.done():
            self._loading.result()
            self._loading = None
        is_loading, has_idle_thread = self._loading is not None, len(self._jobs) < queue.concurrency
        running = {name for job in self._jobs.values() for name in job.conversations}
        batch = queue.take_batch(running, hold_utterances=is_loading) if has_idle_thread else {}
        now = queue.clock()  # one reading, so that the delays of a stalled batch precede its error
        yield self._report_delays(batch, now)
        self._check_stall_timeout(now)
        if batch:
            segments = [entry.item for entries in batch.values() for entry in entries]
            if results := self._runner.take_speculative_results(segments):
                yield self._runner.build_events(results)
            else:
                self._start_job(batch, list(batch), lambda: self._runner.run_models(segments))
        elif not has_idle_thread:
            wait(self._jobs, timeout, FIRST_COMPLETED)
        elif not is_loading and self._has_spare_capacity() and (utterance := queue.take_speculative(running)):
            state = self._runner.copy_state(utterance)
            self._start_job(
                {}, [utterance.conversation], lambda: self._runner.analyse_speculatively(utterance, state)
            )
        elif not (queue.is_aborted or any(map(Future.done, self._jobs))):
            queue.changed.wait(timeout)
        yield from self._finish_jobs()

    def _start_job(
        self, batch: Batch[Segment], conversations: list[str], run_models: Callable[[], ModelResults | None]
    ) -> None:
        def run_and_record() -> ModelResults | None:
            with nullcontext() if uses_pool else disable_thread_pool():
                results = run_models()
            self._queue.record_batch(batch, self._queue.clock() - job.start_time)
            return results

        uses_pool = self._queue.concurrency == 1 or (self._has_spare_capacity() and not self._jobs)
        job = _Job(batch, conversations, self._queue.clock())
        future = self._executor.submit(run_and_record)
        future.add_done_callback(lambda _: self._queue.changed.set())
        self._jobs[future] = job
        self._meter.set_busy(True, job.start_time)

    def _has_spare_capacity(self) -> bool:
        """Whether each conversation has a thread of its own, or else no job runs and few did recently."""
        return self._runner.open_count <= self._queue.concurrency or (
            not self._jobs and self._meter.compute_utilization(self._queue.clock()) < _MAX_LOW_UTILIZATION
        )

    def _finish_jobs(self) -> Iterator[list[Event]]:
        for future in list(filter(Future.done, self._jobs)):
            del self._jobs[future]
            self._meter.set_busy(bool(self._jobs), self._queue.clock())
            if results := future.result():
                yield self._runner.build_events(results)

    def _check_stall_timeout(self, now: float) -> None:
        min_start_time = now - self._stall_timeout
        if any(job.start_time < min_start_time and not future.done() for future, job in self._jobs.items()):
            raise ModelError(
                f"the models did not finish a batch within {self._stall_timeout:g} s: "
                "check the device, and restart"
            )

    def _report_delays(self, next_batch: Batch[Segment], now: float) -> list[Event]:
        """`next_batch` has left the queue, and is about to run."""
        backlogs = {**self._get_chunk_backlogs(), **self._queue.get_backlogs()}
        delays = dict.fromkeys(self._runner.delayed_conversations, 0.0)
        delays |= {name: now - backlog.oldest_arrival_time for name, backlog in backlogs.items()}
        for batch in next_batch, *(job.batch for job in self._jobs.values()):
            delays |= {name: now - entries[0].arrival_time for name, entries in batch.items()}
        events = []
        for name, delay in delays.items():
            threshold = get_delay_threshold(backlogs.get(name), self._delay_threshold)
            events += self._runner.report_delay(name, delay, threshold)
        return events
