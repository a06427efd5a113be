"""Write the tables of clips that the shipped speech adapters train on, and synthesise their extra speech.

Requires the `espeak-ng` program.

python -m tools.prepare_speech_data --data DATA_DIRECTORY --out OUTPUT_DIRECTORY
"""

import argparse
import csv
import gzip
import json
import os
import random
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import av

from tools.synthetic_speech import synthesize_speech, synthesize_with_espeak, write_audio_file

Row = tuple[Path, str, str, str]

DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
REPEATED_WORDS = ("no", "yes", "okay", "wait", "stop", "hello", "please", "right", "yeah", "sorry", "why")
# Whisper writes numbers as digits, so a sentence that spells one out is no reference for it.
NUMBER = re.compile(rf"\d|XX|\b({'|'.join(DIGIT_NAMES)}|\w+teen|\w+ty|ten|hundred|thousand|mister)\b", re.I)
PLAIN_SENTENCE = re.compile(r"[A-Z][A-Za-z ,']+[.?!]")
CREMA_CLIP_STRIDE = 5
MULTILINGUAL_ENGLISH_STRIDE = 10
# Each language's BRIGHTER file, and its eSpeak NG voices.
LANGUAGES = {
    "de": ("deu", ["de"]),
    "es": ("esp", ["es", "es-419"]),
    "fr": (None, ["fr-fr", "fr-be"]),
    "pt": ("ptbr", ["pt-br", "pt"]),
}
ESPEAK_VARIANTS = ("m1", "m2", "m3", "m7", "f1", "f2", "f3", "f4", "klatt")


def read_table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))


@cache
def read_duration_seconds(path: Path) -> float:
    with av.open(str(path)) as container:
        return container.duration / av.time_base


def list_recorded_speech(data_directory: Path) -> Iterator[Row]:
    """Only training speakers. CREMA-D adds shouted and tearful speech, and has no reference text."""
    calls, books = data_directory / "harper-valley", data_directory / "librispeech-train"
    for row in read_table(calls / "segments.tsv"):
        text = " ".join(re.sub(r"\[(noise|cough|dogs)]", "", row["text"]).split())
        path = calls / f"{row['call']}-{row['role']}.opus"
        is_usable = row["split"] == "train" and not re.search(r"[\[<~]", text)
        if is_usable and float(row["start"]) < read_duration_seconds(path):  # a few rows lie after the end
            yield path, row["start"], row["end"], text or "[no speech]"
    for row in read_table(books / "transcripts.tsv"):
        yield books / f"{row['id']}.opus", "", "", row["text"]
    acted = [path for path in sorted(data_directory.glob("crema-d/audio/*")) if int(path.name[:4]) % 5 > 1]
    for path in acted[::CREMA_CLIP_STRIDE]:
        yield path, "", "", ""


def read_sentences(data_directory: Path) -> tuple[list[str], list[str]]:
    """Sentences of service calls and complaints, and the most frequent ones of one or two words."""
    texts: list[str] = []
    for path in sorted(data_directory.glob("service-text/natcs/*.jsonl.gz")):
        with gzip.open(path, "rt") as lines:
            texts += [turn["utterance"] for line in lines for turn in json.loads(line)["turns"]]
    with gzip.open(data_directory / "service-text/cfpb/complaints.csv.gz", "rt") as lines:
        texts += [max(row, key=len) for row in csv.reader(lines)]
    counts = Counter(
        sentence
        for text in texts
        for sentence in re.split(r"(?<=[.?!])\s+", text)
        if PLAIN_SENTENCE.fullmatch(sentence) and not NUMBER.search(sentence) and not sentence.isupper()
    )
    sentences = [sentence for sentence in counts if 3 <= len(sentence.split()) <= 16]
    return sentences, [sentence for sentence, _ in counts.most_common() if len(sentence.split()) <= 2][:400]


