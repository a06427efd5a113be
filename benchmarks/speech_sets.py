"""The public speech that the benchmarks run on, read from the directory that `--data` names."""

import argparse
import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from erc_stream.inference.model_cache import fetch_model
from erc_stream.media.audio import Samples, Waveform, decode_samples, resample, to_waveform
from erc_stream.records.segments import MAX_SEGMENT_SECONDS
from tests.support.audio import encode_samples

TELEPHONE_RATE_HZ = 8_000
SPEECH_PAD_SECONDS = 0.2
WHISPER_MODEL_ID = "openai/whisper-base.en"


@dataclass(frozen=True)
class Clip:
    """8 kHz audio and what is said in it. `spans` are the reference utterances, in seconds."""

    name: str
    samples: Samples
    text: str
    spans: list[tuple[float, float]]
    role: str = "customer"
    rate_hz: int = TELEPHONE_RATE_HZ


def parse_data_directory(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds librispeech/ and calls/")
    directory: Path = parser.parse_args().data
    return directory


def read_channels(path: Path) -> list[Samples]:
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("s16p", rate=TELEPHONE_RATE_HZ)
        frames = [out for frame in container.decode(audio=0) for out in resampler.resample(frame)]
    return list(np.concatenate([frame.to_ndarray() for frame in frames], axis=1))


def to_wideband_waveform(samples: Samples) -> Waveform:
    return to_waveform(resample(samples, TELEPHONE_RATE_HZ, 16_000))


def compute_word_error_rate(clips: list[Clip], texts: list[str]) -> float:
    """In percent, after Whisper's own normalisation."""
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normalize = EnglishTextNormalizer(
        json.loads((fetch_model(WHISPER_MODEL_ID) / "normalizer.json").read_text())
    )
    return 100 * jiwer.wer([normalize(clip.text) for clip in clips], list(map(normalize, texts)))


def _read_tsv(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))


def load_car_repair(data_directory: Path) -> list[Clip]:
    sides = zip(("customer", "agent"), read_channels(data_directory / "calls/car-repair.flac"), strict=True)
    return [Clip(role, samples, "", [], role) for role, samples in sides]


def load_librispeech(data_directory: Path) -> list[Clip]:
    clips = []
    for row in _read_tsv(data_directory / "librispeech/transcripts.tsv"):
        samples = read_channels(data_directory / f"librispeech/{row['id']}.opus")[0]
        samples = decode_samples(encode_samples(samples, "mulaw"), "mulaw")
        clips.append(Clip(row["id"], samples, row["text"], [(0.0, len(samples) / TELEPHONE_RATE_HZ)]))
    return clips


def load_harper_valley(data_directory: Path) -> list[Clip]:
    """One clip for each side of a call."""
    clips = []
    for path in sorted((data_directory / "calls/harper-valley").glob("*.flac")):
        call, side = path.stem.split("-")
        texts, spans, role = [], [], "agent" if side == "agent" else "customer"
        for row in _read_tsv(path.with_name(f"{call}.tsv")):
            words = [word for word in row["human_transcript"].split() if word[0] not in "[<"]
            if row["speaker_role"] == side and words:
                start = int(row["start_ms"]) / 1000
                texts.append(" ".join(words))
                spans.append((start, start + int(row["duration_ms"]) / 1000))
        clips.append(Clip(path.stem, read_channels(path)[0], " ".join(texts), spans, role))
    return clips


def load_harper_valley_dev(data_directory: Path, side_count: int | None = None) -> list[Clip]:
    """One clip for each utterance of the dev split: of all call sides, or a seeded sample of `side_count`."""
    directory, clips = data_directory / "harper-valley", []
    rows = [row for row in _read_tsv(directory / "segments.tsv") if row["split"] == "dev"]
    sides = sorted({(row["call"], row["role"]) for row in rows})
    for call, role in random.Random(0).sample(sides, side_count or len(sides)):
        samples = read_channels(directory / f"{call}-{role}.opus")[0]
        for row in rows:
            text = " ".join(word for word in row["text"].split() if word[0] not in "[<")
            start = max(float(row["start"]) - SPEECH_PAD_SECONDS, 0)
            end = float(row["end"]) + SPEECH_PAD_SECONDS
            if (row["call"], row["role"]) == (call, role) and text and end - start < MAX_SEGMENT_SECONDS:
                span = slice(int(start * TELEPHONE_RATE_HZ), int(end * TELEPHONE_RATE_HZ))
                clips.append(Clip(call, samples[span], text, []))
    return clips
