"""`Engine`: the Python API over the embedded runner."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from erc_stream.config import (
    DEFAULT_DELAY_THRESHOLD_SECONDS,
    DEFAULT_DEVICE,
    DEFAULT_IDLE_TIMEOUT_SECONDS,
    DEFAULT_MODEL,
    DEFAULT_RULES,
    DEFAULT_WHISPER,
    AnalyseConfig,
)
from erc_stream.errors import ErcError, InputError
from erc_stream.inference.thread_pool import get_worker_count
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from erc_stream.pipeline.embedded.analyse_runner import AnalyseRunner
from erc_stream.pipeline.embedded.callbacks import ErrorHandler, get_live_epoch
from erc_stream.pipeline.embedded.live import LiveRunner
from erc_stream.pipeline.embedded.prefetch import PrefetchIterator
from erc_stream.pipeline.embedded.segment_runner import SegmentRunner, SpeculativeSegment
from erc_stream.pipeline.embedded.whole_call import WholeCallBuffer
from erc_stream.pipeline.scheduling.overload import QueueLimits
from erc_stream.pipeline.segment.silero_vad import SileroVad
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.chunks import Chunk, validate_chunk
from erc_stream.records.events import Event
from erc_stream.records.fields import Role
from erc_stream.sources.file_set import FileSet
from erc_stream.sources.options import DEFAULT_READ_OPTIONS, ReadOptions
from erc_stream.text.redaction import RedactionConfig

ChunkLike = Chunk | Mapping[str, Any] | str | bytes

_BATCH_SIZE = 96
_FIRST_BATCH_SIZE = 12  # small, so that the first events come early
_MAX_ERROR_MESSAGE_COUNT = 5
_STREAM_LIMITS = QueueLimits(chunk_bytes=64 << 20, segment_bytes=64 << 20)


class Engine:
    """Loads the models once, and analyses any number of conversations in this process.

    The analysis methods return an iterator of events, which does the work as it is read. Bad input does not
    stop the rest: its error is passed to `on_error`, or without one raised as an `InputError` after the
    last event.

    Args:
        model: The emotion and cause model: a shipped bundle's name, or a bundle directory.
        whisper: The ASR model: a Whisper size, a hub id or a directory.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        redact: What to mask. True masks every kind, and False none.
        rules: The alert rules: a TOML file, or "default".
        language: The language of every speaker whose chunks declare none. None detects it.
        multilingual_whisper: The ASR model for other languages than English; see `AnalyseConfig`.
        vocabulary: Product and company names to bias recognition toward. They are not redacted.
        idle_timeout: The seconds without a chunk after which a live conversation times out.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        whisper: str = DEFAULT_WHISPER,
        device: str = DEFAULT_DEVICE,
        *,
        redact: bool | RedactionConfig = True,
        rules: str | Path | RuleSet = DEFAULT_RULES,
        language: str | None = None,
        multilingual_whisper: str | None = None,
        vocabulary: Iterable[str] = (),
        idle_timeout: float = DEFAULT_IDLE_TIMEOUT_SECONDS,
    ) -> None:
        config = AnalyseConfig(
            str(model),
            str(whisper),
            device,
            redact,
            rules,
            language=language,
            multilingual_whisper=multilingual_whisper and str(multilingual_whisper),
            vocabulary=(vocabulary,) if isinstance(vocabulary, str) else tuple(vocabulary),
        )
        self._initialize_state(AnalyseStageLoader(config), idle_timeout)
        self._loader.load_predictor()

    @classmethod
    def from_loader(
        cls, loader: AnalyseStageLoader, idle_timeout: float = DEFAULT_IDLE_TIMEOUT_SECONDS
    ) -> Self:
        """Create an engine that shares the models of `loader`, and loads none of them yet."""
        engine = cls.__new__(cls)
        engine._initialize_state(loader, idle_timeout)
        return engine

    def _initialize_state(self, loader: AnalyseStageLoader, idle_timeout: float) -> None:
        self._loader, self._idle_timeout, self._silero_vad = loader, idle_timeout, SileroVad()

    def warm_up(self) -> None:
        """Load every model now. Otherwise Whisper is loaded at the first speech, which waits for it."""
        self._loader.load_stage()

    def analyze(
        self,
        *paths: str | Path,
        roles: Sequence[Role] = (),
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        manifest: str | Path | None = None,
        on_error: ErrorHandler | None = None,
    ) -> Iterator[Event]:
        """Analyse recorded files, as fast as possible.

        Args:
            paths: Audio, video, transcripts, directories of them, or saved events, which are yielded as
                they are.
            roles: The roles of the channels, or of the speakers in order of appearance.
            options: How to interpret the files.
            manifest: A CSV file that gives each file's start time, roles and tags.
            on_error: Receives each bad file's or row's error.
        """
        with _collect_errors(on_error) as report_error:
            files = FileSet(paths, roles, report_error, self.warm_up, options, manifest=manifest)
            yield from files.read_saved_events()
            yield from self.analyze_files(files, on_error=report_error)

    def analyze_files(self, files: FileSet, *, on_error: ErrorHandler) -> Iterator[Event]:
        """Like `analyze`, for a caller that creates `files` in order to poll their progress."""
        yield from self._run_recorded(files, on_error, low_latency=files.has_pipe)

    def process(
        self, chunks: Iterable[ChunkLike], *, on_error: ErrorHandler | None = None
    ) -> Iterator[Event]:
        """Analyse recorded `chunks`, as fast as possible. The same chunks always give the same events."""
        with _collect_errors(on_error) as report_error:
            yield from self._run_recorded(
                _validate_chunks(chunks, report_error), report_error, low_latency=False
            )

    def stream(
        self,
        chunks: Iterable[ChunkLike],
        *,
        on_error: ErrorHandler | None = None,
        delayed_after: float = DEFAULT_DELAY_THRESHOLD_SECONDS,
    ) -> Iterator[Event]:
        """Analyse live chunks. They are read in a thread, and each event is yielded as soon as it exists.

        Args:
            chunks: The source. It is not read while 64 MiB of it are queued, so nothing is dropped.
            on_error: Receives each bad chunk's error.
            delayed_after: The delay in seconds at which a conversation gets the `delayed` status.
        """
        with _collect_errors(on_error) as report_error:
            segment_runner = SegmentRunner(
                self._create_segment_stage(), get_live_epoch, report_error, get_worker_count()
            )
            analyse_runner = AnalyseRunner(self._loader.load_stage_for_segments, get_live_epoch, report_error)
            runner = LiveRunner(_STREAM_LIMITS, segment_runner, analyse_runner, delayed_after)
            yield from runner.run(_validate_chunks(chunks, report_error))

    def _create_segment_stage(self) -> SegmentStage:
        """One for each run, since its VADs adapt to each speaker and another run may reuse their names."""
        return SegmentStage(self._idle_timeout, self._silero_vad)

    def _run_recorded(
        self, chunks: Iterable[Chunk], on_error: ErrorHandler, *, low_latency: bool
    ) -> Iterator[Event]:
        """Segment in another thread. Unless `low_latency`, wait for full batches, for determinism.

        A shared channel then waits for the end of its call too.
        """
        max_speculating_count = get_worker_count() if low_latency else 0
        segment_runner = SegmentRunner(
            self._create_segment_stage(), lambda: 0, on_error, max_speculating_count
        )
        analyse_runner = AnalyseRunner(self._loader.load_stage_for_segments, lambda: 0, on_error)
        batch_size = _BATCH_SIZE if low_latency else _FIRST_BATCH_SIZE
        whole_calls = WholeCallBuffer()
        with PrefetchIterator(segment_runner.process_chunks(chunks), _BATCH_SIZE) as prefetched:
            while (items := prefetched.take_batch(1 if low_latency else batch_size, batch_size)) is not None:
                if segments := [item for item in items if not isinstance(item, SpeculativeSegment)]:
                    if ready := segments if low_latency else whole_calls.add_segments(segments):
                        yield from analyse_runner.process_segments(ready, is_whole_call=not low_latency)
                elif isinstance(items[-1], SpeculativeSegment):
                    analyse_runner.transcribe_speculatively(items[-1].segment)
                batch_size = _BATCH_SIZE


def _validate_chunks(chunks: Iterable[ChunkLike], on_error: ErrorHandler) -> Iterator[Chunk]:
    for number, chunk in enumerate(chunks, 1):
        try:
            yield validate_chunk(chunk)
        except InputError as error:
            on_error(InputError(f"chunk {number}: {error}"))


@contextmanager
def _collect_errors(on_error: ErrorHandler | None) -> Iterator[ErrorHandler]:
    """Yield `on_error`, or else a handler whose errors are raised as one `InputError` at the end."""
    messages: list[str] = []
    error_count = 0

    def collect_error(error: ErcError) -> None:
        nonlocal error_count
        error_count += 1
        if error_count <= _MAX_ERROR_MESSAGE_COUNT:
            messages.append(str(error))

    yield on_error or collect_error
    if error_count:
        raise InputError(
            "; ".join(messages)
            + (f"; and {error_count - len(messages)} more" if error_count > len(messages) else "")
        )
