"""Transcribe synthetic speech of wording turns: `python tools/transcribe_wording.py INPUT.csv OUTPUT.csv`.

The last turn of each sampled conversation passes through Piper, a random telephone channel and the default
recognizer. A conversation is written if its transcript has a word error. An error can change the meaning, so
review the output against the `source_text` column before training on it. See corpora/wording/README.md.
"""

import argparse
import csv
import re
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from synthetic_speech import synthesize_speech

from erc_stream.config import DEFAULT_WHISPER
from erc_stream.media.audio import Samples, to_samples
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.training.data.audio_augmentation import apply_codec_round_trip, simulate_random_channel

VOICES = ("ljspeech", "john")
# Excludes emoji, masks and digits, whose spoken form differs from the text.
SPEAKABLE_TEXT = re.compile(r"[A-Za-z][A-Za-z ,.?!']{11,64}")
SNR_RANGE_DB = (6, 16)
LENGTH_SCALE_RANGE = (0.7, 0.95)


def read_speakable_conversations(path: Path) -> list[list[dict[str, str]]]:
    """Return the rows of each English conversation in `path` whose last turn matches `SPEAKABLE_TEXT`."""
    with path.open(encoding="utf-8", newline="") as file:
        conversations = [list(rows) for _, rows in groupby(csv.DictReader(file), itemgetter("conversation"))]
    return [
        rows
        for rows in conversations
        if rows[-1]["language"] == "en" and SPEAKABLE_TEXT.fullmatch(rows[-1]["text"])
    ]


def synthesize_noisy_speech(text: str, rng: np.random.Generator) -> Samples:
    """Return `text` as fast speech with white noise, after a random channel and 8 kHz mu-law coding."""
    speech = synthesize_speech(str(rng.choice(VOICES)), text, length_scale=rng.uniform(*LENGTH_SCALE_RANGE))
    noise = rng.standard_normal(len(speech), np.float32) * speech.std()
    samples = to_samples(speech + noise * np.float32(10 ** (-rng.uniform(*SNR_RANGE_DB) / 20)))
    return apply_codec_round_trip(simulate_random_channel(samples, rng), "pcm_mulaw", 8_000, 64_000)


def normalize_text(text: str) -> str:
    """Return the letters and digits of `text`, in lower case."""
    return re.sub(r"\W", "", text.lower())


def main() -> None:
    """Write the sampled conversations whose transcript differs from the source text."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_path", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--count", type=int, default=200, help="the number of turns to synthesize")
    parser.add_argument("--seed", type=int, default=0, help="seeds the sampling and the channel")
    arguments = parser.parse_args()

    conversations = read_speakable_conversations(arguments.input_path)
    if not conversations:
        parser.error(f"{arguments.input_path} has no English turn that matches {SPEAKABLE_TEXT.pattern}")
    rng = np.random.default_rng(arguments.seed)
    recognizer = load_recognizer(DEFAULT_WHISPER, "cpu")
    with arguments.output_path.open("w", buffering=1, encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*conversations[0][0], "source_text"], lineterminator="\n")
        writer.writeheader()
        for index in rng.permutation(len(conversations))[: arguments.count]:
            rows = conversations[index]
            source_text = rows[-1]["text"]
            request = TranscriptionRequest(synthesize_noisy_speech(source_text, rng))
            transcript = recognizer.transcribe([request])[0].text
            if normalize_text(transcript) not in ("", normalize_text(source_text)):
                rows[-1] |= {"text": transcript, "source_text": source_text}
                writer.writerows(row | {"conversation": f"{row['conversation']}-asr"} for row in rows)


if __name__ == "__main__":
    main()
