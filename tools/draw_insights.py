"""Draws docs/insights.png: `python -m tools.draw_insights DATA [EVENTS.jsonl]`. DATA contains `abcd/`.

The engine analyses role-played retail chats from ABCD, so every emotion, cause, group and label is the
product's own. ABCD has no dates or queues. Dates are drawn at random from two weeks, except that chats about
a rejected card fall on the last days; a queue stands for a flow. EVENTS.jsonl caches the engine's output.
"""

import io
import json
import random
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from PIL import Image
from playwright.sync_api import expect

from benchmarks.intent_sets import AbcdChat, read_abcd_chats
from erc_services.history.database import History
from erc_services.history.recording.writer import ReceivedEvent, write_events
from erc_stream.records.chunks import Chunk, EndChunk, TextChunk
from erc_stream.records.events import Event
from tests.services.browser.driver import DashboardDriver, open_chromium

ROOT = Path(__file__).parent.parent
NEW_SUBFLOW, NEW_CHAT_COUNT, NEW_DAY_COUNT = "credit_card", 24, 3
OTHER_CHAT_COUNT = 60
QUEUES_BY_FLOW = {
    "account_access": "accounts",
    "manage_account": "accounts",
    "subscription_inquiry": "accounts",
    "purchase_dispute": "billing",
    "order_issue": "orders",
    "shipping_issue": "delivery",
    "product_defect": "returns",
    "troubleshoot_site": "website",
}


def select_chats(directory: Path) -> list[AbcdChat]:
    """Return the held-out chats of `corpora/labels`, most of which are upset, and some others."""
    held_out_ids = {
        json.loads(line)["id"]
        for split in ("dev", "test")
        for line in (ROOT / f"corpora/labels/abcd-{split}.jsonl").read_text().splitlines()
    }
    chats = [*read_abcd_chats(directory, "dev"), *read_abcd_chats(directory, "train")]
    new_chats = [chat for chat in chats if chat.subflow == NEW_SUBFLOW][:NEW_CHAT_COUNT]
    chats = [chat for chat in chats if chat.subflow != NEW_SUBFLOW]
    others = [chat for chat in chats if chat.id not in held_out_ids][:OTHER_CHAT_COUNT]
    return [*new_chats, *(chat for chat in chats if chat.id in held_out_ids), *others]


def create_chunks(chats: Sequence[AbcdChat]) -> Iterator[Chunk]:
    for chat in chats:
        name, tags = f"chat-{chat.id}", {"queue": QUEUES_BY_FLOW.get(chat.flow, "sales")}
        for role, text in chat.turns:
            yield TextChunk(conversation=name, speaker=role, role=role, text=text, tags=tags)
        yield EndChunk(conversation=name)


def analyze_chats(chats: Sequence[AbcdChat], cache_path: Path) -> list[Event]:
    if not cache_path.exists():
        from erc_stream import Engine

        cache_path.write_bytes(msgspec.json.Encoder().encode_lines(Engine().process(create_chunks(chats))))
    return msgspec.json.Decoder(Event).decode_lines(cache_path.read_bytes())


def store_events(history: History, chats: Sequence[AbcdChat], events: Sequence[Event]) -> None:
    generator, midnight = random.Random(0), datetime.now(UTC).replace(hour=0, minute=0, second=0)
    day_counts = {f"chat-{chat.id}": NEW_DAY_COUNT if chat.subflow == NEW_SUBFLOW else 14 for chat in chats}
    received_events = []
    for name, call_events in groupby(sorted(events, key=get_conversation), get_conversation):
        start = midnight - timedelta(days=generator.uniform(0, day_counts[name]))
        received_events += [ReceivedEvent(event, start.timestamp()) for event in call_events]
    write_events(history, received_events)


def get_conversation(event: Event) -> str:
    return event.conversation


def draw_insights(history: History, path: Path) -> None:
    today = datetime.now(UTC).date()
    with DashboardDriver(history=history) as dashboard, open_chromium() as browser:
        viewport = {"width": 1400, "height": 940}
        page = browser.new_page(viewport=viewport, device_scale_factor=1.5, timezone_id="UTC")
        dates = f"from={today - timedelta(days=7)}&to={today - timedelta(days=1)}"
        page.goto(f"{dashboard.url}#view=insights&period=custom&{dates}")
        expect(page.locator(".day-chart")).to_be_visible(timeout=60_000)
        image = Image.open(io.BytesIO(page.screenshot()))
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def main() -> None:
    chats = select_chats(Path(sys.argv[1]))
    with TemporaryDirectory() as directory, History(Path(directory) / "calls.db", create=True) as history:
        cache_path = Path(sys.argv[2]) if sys.argv[2:] else Path(directory) / "events.jsonl"
        store_events(history, chats, analyze_chats(chats, cache_path))
        draw_insights(history, ROOT / "docs/insights.png")


if __name__ == "__main__":
    main()
