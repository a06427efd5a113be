"""The CPU time that `--history` adds to `serve`, on live calls. It reads Linux's /proc.

python -m benchmarks.history_serve DATA_DIRECTORY [--calls 1 10] [--seconds 40] [--history URL]

Two runs of `serve` differ by more than the effect, so one run's time is split by thread. The history runs in
asyncio's executor, and the whole of those threads' time is attributed to it.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.live_calls import CallLoad, LiveSystem, load_call_audio, run_load, start_serve
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS
from erc_services.history.search import search_calls


def get_cpu_seconds(system: LiveSystem) -> tuple[float, float]:
    """Return the CPU time of the executor's threads in the server's process, and that of all `system`."""
    executor_seconds = sum(
        int((thread / "schedstat").read_text().split()[0]) / 1e9
        for thread in Path(f"/proc/{system.processes[0].pid}/task").iterdir()
        if (thread / "comm").read_text().startswith("asyncio")
    )
    return executor_seconds, system.read_cpu_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--calls", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--history", help="default: a temporary SQLite file")
    arguments = parser.parse_args()
    audio = load_call_audio(arguments.data_directory)
    with TemporaryDirectory() as directory:
        location = os.environ["ERC_HISTORY"] = arguments.history or f"{directory}/history.db"
        with start_serve() as system:
            run_load(system, CallLoad(audio, 4, 4))  # the first run of each model is slow
            for call_count in arguments.calls:
                before = get_cpu_seconds(system)
                run_load(system, CallLoad(audio, call_count, arguments.seconds))
                added, total = (
                    end - start for start, end in zip(before, get_cpu_seconds(system), strict=True)
                )
                print(f"{call_count} calls: {added:.3f} of {total:.1f} CPU s, {added / (total - added):.1%}")
        with History(location) as history:
            hits = search_calls(history, "", ALL_CALLS, limit=10_000)
        print(f"stored: {len(hits)} calls, {sum(hit.call.turn_count for hit in hits)} turns")


if __name__ == "__main__":
    main()
