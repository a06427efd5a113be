"""Draws docs/dashboard.png: `python -m tools.draw_dashboard`.

The engine analyses the two demo calls, and reads the beginnings of some calls from the service corpus's dev
split. None is ended, so all are live, and one is paused. Every emotion, cause and alert is the model's own.
"""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from PIL import Image
from playwright.sync_api import expect

from erc_stream import Chunk, EndChunk, Engine, Event, PauseChunk, SummaryEvent, TextChunk
from erc_stream.sources.files import open_source
from tests.services.browser.driver import DashboardDriver, open_chromium

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "corpora/service"
CALL_COUNTS_BY_COURSE = {
    "wrong": 3,
    "dips": 2,
    "calm": 5,
}  # so many spoken calls of each, from different trades
TURN_COUNT = 10


def read_rows(name: str) -> list[dict[str, str]]:
    with (CORPUS / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def create_chunks() -> Iterator[Chunk]:
    for name, queue in ("goes-wrong", "billing"), ("calm", "delivery"):
        call = open_source(ROOT / f"erc_stream/demo_calls/{name}.opus", ["customer", "agent"], f"demo-{name}")
        yield from (
            replace(chunk, tags={"queue": queue}) for chunk in call if not isinstance(chunk, EndChunk)
        )
    rows = read_rows("dev.csv")
    speech_calls = [
        row
        for row in read_rows("calls.csv")
        if row["conversation"].startswith("dev") and row["channel"] == "speech"
    ]
    for course, count in CALL_COUNTS_BY_COURSE.items():
        by_trade = {call["trade"]: call for call in speech_calls if call["course"] == course}
        for call in list(by_trade.values())[:count]:
            name, tags = call["conversation"], {"queue": call["trade"]}
            for row in [row for row in rows if row["conversation"] == name][:TURN_COUNT]:
                yield TextChunk(
                    conversation=name, speaker=row["speaker"], role=row["role"], text=row["text"], tags=tags
                )
    yield PauseChunk(conversation=name)


def draw_dashboard(events: list[Event], path: Path) -> None:
    with DashboardDriver() as dashboard, open_chromium() as browser:
        for event in events:
            if not isinstance(event, SummaryEvent):
                dashboard.publish(event)
        page = browser.new_page(viewport={"width": 1600, "height": 975}, device_scale_factor=1.5)
        page.goto(f"{dashboard.url}#call=demo-goes-wrong")
        expect(page.locator(".turn").last).to_be_visible(timeout=60_000)
        image = Image.open(io.BytesIO(page.screenshot()))
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    draw_dashboard(list(Engine().process(create_chunks())), ROOT / "docs/dashboard.png")
