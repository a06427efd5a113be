"""Running both stages on one live source, in threads of this process."""

from collections.abc import Generator, Iterable, Iterator
from threading import Thread

from erc_stream.pipeline.embedded.analyse_loop import AnalyseLoop
from erc_stream.pipeline.embedded.analyse_runner import AnalyseRunner
from erc_stream.pipeline.embedded.chunk_queue import ChunkQueue, set_default_started_at
from erc_stream.pipeline.embedded.prefetch import THREAD_JOIN_TIMEOUT_SECONDS
from erc_stream.pipeline.embedded.segment_loop import SegmentLoop
from erc_stream.pipeline.embedded.segment_queue import SegmentQueue
from erc_stream.pipeline.embedded.segment_runner import SOURCE_FAILED_REASON, SegmentRunner
from erc_stream.pipeline.scheduling.overload import QueueLimits
from erc_stream.records.chunks import Chunk
from erc_stream.records.events import Event


class LiveRunner:
    """Connects a `SegmentLoop` to an `AnalyseLoop`.

    Args:
        limits: The memory bounds. The source is not read while the chunk queue is full.
        segment_runner: Runs the segment stage.
        analyse_runner: Runs the analyse stage.
        delay_threshold: The delay in seconds at which a conversation gets the `delayed` status.
    """

    def __init__(
        self,
        limits: QueueLimits,
        segment_runner: SegmentRunner,
        analyse_runner: AnalyseRunner,
        delay_threshold: float,
    ) -> None:
        self._limits, self._segments = limits, SegmentQueue(limits)
        self._chunks = ChunkQueue(self._segments.is_blocked)
        self._segment_loop = SegmentLoop(self._chunks, segment_runner, self._segments.put_segments)
        self._analyse_loop = AnalyseLoop(
            self._segments, analyse_runner, self._segment_loop.get_backlogs, delay_threshold
        )
        self._error: BaseException | None = None

    def run(self, source: Iterable[Chunk]) -> Iterator[Event]:
        """Read `source` in a thread, and yield the events. The error of `source` is raised after them."""
        threads = [
            Thread(target=self._run_segment_loop, daemon=True),
            Thread(target=self._read_source, args=(source,), daemon=True),
        ]
        for thread in threads:
            thread.start()
        try:
            for events in self._analyse_loop.run():
                yield from events
        finally:
            self._chunks.abort()
            for thread in threads:
                thread.join(THREAD_JOIN_TIMEOUT_SECONDS)
        if self._error:
            raise self._error

    def _run_segment_loop(self) -> None:
        try:
            self._segment_loop.run()
        except BaseException as error:
            self._error = error
        self._segments.close()

    def _read_source(self, source: Iterable[Chunk]) -> None:
        try:
            for chunk in source:
                self._chunks.put_chunk(set_default_started_at(chunk))
                self._chunks.wait_for_space(self._limits.chunk_bytes)
                if self._chunks.is_aborted:
                    break
            if isinstance(source, Generator):
                source.close()
        except BaseException as error:
            self._error = error
        self._chunks.close(SOURCE_FAILED_REASON if self._error else None)
