"""The mono calls that the speaker benchmark runs on. None of their speakers is in the training data."""

import csv
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.speech_sets import TELEPHONE_RATE_HZ, read_channels
from erc_stream.media.audio import Samples, to_samples, to_waveform

FRAME_SECONDS = 0.02
_FRAME_SAMPLES = round(FRAME_SECONDS * TELEPHONE_RATE_HZ)


@dataclass(frozen=True)
class ReferenceTurn:
    """`speaker` is a role, or for the second-voice sets `own` or `other`."""

    speaker: str
    start: float
    end: float
    text: str = ""


@dataclass(frozen=True)
class Call:
    """One channel at 8 kHz, and who speaks when."""

    name: str
    samples: Samples
    turns: list[ReferenceTurn]


def mix_channels(channels: list[Samples]) -> Samples:
    length = max(map(len, channels))
    return to_samples(np.mean([np.pad(to_waveform(c), (0, length - len(c))) for c in channels], axis=0))


def read_harper_valley_sides(data_directory: Path) -> dict[str, list[tuple[str, Call]]]:
    """Return each dev call's two sides, the customer's first, with the ids of their speakers."""
    directory = data_directory / "harper-valley"
    rows = defaultdict(list)
    with (directory / "segments.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
            if row["split"] == "dev" and any(word[0] not in "[<" for word in row["text"].split()):
                rows[row["call"], row["role"]].append(row)
    calls = defaultdict(list)
    for (name, side), side_rows in sorted(rows.items(), reverse=True):
        role = "agent" if side == "agent" else "customer"
        turns = [
            ReferenceTurn(role, float(row["start"]), float(row["end"]), row["text"]) for row in side_rows
        ]
        samples = read_channels(directory / f"{name}-{side}.opus")[0]
        calls[name].append((side_rows[0]["speaker_id"], Call(f"{name}-{side}", samples, turns)))
    return calls


def mix_sides(name: str, sides: list[Call]) -> Call:
    return Call(name, mix_channels([side.samples for side in sides]), [t for s in sides for t in s.turns])


def find_speech_frames(samples: Samples) -> np.ndarray:
    """Return whether each frame is within 25 dB of the loud ones, with pauses up to 0.2 s filled."""
    frames = to_waveform(samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES]).reshape(
        -1, _FRAME_SAMPLES
    )
    power = (frames**2).mean(axis=1)
    is_loud = power > np.percentile(power, 97) * 10**-2.5
    dilated = np.convolve(is_loud, np.ones(11), "same") > 0
    return is_loud | (np.convolve(dilated, np.ones(11), "same") > 10.5)


def mix_stereo_call(path: Path, roles: tuple[str, str]) -> Call:
    """Mix a stereo call that has no transcript. Its reference turns come from each channel's level."""
    sides = []
    for role, samples in zip(roles, read_channels(path), strict=True):
        edges = np.flatnonzero(np.diff(find_speech_frames(samples), prepend=False, append=False))
        spans = (edges * FRAME_SECONDS).reshape(-1, 2).tolist()
        sides.append(Call(role, samples, [ReferenceTurn(role, a, b) for a, b in spans if b - a >= 0.15]))
    return mix_sides(path.stem, sides)


def trim_silence(samples: Samples) -> Samples:
    frames = np.flatnonzero(find_speech_frames(samples))
    return samples[frames[0] * _FRAME_SAMPLES : (frames[-1] + 1) * _FRAME_SAMPLES]


def read_librispeech_speakers(data_directory: Path) -> list[list[Samples]]:
    """Return the utterances of each speaker of `librispeech/` who has at least six."""
    paths = defaultdict(list)
    for path in sorted(data_directory.glob("librispeech/*.opus")):
        paths[path.name.partition("-")[0]].append(path)
    return [[trim_silence(read_channels(p)[0]) for p in group] for group in paths.values() if len(group) >= 6]


def read_crema_d_actors(data_directory: Path, remainder: int) -> list[dict[str, list[Samples]]]:
    """Return calm (`NEU`) and angry (`ANG`) clips of each actor whose id is `remainder` modulo 5."""
    actors: dict[str, dict[str, list[Samples]]] = defaultdict(lambda: {"NEU": [], "ANG": []})
    for path in sorted(data_directory.glob("crema-d/audio/*.opus")):
        actor, _, emotion, _ = path.stem.split("_")
        if int(actor) % 5 == remainder and emotion in ("NEU", "ANG") and len(actors[actor][emotion]) < 8:
            actors[actor][emotion].append(trim_silence(read_channels(path)[0]))
    return list(actors.values())


def concatenate_turns(
    name: str, turns: list[tuple[str, Samples]], gap_range_seconds: tuple[float, float], rng: random.Random
) -> Call:
    """Join `turns`, which are (speaker, samples), with random gaps and a noise floor of -66 dBFS."""
    parts, references, position = [], [], 0
    for speaker, samples in turns:
        gap = np.zeros(int(rng.uniform(*gap_range_seconds) * TELEPHONE_RATE_HZ), np.int16)
        start, position = position + len(gap), position + len(gap) + len(samples)
        references.append(ReferenceTurn(speaker, start / TELEPHONE_RATE_HZ, position / TELEPHONE_RATE_HZ))
        parts += [gap, samples]
    waveform = np.pad(to_waveform(np.concatenate(parts)), (0, TELEPHONE_RATE_HZ))
    noise = np.random.default_rng(rng.randrange(1 << 32)).standard_normal(len(waveform), np.float32)
    return Call(name, to_samples(waveform + noise * np.float32(5e-4)), references)


def cut_turns(call: Call) -> list[Samples]:
    """Return the audio of each reference turn of `call`."""
    return [
        call.samples[int(turn.start * TELEPHONE_RATE_HZ) : int(turn.end * TELEPHONE_RATE_HZ)]
        for turn in call.turns
    ]


def insert_second_voice(
    name: str, own: list[Samples], other: list[Samples], gain_db: float, rng: random.Random
) -> Call:
    """Insert the turns `other` at random among `own`, after its first two, `gain_db` over their level."""
    own_level, other_level = (to_waveform(np.concatenate(clips)).std() for clips in (own[:2], other))
    turns = [("own", samples) for samples in own]
    for samples in other:
        scaled = to_samples(to_waveform(samples) * (own_level / other_level * 10 ** (gain_db / 20)))
        turns.insert(rng.randint(min(2, len(turns)), len(turns)), ("other", scaled))
    return concatenate_turns(name, turns, (1.0, 1.5), rng)
