"""Analysis of the files named on the command line, for `analyze` and `backtest`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from erc_services.cli.engine_loading import load_engine
from erc_services.cli.options.input_files import InputOptions
from erc_services.cli.output.input_reporter import InputReporter
from erc_stream.config import AnalyseConfig
from erc_stream.records.events import Event

if TYPE_CHECKING:
    from erc_stream.engine import Engine


class FileAnalysis:
    """A set of input files, and an engine that is loaded only if one of them needs it.

    Args:
        paths: The command's file arguments.
        input_options: How to read the files.
        config: The engine's models, redaction and alert rules.
        excluded_paths: Files to skip in directories, such as this run's outputs.

    Attributes:
        file_set: The files. Call its `read_saved_events` before `analyze_files`.
        reporter: Has the errors of the files that failed.
    """

    def __init__(
        self,
        paths: list[str] | None,
        input_options: InputOptions,
        config: AnalyseConfig,
        excluded_paths: Sequence[str] = (),
    ) -> None:
        self._config = config
        self.reporter = InputReporter()
        self.file_set = input_options.create_file_set(
            paths, self.reporter, before_media=lambda: self._engine.warm_up(), excluded_paths=excluded_paths
        )

    def analyze_files(self) -> Iterator[Event]:
        """Yield the events of the files that remain in `file_set`."""
        if self.file_set.has_files():
            yield from self._engine.analyze_files(self.file_set, on_error=self.reporter.report_error)

    @cached_property
    def _engine(self) -> Engine:
        return load_engine(self._config)
