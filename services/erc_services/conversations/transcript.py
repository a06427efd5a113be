"""A conversation's numbered lines, with an estimate of their size in memory."""

from collections import deque
from collections.abc import Callable
from itertools import islice
from sys import getsizeof
from typing import Literal

from erc_services.conversations.records import Cause, NoteLine, TranscriptLine, TurnLine

_LINE_OVERHEAD_BYTES = 800
_CAUSE_OVERHEAD_BYTES = 400


class TranscriptBuffer:
    """Only the last line ever changes: a turn's emotion and causes follow it at once."""

    def __init__(self) -> None:
        self.lines: deque[TranscriptLine] = deque()
        self.size_bytes = 0
        self.last_line_number = 0

    @property
    def first_line_number(self) -> int:
        return self.last_line_number + 1 - len(self.lines)

    @property
    def last_line(self) -> TranscriptLine | None:
        return self.lines[-1] if self.lines else None

    def get_lines(self, from_line_number: int) -> list[TranscriptLine]:
        """Return the retained lines whose number is at least `from_line_number`."""
        return list(islice(self.lines, max(from_line_number - self.first_line_number, 0), None))

    def add_line(self, line: TranscriptLine) -> None:
        """Append `line`, whose number must be `last_line_number + 1`."""
        self.lines.append(line)
        self.last_line_number = line.line
        self.size_bytes += _estimate_size_bytes(line)

    def add_note(self, kind: Literal["status", "raised", "cleared"], code: str, text: str) -> None:
        """Append a note. Consecutive `delayed` statuses keep only the latest, since they repeat."""
        last = self.last_line
        if isinstance(last, NoteLine) and (last.kind, last.code) == (kind, code) == ("status", "delayed"):
            self.size_bytes -= _estimate_size_bytes(self.lines.pop())
            self.last_line_number -= 1
        self.add_line(NoteLine(self.last_line_number + 1, kind, code, text))

    def add_cause(self, turn_number: int, cause: Cause) -> None:
        """Add `cause` to the last line, if that is turn `turn_number` and has an emotion."""
        turn = self.last_line
        if isinstance(turn, TurnLine) and turn.turn == turn_number and turn.result:
            self.size_bytes -= _estimate_size_bytes(turn)
            turn.causes.append(cause)
            self.size_bytes += _estimate_size_bytes(turn)

    def update_turns(self, update: Callable[[TurnLine], None]) -> None:
        """Call `update` on each retained turn, which it may modify."""
        for line in self.lines:
            if isinstance(line, TurnLine):
                self.size_bytes -= _estimate_size_bytes(line)
                update(line)
                self.size_bytes += _estimate_size_bytes(line)

    def drop_oldest_line(self) -> None:
        self.size_bytes -= _estimate_size_bytes(self.lines.popleft())


def _estimate_size_bytes(line: TranscriptLine) -> int:
    causes = line.causes if isinstance(line, TurnLine) else []
    cause_bytes = sum(_CAUSE_OVERHEAD_BYTES + getsizeof(cause.quote.text) for cause in causes)
    return _LINE_OVERHEAD_BYTES + getsizeof(line.text) + cause_bytes
