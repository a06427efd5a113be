"""Readers for the voice bundle's speech datasets, with speaker-disjoint splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from erc_stream.errors import InputError
from erc_stream.media.audio import Samples
from erc_stream.records.segments import MAX_SEGMENT_SECONDS, SAMPLE_RATE
from erc_stream.training.data.conversations import Split
from erc_stream.training.data.recordings import list_audio_files, read_mono, read_utterances
from erc_stream.training.voice.crema_d import LABELS, read_actors, read_votes

_SPLITS: tuple[Split, ...] = ("test", "dev", "train", "train", "train")  # by speaker number modulo 5
_LABEL_BY_EMOTION_CODE = dict(zip(("ANG", "DIS", "FEA", "HAP", "NEU", "SAD"), LABELS, strict=True))


@dataclass(frozen=True)
class SpeechClip:
    """One utterance at 16 kHz. An acted clip has `votes`, the listeners' distribution over `LABELS`."""

    name: str
    source: str
    speaker: str
    split: Split
    samples: Samples
    label: str = "neutral"
    votes: tuple[float, ...] | None = None
    sex: str = ""
    age: int = 0


def read_crema_d(directory: Path) -> list[SpeechClip]:
    """Read CREMA-D from `directory`, in its publisher's layout. Of several formats, WAV is preferred."""
    votes, actors = read_votes(directory), read_actors(directory)
    paths = {
        path.stem: path
        for path in sorted(list_audio_files(directory), key=lambda path: path.suffix == ".wav")
    }
    clips = []
    for name in sorted(paths.keys() & votes.keys()):
        actor, label = name.partition("_")[0], _LABEL_BY_EMOTION_CODE.get(name[9:12])
        if actor not in actors or label is None:
            raise InputError(f"{paths[name]}: its actor or emotion is unknown; use the publisher's files")
        samples = read_mono(paths[name])
        if samples.any():
            clips.append(
                SpeechClip(
                    name, "CREMA-D", actor, _assign_split(actor), samples, label, votes[name], *actors[actor]
                )
            )
    if {(clip.split, clip.label) for clip in clips} != {
        (split, label) for split in _SPLITS for label in LABELS
    }:
        raise InputError(
            f"{directory}: too few clips of CREMA-D; specify the directory that contains all its audio"
        )
    return clips


def read_librispeech(directory: Path) -> list[SpeechClip]:
    """Read the audio files named `SPEAKER-...` at any depth under `directory`, as neutral speech."""
    clips = []
    for path in list_audio_files(directory):
        speaker, samples = path.stem.partition("-")[0], read_mono(path)
        samples = samples[: int(MAX_SEGMENT_SECONDS * SAMPLE_RATE)]
        clips.append(SpeechClip(path.stem, "LibriSpeech", speaker, _assign_split(speaker), samples))
    if not any(clip.split == "train" for clip in clips):
        raise InputError(
            f"{directory}: too few speakers to train on; specify a directory of LibriSpeech's audio"
        )
    return clips


def read_calls(locations: Sequence[Path], *, held_out: bool) -> list[SpeechClip]:
    """Segment the calm calls in `locations` (files or directories) as the engine does.

    With `held_out`, files are assigned alternately to test and dev; otherwise to train.
    """
    paths = [
        path
        for location in locations
        for path in (list_audio_files(location) if location.is_dir() else [location])
    ]
    clips = []
    for index, path in enumerate(paths):
        split = _SPLITS[index % 2] if held_out else "train"
        clips += [
            SpeechClip(
                f"{path.stem}-{segment.number}",
                "calls",
                f"{path.stem}-{segment.speaker}",
                split,
                samples,
            )
            for segment, samples in read_utterances(path)
        ]
    return clips


def _assign_split(speaker: str) -> Split:
    return _SPLITS[(int(speaker) if speaker.isdecimal() else crc32(speaker.encode())) % len(_SPLITS)]