def generate_scripts(data_directory: Path, rng: random.Random) -> Iterator[tuple[str, str]]:
    """Pairs of what is spoken and what is to be written."""
    sentences, short_sentences = read_sentences(data_directory)
    for text in rng.sample(sentences, 900) + short_sentences:
        yield text, text
    for _ in range(200):
        text = ", ".join([rng.choice(REPEATED_WORDS)] * rng.randint(2, 9)).capitalize() + "."
        text += f" {rng.choice(sentences)}" if rng.random() < 0.7 else ""
        yield text, text
    for _ in range(260):
        digits = [rng.randrange(10)]
        repeat_probability = rng.choice([0.0, 0.5, 0.85])
        while len(digits) < 16:
            digits.append(digits[-1] if rng.random() < repeat_probability else rng.randrange(10))
        sizes = rng.choice([[3], [4], [5], [4, 4], [3, 3, 4], [4, 4, 4, 4]])
        groups = [[digits.pop() for _ in range(size)] for size in sizes]
        prefix = rng.choice(["", "", "It's ", "The number is ", "Okay, that's ", "Sure, it is "])
        suffix = f" {rng.choice(sentences)}" if rng.random() < 0.25 else ""
        spoken = ", ".join(" ".join(DIGIT_NAMES[digit] for digit in group) for group in groups)
        written = "-".join("".join(map(str, group)) for group in groups)
        yield f"{prefix}{spoken}.{suffix}", f"{prefix}{written}.{suffix}"


def synthesize_clips(data_directory: Path, output_directory: Path) -> Iterator[Row]:
    rng = random.Random(0)
    for index, (spoken, written) in enumerate(generate_scripts(data_directory, rng)):
        voice, length_scale = rng.choice(["ljspeech", "john"]), rng.uniform(0.8, 1.2)
        path = output_directory / f"{index}.opus"
        if not path.exists():
            waveform = synthesize_speech(voice, spoken, length_scale=length_scale)
            write_audio_file(path, waveform[None], codec="libopus", options={"b": "20k"})
        yield path, "", "", written


def generate_foreign_scripts(data_directory: Path, language: str, rng: random.Random) -> list[str]:
    written = (Path(__file__).parents[1] / f"corpora/speech/{language}.txt").read_text().splitlines()
    if (name := LANGUAGES[language][0]) is None:
        return written * 2 + [" ".join(rng.sample(written, 2)) for _ in range(160)]
    with (data_directory / f"brighter/train/{name}.csv").open() as lines:
        sentences = [
            part for row in csv.DictReader(lines) for part in re.split(r"(?<=[.?!])\s+", row["text"])
        ]
    plain = [text for text in sentences if re.fullmatch(r"[A-Z](?:[^\W\d]|[ ,]){15,110}[.?!]?", text)]
    return written * 3 + rng.sample(plain, 260)


def synthesize_foreign_clips(data_directory: Path, output_directory: Path) -> Iterator[tuple[Row, str]]:
    """Half is eSpeak NG's own voices, and half Piper's English voices reading its phonemes."""
    rng = random.Random(0)
    for language, (_, espeak_voices) in LANGUAGES.items():
        for index, text in enumerate(generate_foreign_scripts(data_directory, language, rng)):
            path, espeak_voice = output_directory / f"{language}-{index}.opus", rng.choice(espeak_voices)
            if rng.random() < 0.5:
                waveform = synthesize_with_espeak(f"{espeak_voice}+{rng.choice(ESPEAK_VARIANTS)}", text)
            else:
                voice = rng.choice(["ljspeech", "john"])
                waveform = synthesize_speech(voice, text, phoneme_language=espeak_voice.removesuffix("-fr"))
            write_audio_file(path, waveform[None], codec="libopus", options={"b": "20k"})
            yield (path, "", "", text), language


def write_clip_table(path: Path, rows: list[tuple[Row, str]]) -> None:
    with path.open("w", newline="") as table:
        writer = csv.writer(table)
        writer.writerow(["file", "start", "end", "text", "language"])
        for (audio_path, *fields), language in rows:
            writer.writerow([os.path.relpath(audio_path, path.parent), *fields, language])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = [*list_recorded_speech(arguments.data), *synthesize_clips(arguments.data, arguments.out)]
    english = [(row, "en") for row in rows]
    foreign = list(synthesize_foreign_clips(arguments.data, arguments.out))
    write_clip_table(arguments.out / "clips.csv", english)
    write_clip_table(arguments.out / "multilingual.csv", english[::MULTILINGUAL_ENGLISH_STRIDE] + foreign)


if __name__ == "__main__":
    main()
