"""Write the conversations in an event stream to report files."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from erc_services.conversations.view import ConversationView
from erc_services.reports.output_file import OutputFile, ReportFormat, open_output_files
from erc_services.reports.page import HtmlFormat
from erc_services.reports.table import CsvFormat
from erc_stream.errors import ErcError
from erc_stream.records.events import Event
from erc_stream.records.status import Gap

_MAX_RECENTLY_ENDED_COUNT = 1_000


class ReportWriter:
    """Writes each conversation to every output when it ends. Only open conversations are held in memory."""

    def __init__(self, outputs: Sequence[OutputFile[ReportFormat]]) -> None:
        self._outputs = outputs
        self._views: dict[str, ConversationView] = {}
        self._recently_ended: deque[tuple[str, int]] = deque(maxlen=_MAX_RECENTLY_ENDED_COUNT)
        self.conversation_count = self.input_error_count = 0

    def add_event(self, event: Event) -> None:
        """Apply `event`. A summary writes its conversation to every output."""
        if not self._outputs:
            return
        name = event.conversation
        if name not in self._views:
            if event.seq > 1 and (name, event.epoch) in self._recently_ended:  # a duplicate in saved events
                return
            self.conversation_count += 1
            self._views[name] = ConversationView(name, event.epoch, self.conversation_count)
        self._views[name].add_event(event)
        if self._views[name].summary:
            self._recently_ended.append((name, event.epoch))
            self._write_view(self._views.pop(name))

    def add_input_error(self, error: ErcError | str) -> None:
        """List `error`, which names a file and why all or part of it was not analysed, in the report."""
        self.input_error_count += 1
        message = str(error).encode(errors="replace").decode()  # a file's name need not be valid Unicode
        for output in self._outputs:
            output.write(output.report_format.render_input_error(message))

    def finish(self) -> None:
        """Write the conversations that have had no summary, as incomplete, and then complete the files."""
        for view in self._views.values():
            view.add_gap(Gap("input_incomplete", "the input ended before this conversation did"))
            self._write_view(view)
        for output in self._outputs:
            if self.conversation_count or (self.input_error_count and output.is_new_report):
                output.finish()

    def _write_view(self, view: ConversationView) -> None:
        for output in self._outputs:
            output.write(output.report_format.render_conversation(view))


@contextmanager
def write_reports(report: str, csv: str, inputs: Sequence[str]) -> Iterator[ReportWriter]:
    """Validate the output paths, and yield the writer.

    An existing file is replaced at the end, and stays as it was if the run fails or has no conversation.

    Args:
        report: The path of the HTML report, or "" for none.
        csv: The path of the CSV file, or "" for none.
        inputs: The paths that must not be overwritten. "-" is standard input.
    """
    create_html: Callable[[], ReportFormat] = HtmlFormat
    with open_output_files((report, create_html), (csv, CsvFormat), inputs) as outputs:
        writer = ReportWriter(outputs)
        yield writer
        writer.finish()
