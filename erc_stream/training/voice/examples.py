"""Training examples for the voice head: Whisper encoder frames of augmented utterances."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from erc_stream.media.audio import Samples
from erc_stream.models.asr.arrays import Array
from erc_stream.models.asr.recognizer import SpeechRecognizer, TranscriptionRequest
from erc_stream.models.voice.head import pool_frames
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.data.audio_augmentation import simulate_clean_channel, simulate_random_channel
from erc_stream.training.voice.datasets import SpeechClip

# Passes alternate between these: (channel simulation, choices for the number of acted clips to concatenate,
# repetitions of each ordinary clip).
_PASS_SETTINGS = (
    (simulate_random_channel, (1, 1, 1, 2, 2, 3, 4, 6), 2),
    (simulate_clean_channel, (1, 1, 2), 1),
)
_LEVEL_FRAME_SAMPLES = SAMPLE_RATE // 50
_BATCH_SIZE = 64


@dataclass(frozen=True)
class VoiceExample:
    """`frames` is [frames, size], in float16. Ordinary speech has no `votes`."""

    frames: NDArray[np.float16]
    speaker: str
    label: str
    votes: NDArray[np.float64] | None


@dataclass(frozen=True)
class FrameExtractor:
    """An `EncoderHead` that returns the pooled frames of `layers`, which are the voice head's input."""

    layers: Sequence[int]

    def classify_utterances(self, states: Sequence[Array]) -> list[NDArray[np.float32]]:
        return [pool_frames(torch.as_tensor(one)).cpu().numpy() for one in states]


def build_examples(
    clips: Sequence[SpeechClip],
    recognizer: SpeechRecognizer,
    layers: Sequence[int],
    seed: int,
    pass_index: int,
) -> list[VoiceExample]:
    """Concatenate, augment and encode `clips` once.

    Args:
        clips: The training clips.
        recognizer: Supplies the Whisper encoder.
        layers: The encoder layers whose states are extracted.
        seed: The run's seed.
        pass_index: Selects the pass's settings and its random concatenations and channels.
    """
    rng, (simulate_channel, group_sizes, ordinary_repeat_count) = (
        np.random.default_rng([seed, pass_index]),
        _PASS_SETTINGS[pass_index % len(_PASS_SETTINGS)],
    )
    examples, clip_groups, frame_extractor = (
        [],
        _group_clips(clips, group_sizes, ordinary_repeat_count, rng),
        FrameExtractor(layers),
    )
    while batch := list(islice(clip_groups, _BATCH_SIZE)):
        utterances = [
            simulate_channel(np.concatenate([_trim_silence(clip.samples, rng) for clip in clip_group]), rng)
            for clip_group in batch
        ]
        transcriptions = recognizer.transcribe(
            [
                TranscriptionRequest(utterance, decode_text=False, encoder_head=frame_extractor)
                for utterance in utterances
            ]
        )
        for clip_group, transcription in zip(batch, transcriptions, strict=True):
            assert transcription.head_output is not None
            votes = (
                np.mean([clip.votes or () for clip in clip_group], axis=0) if clip_group[0].votes else None
            )
            examples.append(
                VoiceExample(
                    transcription.head_output.astype(np.float16),
                    clip_group[0].speaker,
                    clip_group[0].label,
                    votes,
                )
            )
    return examples


def _group_clips(
    clips: Sequence[SpeechClip], group_sizes: Sequence[int], ordinary_repeat_count: int, rng: Generator
) -> Iterator[list[SpeechClip]]:
    """Group an actor's clips of one emotion, since otherwise every long utterance would be neutral."""
    clips_by_actor_and_label: defaultdict[tuple[str, str], list[SpeechClip]] = defaultdict(list)
    for clip in clips:
        if clip.votes:
            clips_by_actor_and_label[clip.speaker, clip.label].append(clip)
        else:
            yield from [[clip]] * ordinary_repeat_count
    for actor_clips in clips_by_actor_and_label.values():
        shuffled = (actor_clips[index] for index in rng.permutation(len(actor_clips)))
        while clip_group := list(islice(shuffled, rng.choice(group_sizes))):
            yield clip_group


def _trim_silence(samples: Samples, rng: Generator) -> Samples:
    """Trim to the speech with random margins, so that an actor's leading silence is not a feature."""
    power = np.add.reduceat(samples.astype(np.float32) ** 2, np.arange(0, len(samples), _LEVEL_FRAME_SAMPLES))
    levels = 10 * np.log10(power + 1)
    noise_floor = np.percentile(levels, 10)
    speech_frames = np.flatnonzero(levels >= noise_floor + 0.35 * (levels.max() - noise_floor))
    leading_frames, trailing_frames = rng.integers(5, 25, 2)
    return samples[
        max(int(speech_frames[0] - leading_frames), 0) * _LEVEL_FRAME_SAMPLES : (
            speech_frames[-1] + trailing_frames
        )
        * _LEVEL_FRAME_SAMPLES
    ]
