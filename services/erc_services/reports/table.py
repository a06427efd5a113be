"""The turns as CSV, for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator

from erc_services.conversations.card import get_incomplete_reason, get_main_cause
from erc_services.conversations.records import NoteLine, TranscriptLine, TurnLine
from erc_services.conversations.spreadsheet import Cell, escape_cell, format_header
from erc_services.conversations.view import ConversationView

_COLUMNS = (
    *("conversation", "turn", "start", "end", "speaker", "role", "text"),
    *("emotion", "confidence", "sentiment", "valence", "inputs"),
    *("causes", "cause_speaker", "cause_text", "alerts_raised", "alerts_cleared", "status", "tags"),
    *("asr_confidence", "outcome", "risk", "incomplete", "language", "cause_quote"),
)


class CsvFormat:
    """A `ReportFormat` with one row per turn."""

    header = format_header(_COLUMNS)
    footer = ""

    def render_conversation(self, view: ConversationView) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS)
        outcome, risk = view.get_assessment()
        conversation_cells: dict[str, Cell] = {
            "conversation": view.name,
            "tags": _join_names(view.tags.values()),
            "outcome": outcome,
            "risk": risk,
            "incomplete": get_incomplete_reason(view, outcome),
        }
        groups = _group_notes_by_turn(view.transcript.lines)
        turns = {turn.turn: turn for turn, _ in groups}
        for turn, notes in groups:
            row = conversation_cells | _make_turn_cells(turn, notes, is_timed=view.duration > 0)
            if (quote := get_main_cause(turn)) and (cause := turns.get(quote.turn)):
                row |= {"cause_speaker": cause.speaker, "cause_text": cause.text}
                row["cause_quote"] = quote.text if quote.is_excerpt else None
            writer.writerow({column: escape_cell(cell) for column, cell in row.items()})
        return text.getvalue()

    def render_input_error(self, message: str) -> str:
        """Every row is a turn, so an input error has none."""
        return ""


def _group_notes_by_turn(lines: Iterable[TranscriptLine]) -> list[tuple[TurnLine, list[NoteLine]]]:
    """Return each turn with the notes that follow it. The first also takes those before it."""
    groups: list[tuple[TurnLine, list[NoteLine]]] = []
    notes: list[NoteLine] = []
    for line in lines:
        if isinstance(line, NoteLine):
            notes.append(line)
        else:
            notes = [] if groups else notes
            groups.append((line, notes))
    return groups


def _make_turn_cells(turn: TurnLine, notes: list[NoteLine], *, is_timed: bool) -> dict[str, Cell]:
    def get_codes(kind: str) -> Iterator[str]:
        return (note.code for note in notes if note.kind == kind)

    cells: dict[str, Cell] = {
        "turn": turn.turn,
        "start": turn.start if is_timed else None,
        "end": turn.end if is_timed else None,
        "speaker": turn.speaker,
        "role": turn.role,
        "text": turn.text,
        "asr_confidence": turn.asr_confidence,
        "language": turn.language,
        "causes": " ".join(str(cause.quote.turn) for cause in turn.causes),
        "alerts_raised": _join_names(get_codes("raised")),
        "alerts_cleared": _join_names(get_codes("cleared")),
        "status": _join_names(get_codes("status")),
    }
    if result := turn.result:
        cells |= {"emotion": result.emotion, "confidence": result.confidence, "valence": result.valence}
        cells |= {"sentiment": result.sentiment, "inputs": " ".join(result.inputs)}
    return cells


def _join_names(names: Iterable[str]) -> str:
    return " | ".join(dict.fromkeys(names))
