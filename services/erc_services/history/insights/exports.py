"""A period's insights as a printable HTML file, and its calls as CSV."""

import csv
import io
from typing import Protocol

from erc_services.conversations.spreadsheet import Cell, escape_cell, format_header
from erc_services.history.insights.analysis import AnalyzedCall, PeriodAnalysis
from erc_services.page.document import HtmlDocument, render_json_script

_COLUMNS = (
    *("conversation", "date", "time", "started_at", "queue", "tags", "duration", "turns"),
    *("outcome", "risk", "alerts", "cause", "cause_quote", "cause_turn", "cause_role"),
    *("reason", "recovery_reply", "call"),
)


class InsightsFormat(Protocol):
    """A file is `header`, the rendered analysis, and `footer`."""

    header: str
    footer: str

    def render_analysis(self, analysis: PeriodAnalysis) -> str: ...


class InsightsReportFormat(HtmlDocument):
    """An `InsightsFormat`: the Insights page, without its controls and links."""

    def __init__(self) -> None:
        super().__init__("insights-report.js", ["style.css", "insights.css"])

    def render_analysis(self, analysis: PeriodAnalysis) -> str:
        return render_json_script("insights", analysis.insights)


class CallTableFormat:
    """An `InsightsFormat` with one CSV row per call."""

    header = format_header(_COLUMNS)
    footer = ""

    def render_analysis(self, analysis: PeriodAnalysis) -> str:
        text = io.StringIO()
        csv.DictWriter(text, _COLUMNS).writerows(map(_build_row, analysis.calls))
        return text.getvalue()


def _build_row(call: AnalyzedCall) -> dict[str, Cell]:
    record = call.record
    cells: dict[str, Cell] = {
        "conversation": record.conversation,
        "queue": record.tags.get("queue", "").removeprefix("queue: "),
        "tags": " | ".join(record.tags.values()),
        "duration": round(record.duration, 1) or None,
        "turns": record.turn_count,
        "outcome": record.outcome or "open",
        "risk": record.risk if record.outcome else None,
        "alerts": record.alert_count,
        "reason": record.reason.text if record.reason else None,
        "recovery_reply": record.reply.text if record.reply else None,
        "call": record.key,
    }
    if cause := call.cause:
        cells |= {"cause": call.cause_label, "cause_quote": cause.text}
        cells |= {"cause_turn": cause.turn, "cause_role": cause.role}
    # These are not escaped, since a spreadsheet should convert them.
    times = {"date": f"{call.started_at:%Y-%m-%d}", "time": f"{call.started_at:%H:%M:%S}"}
    times["started_at"] = call.started_at.isoformat(timespec="seconds")
    return {column: escape_cell(cell) for column, cell in cells.items()} | times
