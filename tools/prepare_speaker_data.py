"""Collect the clips that the shipped speaker bundle trains on, named by speaker.

It also writes harper-valley.csv, the transcripts of the training calls, for the role classifier.

python -m tools.prepare_speaker_data --data DATA_DIRECTORY --out OUTPUT_DIRECTORY
"""

import argparse
import csv
import shutil
import wave
from collections import Counter, defaultdict
from pathlib import Path

from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.data.recordings import read_mono

MAX_SPEAKER_SECONDS = 330  # a speaker's further calls are skipped
MIN_CLIP_SECONDS = 0.4
PAD_SECONDS = 0.1


def read_training_rows(directory: Path) -> list[dict[str, str]]:
    """Return the rows of the training split that have words, with tags such as [noise] removed."""
    with (directory / "segments.tsv").open() as table:
        rows = [
            row
            for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
            if row["split"] == "train"
        ]
    for row in rows:
        row["text"] = " ".join(word for word in row["text"].split() if word[0] not in "[<")
    return [row for row in rows if row["text"]]


def write_harper_valley_clips(directory: Path, output_directory: Path) -> None:
    sides = defaultdict(list)
    for row in read_training_rows(directory):
        start, end = float(row["start"]), float(row["end"])
        if end - start >= MIN_CLIP_SECONDS:
            sides[f"{row['call']}-{row['role']}", row["speaker_id"]].append((start, end))
    sample_counts: Counter[str] = Counter()
    for (name, speaker), spans in sides.items():
        if sample_counts[speaker] > MAX_SPEAKER_SECONDS * SAMPLE_RATE:
            continue
        samples = read_mono(directory / f"{name}.opus")
        for index, (start, end) in enumerate(spans):
            clip = samples[
                max(int((start - PAD_SECONDS) * SAMPLE_RATE), 0) : int((end + PAD_SECONDS) * SAMPLE_RATE)
            ]
            if len(clip):
                sample_counts[speaker] += len(clip)
                with wave.open(str(output_directory / f"hv{speaker}-{name}-{index}.wav"), "wb") as file:
                    file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                    file.writeframes(clip.tobytes())


def write_harper_valley_transcripts(directory: Path, output_directory: Path) -> None:
    with (output_directory / "harper-valley.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["conversation", "role", "text"])
        writer.writerows([row["call"], row["role"], row["text"]] for row in read_training_rows(directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds harper-valley/, librispeech-train/ and crema-d/"
    )
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    write_harper_valley_clips(arguments.data / "harper-valley", arguments.out)
    write_harper_valley_transcripts(arguments.data / "harper-valley", arguments.out)
    for path in arguments.data.glob("librispeech-train/*.opus"):
        shutil.copy(path, arguments.out / f"ls{path.name}")
    for path in arguments.data.glob("crema-d/audio/*.opus"):
        if int(path.name[:4]) % 5 > 1:  # the other actors are the dev and test splits
            shutil.copy(path, arguments.out / f"cr{path.name}")


if __name__ == "__main__":
    main()
