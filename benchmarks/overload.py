"""`serve` under a flood from one socket, and with more live calls than it can analyse.

python -m benchmarks.overload --data DIRECTORY --calls 120

Set --calls to twice the number that `benchmarks.capacity` shows this machine to hold.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
import numpy as np

from benchmarks.live_calls import (
    PCM_PATH,
    CallLoad,
    LiveSystem,
    load_call_audio,
    open_feed,
    run_load,
    start_serve,
)
from benchmarks.speech_sets import TELEPHONE_RATE_HZ
from erc_stream.media.audio import Samples

_ON_TIME_SECONDS = 2.0
_MARK_SECONDS = 5.0
_ANGRY_TURNS = (
    ("agent", "We lost your payment, but that is your problem. You will have to pay it again."),
    ("customer", "That is ridiculous! How dare you blame me for your mistake!"),
    ("customer", "I am furious! Get me your manager right now!"),
)


async def measure_flood(url: str, audio: Samples, flood_seconds: int) -> None:
    """Send `flood_seconds` of a call at 120 times real time, and then angry turns on another call."""
    samples = np.resize(audio, (flood_seconds * TELEPHONE_RATE_HZ, audio.shape[1]))
    async with aiohttp.ClientSession(url) as http:
        feed = await open_feed(http)
        times: dict[str, float] = {}

        async def watch_cards() -> None:
            async for update in feed.read_updates():
                for card in update["cards"]:
                    if card["name"] == "angry" and card["state"] == "alert":
                        times.setdefault("alert", time.monotonic())
                    if card["name"] == "flood" and card["ended"]:
                        times.setdefault("end", time.monotonic())
                if {"alert", "end"} <= times.keys():
                    return

        watching = asyncio.create_task(watch_cards())
        socket, start_time = await http.ws_connect(f"{PCM_PATH}&conversation=flood"), time.monotonic()
        for second in range(flood_seconds):
            await asyncio.sleep(start_time + second / 120 - time.monotonic())
            await socket.send_bytes(
                samples[second * TELEPHONE_RATE_HZ : (second + 1) * TELEPHONE_RATE_HZ].tobytes()
            )
        await socket.send_json({"type": "end"})
        sent_time = time.monotonic()
        for role, text in _ANGRY_TURNS:
            chunk = {"type": "text", "conversation": "angry", "speaker": role, "role": role, "text": text}
            await http.post("/chunks", json=chunk, raise_for_status=True)
        await watching
    print(
        f"flood of {flood_seconds} s, sent in {sent_time - start_time:.1f} s and analysed in "
        f"{times['end'] - start_time:.1f} s: the other call's alert took {times['alert'] - sent_time:.2f} s",
        flush=True,
    )


def measure_overload(system: LiveSystem, load: CallLoad) -> None:
    """Play `load`, and report the calls that stayed on time and how soon the others were marked."""
    initial_memory_bytes, result = system.read_memory_bytes(), run_load(system, load)
    latencies, first_behind_times = defaultdict(list), {}
    for turn in result.turns:
        latencies[turn.call_index].append(turn.latency)
        if turn.latency >= _MARK_SECONDS:  # an earlier turn needed no mark
            first_behind_times.setdefault(turn.call_index, turn.speech_end_time)
    late_calls = {call for call, values in latencies.items() if max(values) >= _ON_TIME_SECONDS}
    on_time_count = len(latencies) - len(late_calls)
    p95_count = sum(np.percentile(values, 95) < _ON_TIME_SECONDS for values in latencies.values())
    mark_delays = [result.mark_times.get(call, np.inf) - time for call, time in first_behind_times.items()]
    print(
        f"{load.call_count} calls for {load.seconds:g} s: "
        f"{on_time_count} ({on_time_count / load.call_count:.0%}) had "
        f"every turn under {_ON_TIME_SECONDS:g} s, and {p95_count} their p95\n"
        f"{len(result.mark_times)} were marked, and "
        f"{len(late_calls - result.mark_times.keys())} had a later turn and no mark\n"
        f"{len(mark_delays)} fell {_MARK_SECONDS:g} s behind; the slowest mark came "
        f"{max(mark_delays, default=0):.1f} s after the speech\n"
        f"memory: {initial_memory_bytes / 1e6:.0f} MB before, "
        f"{result.peak_memory_bytes / 1e6:.0f} MB at most",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds calls/")
    parser.add_argument("--calls", type=int, default=120, help="live calls; 0 skips this part")
    parser.add_argument("--seconds", type=float, default=120, help="the length of each live call")
    parser.add_argument("--flood-seconds", type=int, default=480, help="0 skips this part")
    arguments = parser.parse_args()
    recordings = load_call_audio(arguments.data)
    with start_serve() as system:
        run_load(system, CallLoad(recordings, 4, 4))  # the first run of each model is slow
        if arguments.flood_seconds:
            asyncio.run(measure_flood(system.gateway_url, recordings[0].samples, arguments.flood_seconds))
        if arguments.calls:
            measure_overload(system, CallLoad(recordings, arguments.calls, arguments.seconds))


if __name__ == "__main__":
    main()
