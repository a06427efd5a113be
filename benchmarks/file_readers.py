"""CPU time and memory to read an export of 10,000 and of 100,000 rows, with no model.

    python -m benchmarks.file_readers [--abcd abcd_v1.1.json.gz]

With `--abcd`, it instead scores the check of `--roles` against the words, on ABCD's dev chats.
"""

import argparse
import gzip
import io
import json
import logging
import resource
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from erc_stream.records.chunks import TextChunk
from erc_stream.sources.files import open_source
from erc_stream.sources.input_file import InputFile
from tests.sources.samples import NAMES, ROLES, TEXTS, build_workbook

ROW_COUNTS = (10_000, 100_000)
ROWS_PER_CONVERSATION = 20
HEADER = ["Chat ID", "Timestamp", "Author", "Role", "Message"]


def write_export(path: Path, row_count: int) -> None:
    """Write `row_count` messages in the format of the suffix of `path`."""
    rows = [
        [
            str(index // ROWS_PER_CONVERSATION),
            str(datetime(2027, 1, 1) + timedelta(seconds=20 * index)),
            *(column[index % 4] for column in (NAMES, ROLES, TEXTS)),
        ]
        for index in range(row_count)
    ]
    if path.suffix == ".xlsx":
        path.write_bytes(build_workbook([HEADER, *rows]))
    elif path.suffix == ".csv":
        path.write_text("".join(";".join(row) + "\n" for row in [HEADER, *rows]), "cp1252")
    else:
        messages = [json.dumps(dict(zip(HEADER, row, strict=True))) for row in rows]
        path.write_text("\n".join(messages) if path.suffix == ".jsonl" else f"[{',\n'.join(messages)}]")


def measure_reading(path: Path) -> tuple[int, float, float]:
    """Return the number of turns, the CPU seconds and this process's peak memory in MB (on Linux)."""
    started = process_time()
    turn_count = sum(isinstance(chunk, TextChunk) for chunk in open_source(path))
    return turn_count, process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def score_roles(abcd_path: Path) -> None:
    """Read each chat with anonymous speakers, and with `--roles` in the right and in the wrong order."""
    with gzip.open(abcd_path) as file:
        chats = json.load(file)["dev"]
    names = {"agent": "A", "customer": "B"}
    for label, step in (("right order", 1), ("wrong order", -1)):
        outcomes: Counter[str] = Counter()
        for chat in chats:
            turns = [(role, text) for role, text in chat["original"] if role in names]
            content = json.dumps([{"speaker": names[role], "text": text} for role, text in turns])
            roles = list(dict.fromkeys(role for role, _ in turns))[::step]
            source = open_source(InputFile("chat.json", io.BytesIO(content.encode())), roles)
            role = next(chunk.role for chunk in source if getattr(chunk, "speaker", None) == "B")
            outcomes[{"customer": "right", "agent": "swapped"}.get(role, "unknown")] += 1
        print(f"{label}, {len(chats):,} chats: {dict(outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--abcd", type=Path)
    if abcd_path := parser.parse_args().abcd:
        logging.disable()
        score_roles(abcd_path)
        return
    # A process for each task, so that one's peak memory is not another's.
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for suffix in (".csv", ".jsonl", ".json", ".xlsx"):
            path, cpu_seconds = Path(directory, f"chats{suffix}"), []
            for row_count in ROW_COUNTS:
                pool.submit(write_export, path, row_count).result()
                turn_count, seconds, peak_mb = pool.submit(measure_reading, path).result()
                cpu_seconds.append(seconds)
                print(
                    f"{suffix}: {turn_count:,} turns, {seconds:.2f} CPU s, peak {peak_mb:.0f} MB", flush=True
                )
            print(f"{suffix}: ratio {cpu_seconds[1] / cpu_seconds[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
