"""Runs the demo's second call and draws its output as docs/demo.svg."""

import io
import re
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from erc_services.cli.output.event_view import ReadableView
from erc_stream import Engine

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    console = Console(record=True, width=118, force_terminal=True, highlight=False, file=io.StringIO())
    view = ReadableView(console)
    for event in Engine().analyze(
        ROOT / "erc_stream/demo_calls/goes-wrong.opus", roles=["customer", "agent"]
    ):
        view.show_event(event)
    svg = console.export_svg(title="erc-stream demo", theme=MONOKAI, unique_id="demo")
    # Without the web fonts, the SVG loads nothing from another host.
    (ROOT / "docs/demo.svg").write_text(re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL))
