"""From an event to the screen, on a wall of 500 live calls in headless Chromium.

python -m benchmarks.wall [--calls 500] [--seconds 30]

Each call has a turn every four seconds, and one is open in the call view. The events are synthetic, so no
model runs. A turn is timed from its publication until the frame that shows it on its card is painted.
"""

import argparse
import asyncio
import random
import time

import numpy as np
from playwright.sync_api import expect

from tests.services.browser.driver import DashboardDriver, open_chromium
from tests.support.event_builder import EventBuilder

_TURN_INTERVAL_SECONDS = 4.0
_INITIAL_TURN_COUNT = 20
_TURN_TEXT = "I have called about this charge three times now and nobody has been able to tell me why"

# A message posted from an animation frame is handled after that frame's paint.
_PAINT_OBSERVER_SCRIPT = """() => {
    window.painted = [];
    new MutationObserver((changes) => {
        const cards = changes.map((change) => change.target).filter((node) => node.matches(".card"));
        const texts = (card) => [".name", ".extent"].map((part) => card.querySelector(part).textContent);
        const shown = cards.map(texts);
        requestAnimationFrame(() => {
            const channel = new MessageChannel();
            channel.port1.onmessage = () => painted.push([Date.now() / 1000, shown]);
            channel.port2.postMessage(null);
        });
    }).observe(document.querySelector(".card-lists"), { childList: true, subtree: true });
}"""


def _add_turn(call: EventBuilder, rng: random.Random) -> None:
    if len(call.turns) % 2 == 0:
        call.add_agent_turn(_TURN_TEXT)
    elif rng.random() < 0.85:
        call.add_turn(_TURN_TEXT, rng.choice(["neutral", "neutral", "joy"]))
    else:
        cause = len(call.turns)
        call.add_turn(_TURN_TEXT, "frustration", causes=[cause]).add_alert(
            rng.choice(["raised", "cleared"]), cause
        )


async def _publish_turns(
    calls: list[EventBuilder], seconds: float, rng: random.Random
) -> dict[tuple[str, int], float]:
    """When each turn was published."""
    published, start_time = {}, time.time()
    for offset_seconds in sorted(
        rng.uniform(0, seconds) for _ in range(round(len(calls) * seconds / _TURN_INTERVAL_SECONDS))
    ):
        await asyncio.sleep(start_time + offset_seconds - time.time())
        call = rng.choice(calls)
        published[call.name, len(call.turns) + 1] = time.time()
        _add_turn(call, rng)
    return published


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=30)
    arguments, rng = parser.parse_args(), random.Random(0)
    with DashboardDriver() as dashboard, open_chromium() as browser:
        publish = dashboard.backend.broadcast.publish
        calls = [
            EventBuilder(f"call-{n}", publish, tags={"queue": f"q{n % 8}"}) for n in range(arguments.calls)
        ]
        for _ in range(_INITIAL_TURN_COUNT):
            dashboard.portal.call(lambda: [_add_turn(call, rng) for call in calls])
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        start_time = time.time()
        page.goto(f"{dashboard.url}#call=call-0")
        expect(page.locator(".card")).to_have_count(len(calls), timeout=60_000)
        print(f"{len(calls)} calls: the page loaded in {time.time() - start_time:.2f} s")
        page.evaluate(_PAINT_OBSERVER_SCRIPT)
        published = dashboard.portal.call(_publish_turns, calls, arguments.seconds, rng)
        page.wait_for_timeout(3_000)
        painted = page.evaluate("painted")

    delays, turns = [], dict.fromkeys((call.name for call in calls), _INITIAL_TURN_COUNT)
    for paint_time, cards in painted:
        for name, extent in cards:
            before, turns[name] = turns[name], int(extent.split()[-2])
            delays += [paint_time - published[name, turn] for turn in range(before + 1, turns[name] + 1)]
    median, p95, p99, maximum = 1000 * np.percentile(delays, [50, 95, 99, 100])
    print(
        f"{len(delays)} of {len(published)} turns shown: median {median:.0f} ms, p95 {p95:.0f} ms, "
        f"p99 {p99:.0f} ms, max {maximum:.0f} ms"
    )


if __name__ == "__main__":
    main()
