"""CPU time and peak memory of `--report` and `--csv`, by the number of conversations.

python -m benchmarks.reports [--conversations 200 2000] [--turns 30]

The events are synthetic, so no model runs. Their creation is not counted in the CPU time.
"""

import argparse
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

from erc_services.reports.files import write_reports
from tests.support.event_builder import EventBuilder

_TEXT = "I have called about this charge three times now and nobody has been able to tell me why"


def write_files(directory: Path, conversation_count: int, turn_count: int) -> float:
    """Return the CPU seconds."""
    creation_seconds, start = 0.0, time.process_time()
    with write_reports(str(directory / "report.html"), str(directory / "turns.csv"), []) as writer:
        for index in range(conversation_count):
            creation_start = time.process_time()
            call = EventBuilder(f"call-{index}", tags={"queue": f"q{index % 8}"}).add_escalation()
            while len(call.turns) < turn_count:
                call.add_agent_turn(_TEXT).add_turn(_TEXT, "frustration", causes=[2])
            call.add_summary()
            creation_seconds += time.process_time() - creation_start
            for event in call.events:
                writer.add_event(event)
    return time.process_time() - start - creation_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, nargs="+", default=[200, 2_000])
    parser.add_argument("--turns", type=int, default=30)
    arguments = parser.parse_args()
    for count in arguments.conversations:
        with TemporaryDirectory() as name:
            directory = Path(name)
            seconds = min(write_files(directory, count, arguments.turns) for _ in range(3))
            tracemalloc.start()
            write_files(directory, count, arguments.turns)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            size_bytes = (directory / "report.html").stat().st_size
        print(
            f"{count} conversations: {seconds:.2f} s of CPU (best of 3), "
            f"peak heap {peak_bytes / 1e6:.1f} MB, report {size_bytes / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    main()
