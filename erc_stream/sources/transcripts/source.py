"""A transcript's rows as conversations, with a report of the rows that were rejected."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.records.chunks import Chunk, EndChunk
from erc_stream.records.fields import Role
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.transcripts.clock import TimeFormat
from erc_stream.sources.transcripts.conversation import Conversation
from erc_stream.sources.transcripts.rows import ReadContext, Row

MAX_OPEN_CONVERSATIONS = 10_000
MAX_BUFFERED_BYTES = 128_000_000
MAX_CONSECUTIVE_ERRORS = 1_000
_ROW_OVERHEAD_BYTES = 1_000
_MAX_ERRORS_NAMED = 3
_MAX_ASSIGNMENTS_NAMED = 3
_MAX_SPEAKERS_NAMED = 6


class TranscriptSource:
    """A transcript as a `erc_stream.sources.files.Source`.

    A regular file is read twice. The first pass finds each conversation's last row, so that the second
    buffers only the open conversations.

    Args:
        input_file: The file.
        read_rows: Returns an iterator over the file's rows. It is called once per pass.
        roles: The roles of each conversation's speakers, in order of appearance.
        context: The options, the default conversation id and the notices.
    """

    is_media = False

    def __init__(
        self,
        input_file: InputFile,
        read_rows: Callable[[], Iterator[Row]],
        roles: Sequence[Role],
        context: ReadContext,
    ) -> None:
        self._input_file, self._read_rows, self._default_name = input_file, read_rows, context.conversation
        self._roles, self._context = roles, context
        self._time_format = TimeFormat(context)
        self._open_conversations: OrderedDict[str, Conversation] = OrderedDict()
        self._ended_names: set[str] = set()
        self._timed_names: set[str] = set()
        self._errors: list[str] = []
        self._unattributed_error: tuple[int, str] | None = None
        self._error_count = self._consecutive_error_count = self._buffered_bytes = self._assignment_count = 0
        self._progress = None if input_file.size is None else 0.0
        self.notices = context.notices

    def get_progress(self) -> float | None:
        return self._progress

    def __iter__(self) -> Iterator[Chunk]:
        last_rows = self._scan_file() if self._input_file.size is not None else {}
        row_count = max(last_rows.values(), default=0)
        failure = None
        try:
            for number, name, row in self._read_named_rows():
                if self._input_file.size is None:
                    self._observe_time(name, row)
                if row.error and not row.get_string("conversation"):
                    self._unattributed_error = number, f"{row.location} was rejected: {row.error}"
                yield from self._add_row(number, name, row)
                if last_rows.get(name) == number:
                    yield from self._end_conversation(name)
                if row_count:
                    self._progress = min(number / row_count, 1.0)
                if self._consecutive_error_count >= MAX_CONSECUTIVE_ERRORS:
                    raise InputError(f"stopped after {MAX_CONSECUTIVE_ERRORS:,} consecutive bad rows")
        except InputError as error:
            failure = str(error)
        for name in list(self._open_conversations):
            yield from self._end_conversation(name, failure and f"the file {failure}")
        self._progress = 1.0
        self._raise_errors(failure)

    def _read_named_rows(self) -> Iterator[tuple[int, str, Row]]:
        """An unparsable row counts as part of the conversation before it."""
        name = self._default_name
        try:
            for number, row in enumerate(self._read_rows(), 1):
                name = row.get_string("conversation") or (name if row.error else self._default_name)
                yield number, name, row
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror}): check that it is still there") from error

    def _scan_file(self) -> dict[str, int]:
        """Return the number of each conversation's last row."""
        last_rows: dict[str, int] = {}
        name, error_count = None, 0
        with suppress(InputError):  # the second pass raises it again
            for number, name, row in self._read_named_rows():
                last_rows[name] = number
                self._observe_time(name, row)
                error_count = error_count + 1 if row.error else 0
                if error_count >= MAX_CONSECUTIVE_ERRORS:
                    return {}
            return last_rows
        last_rows.pop(name or "", None)  # it stays open, and ends as incomplete
        return last_rows

    def _observe_time(self, name: str, row: Row) -> None:
        if start := row.get_string("start"):
            self._time_format.observe_time(start, is_first=name not in self._timed_names)
            self._timed_names.add(name)
        if started_at := row.get_string("started_at"):
            self._time_format.observe_time(started_at, is_first=False)

    def _add_row(self, number: int, name: str, row: Row) -> Iterator[Chunk]:
        if name in self._ended_names:
            if row.get_type() != "end":
                row.error = row.error or "its conversation has ended: keep each conversation's rows together"
                self._record_error(row)
            return
        if name not in self._open_conversations:
            if len(self._open_conversations) >= MAX_OPEN_CONVERSATIONS:
                reason = f"over {MAX_OPEN_CONVERSATIONS:,} conversations were open, so it was ended early"
                yield from self._end_conversation(next(iter(self._open_conversations)), reason)
            self._open_conversations[name] = Conversation(name, self._roles, self._time_format, self._context)
            self._open_conversations[name].first_row_number = number
        self._open_conversations.move_to_end(name)
        self._open_conversations[name].pending_rows.append(row)
        row_bytes = _ROW_OVERHEAD_BYTES + len(row.get_string("text") or "")
        self._open_conversations[name].pending_bytes += row_bytes
        self._buffered_bytes += row_bytes
        is_live = self._input_file.size is None and not self._context.is_document
        if row.get_type() == "end":
            yield from self._flush_conversation(name, is_last=True)
        elif is_live or row.get_type() in ("audio", "video"):
            yield from self._flush_conversation(name, is_last=False)
        elif self._buffered_bytes >= MAX_BUFFERED_BYTES:
            for open_name in list(self._open_conversations):
                yield from self._flush_conversation(open_name, is_last=False)
        elif row.error and len(self._open_conversations[name].pending_rows) >= MAX_CONSECUTIVE_ERRORS:
            yield from self._flush_conversation(name, is_last=False)

    def _flush_conversation(self, name: str, *, is_last: bool) -> Iterator[Chunk]:
        conversation = self._open_conversations[name]
        self._buffered_bytes -= conversation.pending_bytes
        for item in conversation.flush(is_last=is_last):
            if isinstance(item, Row):
                self._record_error(item)
                continue
            self._consecutive_error_count = 0
            if isinstance(item, EndChunk):
                yield from self._close_conversation(name, item)
            else:
                yield item

    def _end_conversation(self, name: str, reason: str | None = None) -> Iterator[Chunk]:
        if name in self._open_conversations:
            yield from self._flush_conversation(name, is_last=True)
        if name in self._open_conversations:
            yield from self._close_conversation(name, EndChunk(conversation=name, incomplete=reason))

    def _close_conversation(self, name: str, end: EndChunk) -> Iterator[EndChunk]:
        conversation = self._open_conversations.pop(name)
        if conversation.has_chunks:
            self._ended_names.add(name)
            self._report_roles(name, conversation)
            reason = end.incomplete or conversation.incomplete
            # A rejected row that names no conversation may belong to any open one, or to the next.
            if self._unattributed_error and self._unattributed_error[0] >= conversation.first_row_number - 1:
                reason = reason or self._unattributed_error[1]
            yield replace(end, incomplete=reason and reason.encode(errors="replace").decode())

    def _report_roles(self, name: str, conversation: Conversation) -> None:
        inferred = conversation.roles.inferred
        if not any(inferred.values()) and not self._roles:
            if len(inferred) > 1:
                message = 'roles are unknown, so every speaker gets emotions: give --role "NAME=agent"'
                self._context.add_notice(message, logging.WARNING)
        elif inferred:
            self._assignment_count += 1
            if self._assignment_count <= _MAX_ASSIGNMENTS_NAMED:
                speakers = list(inferred.items())[:_MAX_SPEAKERS_NAMED]
                roles = ", ".join(f'"{speaker}" is {role or "unknown"}' for speaker, role in speakers)
                basis = conversation.roles.basis
                self._context.add_notice(
                    f'in "{name}", {roles}, from {basis}; --role NAME=ROLE overrides this'
                )

    def _record_error(self, row: Row) -> None:
        self._error_count += 1
        self._consecutive_error_count += 1
        if len(self._errors) < _MAX_ERRORS_NAMED:
            self._errors.append(f"{row.location}: {row.error}")

    def _raise_errors(self, failure: str | None) -> None:
        if (count := self._assignment_count - _MAX_ASSIGNMENTS_NAMED) > 0:
            self._context.add_notice(
                f"roles were inferred in {count:,} more conversation(s): see their turns"
            )
        if self._errors:
            unnamed_count = self._error_count - len(self._errors)
            parts = [*self._errors, unnamed_count and f"and {unnamed_count:,} more", failure]
            raise InputError(f"{self._input_file.label}, {'; '.join(part for part in parts if part)}")
        if failure or not self._ended_names:
            raise self._input_file.create_error(failure or "has no turns: check the export that made it")
