"""A report's output file: validate its path, spool its text, and replace it atomically."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, Protocol

from erc_services.conversations.view import ConversationView
from erc_services.reports.page import HtmlFormat
from erc_stream.errors import ErcError, InputError

_SIGNATURE_BYTES = 40  # the prefix of a header that identifies an earlier report


class FileFormat(Protocol):
    """The text before and after a file's content."""

    header: str
    footer: str


class ReportFormat(FileFormat, Protocol):
    """A report file is `header`, each conversation in the order of its end, and `footer`."""

    def render_conversation(self, view: ConversationView) -> str: ...

    def render_input_error(self, message: str) -> str: ...


class OutputFile[F: FileFormat]:
    """Spools text to an unlinked file in the directory of `name`, so that a killed process leaves nothing."""

    _spool: BinaryIO

    def __init__(self, name: str, report_format: F) -> None:
        self.report_format, self._name = report_format, name
        self._path = Path(os.path.realpath(name))

    @property
    def is_new_report(self) -> bool:
        return isinstance(self.report_format, HtmlFormat) and not self._path.exists()

    def validate_path(self, inputs: Sequence[str], other_outputs: Sequence[OutputFile[F]]) -> None:
        """Raise `ErcError` if the path is not writable, or is among `inputs` or `other_outputs`."""
        path = self._path
        with self._translate_os_errors():
            with suppress(FileNotFoundError):
                path.stat()  # the checks below would hide any other error, such as too long a name
            if path.is_dir() or self._name.endswith(os.sep):
                raise self._make_error("is a directory: name a file in it")
            if self._name == "-" or (Path(self._name).exists() and not path.is_file()):
                raise self._make_error("is not a regular file: name a file to write")
            if not path.parent.is_dir():
                raise self._make_error("its directory does not exist: create it, or check the path")
            if any(self._is_same_file(name) for name in inputs):
                raise self._make_error("is also an input, and would be overwritten: choose another name")
            if any(self._is_same_file(str(other._path)) for other in other_outputs):
                raise self._make_error("is named for both --report and --csv: give each a file of its own")
            if path.exists() and self._contains_conversation():
                raise self._make_error(
                    "is a recording or a transcript, and would be overwritten: name a new file"
                )

    @contextmanager
    def open(self) -> Iterator[None]:
        """Keep the spool file open for the duration of the block."""
        with self._translate_os_errors():
            self._spool = TemporaryFile(dir=self._path.parent)  # noqa: SIM115
        try:
            self.write(self.report_format.header)
            yield
        finally:
            with suppress(OSError):  # on a full disk, closing repeats the error of the last write
                self._spool.close()

    def write(self, text: str) -> None:
        with self._translate_os_errors():
            self._spool.write(text.encode())

    def finish(self) -> None:
        """Replace the file atomically."""
        self.write(self.report_format.footer)
        temporary_path = self._path.parent / f".erc-stream-{secrets.token_hex(6)}.part"
        try:
            with self._translate_os_errors():
                self._spool.seek(0)
                with temporary_path.open("xb") as file:
                    if self._path.exists():
                        shutil.copymode(self._path, temporary_path)
                    shutil.copyfileobj(self._spool, file)
                temporary_path.replace(self._path)
        finally:
            with suppress(OSError):  # it was renamed, or never created
                temporary_path.unlink()

    def _is_same_file(self, name: str) -> bool:
        """Return whether `name` is this file, through any link, or as standard input if it is "-"."""
        with suppress(OSError):
            other = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat()
            return os.path.samestat(self._path.stat(), other)
        return Path(os.path.realpath(name)) == self._path

    def _contains_conversation(self) -> bool:
        """Detect an input named as the output, as when the shell expands `analyze --csv calls/*.csv`."""
        signature = self.report_format.header.encode()[:_SIGNATURE_BYTES]
        with self._path.open("r+b") as file:  # this mode also checks the write permission
            if file.read(len(signature)) == signature:
                return False
        from erc_stream.sources.files import open_source  # the media libraries are slow to import

        try:
            return next(iter(open_source(self._path)), None) is not None
        except InputError:
            return False

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = (
                f"cannot be written ({error.strerror}): check the path, its permissions and the free space"
            )
            raise self._make_error(reason) from error

    def _make_error(self, reason: str) -> ErcError:
        return ErcError(f"{self._name}: {reason}")


@contextmanager
def open_output_files[F: FileFormat](
    report: tuple[str, Callable[[], F]], csv: tuple[str, Callable[[], F]], inputs: Sequence[str]
) -> Iterator[list[OutputFile[F]]]:
    """Validate the paths of `--report` and `--csv`, and yield the open files of those that are given.

    Args:
        report: The path, or "" for none, and the constructor of its format.
        csv: The same, for the CSV file.
        inputs: The paths that must not be overwritten. "-" is standard input.
    """
    if report[0].lower().endswith(".csv"):
        raise ErcError(f"{report[0]}: --report writes HTML: use --csv for a spreadsheet")
    with ExitStack() as stack:
        outputs: list[OutputFile[F]] = []
        for output in (OutputFile(name, create_format()) for name, create_format in (report, csv) if name):
            output.validate_path(inputs, outputs)
            outputs.append(output)
            stack.enter_context(output.open())
        yield outputs
