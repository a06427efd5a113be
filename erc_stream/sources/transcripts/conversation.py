"""Converting the rows of one conversation to chunks."""

import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter

from erc_stream.errors import InputError
from erc_stream.records.chunks import Chunk, EndChunk, TextChunk
from erc_stream.records.fields import Role
from erc_stream.sources.transcripts.cleanup import html_to_text, normalize_text
from erc_stream.sources.transcripts.clock import ConversationClock, TimeFormat
from erc_stream.sources.transcripts.role_assigner import RoleAssigner
from erc_stream.sources.transcripts.rows import ReadContext, Row, convert_row_to_chunk


class Conversation:
    """Buffers rows, so that roles, order and the time origin are decided over as many as possible.

    Attributes:
        roles: The speakers' roles.
        pending_rows: The rows that `flush` will convert.
        pending_bytes: An estimate of their size in memory.
        first_row_number: The position in the file of the conversation's first row.
        has_chunks: Whether a chunk was yielded.
        incomplete: Why part of the conversation is missing.
    """

    def __init__(
        self, name: str, roles: Sequence[Role], time_format: TimeFormat, context: ReadContext
    ) -> None:
        self._name, self._context = name, context
        self._clock = ConversationClock(time_format, context)
        self._was_flushed, self._has_listed_roles = False, bool(roles)
        self.roles = RoleAssigner(roles, context.options.speaker_roles)
        self.pending_rows: list[Row] = []
        self.pending_bytes = self.first_row_number = 0
        self.has_chunks = False
        self.incomplete: str | None = None

    def flush(self, *, is_last: bool) -> Iterator[Chunk | Row]:
        """Yield the chunks of the pending rows, and each rejected row. `is_last` marks the final flush."""
        rows, self.pending_rows, self.pending_bytes = self.pending_rows, [], 0
        for row in rows:
            for key in ("text", "speaker", "role"):
                if isinstance(value := row.fields.get(key), str):
                    row.fields[key] = normalize_text(value)
            if isinstance(text := row.fields.get("text"), str):
                row.fields["text"] = html_to_text(text)
        self._clock.convert_times(rows)
        self._drop_shared_ids(rows)
        rows = self._sort_by_time(rows)
        self.roles.observe_rows(rows, is_whole=is_last and not self._was_flushed)
        self._was_flushed = True
        for row in rows:
            try:
                chunk = self._convert_row(row)
            except InputError as error:
                row.error = str(error)
                self.incomplete = self.incomplete or f"{row.location} was rejected: {error}"
                yield row
                if row.get_type() != "pause":
                    continue
                try:  # a pause fails closed: it applies even if its other fields are invalid
                    chunk = convert_row_to_chunk(Row(row.location, {"type": "pause"}), self._name)
                except InputError:
                    continue
            if not isinstance(chunk, TextChunk) or chunk.text:
                self.has_chunks |= not isinstance(chunk, EndChunk)
                yield chunk

    def _convert_row(self, row: Row) -> Chunk:
        if row.error:
            raise InputError(row.error)
        if row.get_type() != "text" or row.get_string("text"):
            role = self.roles.assign_role(row)
            if self._has_listed_roles and not role and not row.get_speaker() and row.get_type() == "text":
                self._context.add_notice("turns name no speaker, so --roles cannot apply", logging.WARNING)
            row.fields |= {"speaker": self.roles.get_name(row) or row.fields.get("speaker"), "role": role}
            if role and not row.fields["speaker"] and row.get_type() == "text":
                row.fields["speaker"] = "speaker"
        else:
            row.fields["role"] = None
        return convert_row_to_chunk(row, self._name)

    def _drop_shared_ids(self, rows: list[Row]) -> None:
        """A repeated id marks a resend. One id on different messages identifies something else."""
        texts: dict[str, str | None] = {}
        for row in rows:
            if (key := row.get_string("id")) and texts.setdefault(
                key, text := row.get_string("text")
            ) != text:
                del row.fields["id"]
                self._context.add_notice(
                    'messages share an "id": if it names the conversation, give --column conversation=id'
                )

    def _sort_by_time(self, rows: list[Row]) -> list[Row]:
        """Some exports list the newest message first, or one speaker after the other."""
        turns = [row for row in rows if not row.error and row.get_string("text")]
        starts = [row.fields.get("start") for row in turns]
        if None in starts or any(row.get_type() != "text" for row in rows):
            return rows
        timed: list[tuple[float, Row]] = [(row.fields["start"], row) for row in turns]
        if all(earlier[0] <= later[0] for earlier, later in pairwise(timed)):
            return rows
        self._context.add_notice("rows are not in order of time, and are sorted")
        if timed[0][0] > timed[-1][0]:  # so that rows with equal times are reversed too
            timed.reverse()
        rest = [row for row in rows if row.error or not row.get_string("text")]
        return [row for _, row in sorted(timed, key=itemgetter(0))] + rest
