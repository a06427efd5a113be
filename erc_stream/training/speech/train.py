"""The `erc-stream train-speech` pipeline: read speech, distil an adapter, and write its bundle."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from erc_stream.errors import InputError
from erc_stream.models.asr.whisper.adapter import SPEECH_BUNDLE, SpeechAdapterConfig
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.models.bundle import write_bundle_metadata
from erc_stream.models.weights import write_weights
from erc_stream.records.languages import ENGLISH
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.data.audio_augmentation import scale_to_peak_db
from erc_stream.training.model_card import write_model_card
from erc_stream.training.output_directory import prepare_output_directory
from erc_stream.training.speech.clips import AsrClip, add_fragments
from erc_stream.training.speech.datasets import read_clips
from erc_stream.training.speech.network import TrainableWhisper
from erc_stream.training.speech.non_speech import generate_non_speech
from erc_stream.training.speech.teacher import Teacher
from erc_stream.training.speech.training_loop import SpeechRecipe, train_adapter

_CLIPS_PER_NON_SPEECH_CLIP = 25
_CARD = """\
# Speech adapter

LoRA of rank {recipe.rank} for the encoder and the cross-attention of Whisper `{whisper}`. With it the
encoder reads only the speech, with no padding to 30 s. The base model is not in this directory, and has its
own licence.

It was trained by self-distillation on {clip_count:,} clips ({minutes:.0f} minutes), on `{device}`, through
random rooms, noise, music and codecs. The weights can retain words of that speech: protect them likewise.
"""


def train_speech_bundle(
    locations: Sequence[Path],
    recipe: SpeechRecipe,
    output_directory: Path,
    *,
    whisper: str,
    device: str,
    language: str = ENGLISH,
    report_progress: Callable[[str], None],
) -> None:
    """Train a speech adapter, and write its bundle.

    Args:
        locations: Speech, as for `read_clips`.
        recipe: The hyperparameters.
        output_directory: A new or empty directory for the bundle.
        whisper: The base model, as a size, a hub name or a directory.
        device: The torch device.
        language: The language of each clip whose row names none.
        report_progress: Receives one line of text per phase.
    """
    prepare_output_directory(output_directory)
    report_progress("reading the audio")
    clips = _sample_clips(read_clips(locations, language), recipe)
    report_progress(f"transcribing {len(clips):,} clips with the teacher")
    recognizer = load_recognizer(whisper, device, use_adapter=False)
    languages = {clip.language for clip in clips if clip.reference != ""}
    if languages - {ENGLISH} and not recognizer.checkpoint.generation_config.is_multilingual:
        raise InputError(f'Whisper "{whisper}" is English-only, and some clips are not: give --whisper small')
    examples = Teacher(recognizer, device, recipe.reference_weight).build_examples(clips)
    no_speech_token = recognizer.checkpoint.generation_config.no_speech_token_id
    if all(example.labels[0] == no_speech_token for example in examples):
        raise InputError("no speech was recognised with confidence: specify other recordings")
    student = TrainableWhisper(recognizer.checkpoint, device)
    student.pooling_layer = student.last_layer // 2
    weights = train_adapter(student, examples, recipe, report_progress)

    # The bundle may be served from another working directory.
    base = str(recognizer.checkpoint.directory.resolve()) if Path(whisper).is_dir() else whisper
    config = SpeechAdapterConfig(base, recognizer.encoder_fingerprint, student.pooling_layer)
    write_bundle_metadata(output_directory, config, (), SPEECH_BUNDLE)
    write_weights(output_directory / SPEECH_BUNDLE.weights_file, weights)
    name, minutes = Path(whisper).name, sum(len(example.samples) for example in examples) / SAMPLE_RATE / 60
    card = _CARD.format(recipe=recipe, whisper=name, clip_count=len(examples), minutes=minutes, device=device)
    command: list[Sequence[object]] = [
        [
            "erc-stream",
            "train-speech",
            *(f"data/{location.name}" for location in locations),
            "--out",
            "speech",
        ],
        ["--whisper", name, "--steps", recipe.steps, "--batch-size", recipe.batch_size],
        ["--reference-weight", recipe.reference_weight],
        ["--language", language, "--max-clips", recipe.max_clips, "--seed", recipe.seed],
    ]
    write_model_card(output_directory, card, command)


def _sample_clips(clips: Sequence[AsrClip], recipe: SpeechRecipe) -> list[AsrClip]:
    rng = np.random.default_rng(recipe.seed)
    clips = add_fragments(clips, rng)
    for _ in range(len(clips) // _CLIPS_PER_NON_SPEECH_CLIP + 1):
        waveform = generate_non_speech(int(rng.uniform(0.3, 8) * SAMPLE_RATE), rng)
        clips.append(AsrClip(scale_to_peak_db(waveform, -6), reference=""))
    return [clips[index] for index in rng.permutation(len(clips))[: recipe.max_clips]]
