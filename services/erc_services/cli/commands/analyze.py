"""`erc-stream analyze`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from erc_services.cli.file_analysis import FileAnalysis
from erc_services.cli.options.durations import format_duration
from erc_services.cli.options.engine import EngineOptions, RulesOption
from erc_services.cli.options.history import HistoryOptions
from erc_services.cli.options.input_files import FilesArgument, InputOptions
from erc_services.cli.options.output import JsonOption
from erc_services.cli.output.terminal import print_error
from erc_stream.config import DEFAULT_RULES
from erc_stream.records.events import Event


def run_analyze(
    files: FilesArgument = None,
    *,
    as_json: JsonOption = False,
    rules: RulesOption = DEFAULT_RULES,
    input_options: InputOptions,
    report_path: Annotated[
        str,
        Option(
            "--report", envvar="ERC_REPORT", metavar="FILE.html", help="Also write a report, as one page."
        ),
    ] = "",
    csv_path: Annotated[
        str, Option("--csv", envvar="ERC_CSV", metavar="FILE.csv", help="Also write the turns as CSV.")
    ] = "",
    history_options: HistoryOptions,
    engine_options: EngineOptions,
) -> None:
    """Print the emotions and their causes in recorded conversations, or in events saved with --json."""
    from rich.progress import Progress

    from erc_services.cli.output.event_view import create_event_view
    from erc_services.reports.files import write_reports
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
    from erc_stream.pipeline.analyse.replay import replay_events

    view, rule_set = create_event_view(as_json), load_rules(rules)
    history_paths = [
        history_options.history + suffix for suffix in ("", "-wal", "-shm") if history_options.history
    ]
    analysis = FileAnalysis(
        files,
        input_options,
        engine_options.build_config(rule_set),
        excluded_paths=[report_path, csv_path, *history_paths],
    )
    file_set = analysis.file_set
    input_paths = [*file_set.paths, rules, *filter(None, [input_options.manifest]), *history_paths]
    # The progress bar would overwrite JSON on the same terminal.
    hide_progress = not view.console.is_terminal or file_set.has_pipe or (as_json and sys.stdout.isatty())
    with (
        write_reports(report_path, csv_path, input_paths) as reports,
        _record_events(history_options) as record_event,
        Progress(console=view.console, transient=True, disable=hide_progress) as progress,
    ):
        saved_events = file_set.read_saved_events()
        for event in saved_events if rules == DEFAULT_RULES else replay_events(saved_events, rule_set):
            view.show_event(event)
            reports.add_event(event)
            record_event(event)
        if file_set.has_files():
            task = progress.add_task("Loading models", total=None)
            for event in analysis.analyze_files():
                view.show_event(event)
                reports.add_event(event)
                record_event(event)
                completed = min(file_set.get_progress(), 0.99)
                progress.update(task, description="Analysing", total=1, completed=completed)
        for error in analysis.reporter.errors:
            reports.add_input_error(error)
    analysis.reporter.exit_on_errors()


@contextmanager
def _record_events(options: HistoryOptions) -> Iterator[Callable[[Event], None]]:
    """Yield a function that adds an event to the history, if any. Refused calls are reported at the end."""
    if (history := options.open_history()) is None:
        yield lambda event: None
        return
    from erc_services.history.database import get_retention_seconds
    from erc_services.history.recording.files import FileRecorder

    with history:
        with FileRecorder(history) as recorder:
            yield recorder.add_event
        if recorder.expired_keys:
            with history.read() as connection:
                retention = format_duration(get_retention_seconds(connection))
            print_error(
                f"the history did not store {len(recorder.expired_keys):,} of the calls, which began over "
                f"{retention} ago: raise --history-retention to keep them"
            )
        if recorder.erased_keys:
            print_error(
                f"the history did not store {len(recorder.erased_keys):,} of the calls, which were erased"
            )
