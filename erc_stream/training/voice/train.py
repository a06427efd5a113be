"""The `erc-stream train-voice` pipeline: read speech, train, evaluate and write the model card."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from erc_stream.errors import ModelError
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.models.bundle import write_bundle_metadata
from erc_stream.models.voice import classifier as voice
from erc_stream.models.voice.config import VOICE_BUNDLE, VoiceConfig
from erc_stream.models.weights import write_weights
from erc_stream.training.model_card import Table, write_model_card
from erc_stream.training.output_directory import prepare_output_directory
from erc_stream.training.voice.crema_d import LABELS
from erc_stream.training.voice.datasets import SpeechClip, read_calls, read_crema_d, read_librispeech
from erc_stream.training.voice.examples import build_examples
from erc_stream.training.voice.metrics import evaluate_voice_classifier
from erc_stream.training.voice.model_card import format_voice_card
from erc_stream.training.voice.training_loop import VoiceRecipe, train_head


@dataclass(frozen=True)
class VoiceDataPaths:
    """The locations of the speech datasets. Each call path is a file or a directory."""

    crema_d: Path
    librispeech: Path
    calls: Sequence[Path] = ()
    held_out_calls: Sequence[Path] = ()

    def read_clips(self) -> list[SpeechClip]:
        """Return the clips of all datasets and splits."""
        return [
            *read_crema_d(self.crema_d),
            *read_librispeech(self.librispeech),
            *read_calls(self.calls, held_out=False),
            *read_calls(self.held_out_calls, held_out=True),
        ]


def train_voice_bundle(
    data_paths: VoiceDataPaths,
    recipe: VoiceRecipe,
    output_directory: Path,
    *,
    whisper: str,
    device: str,
    report_progress: Callable[[str], None],
) -> Table:
    """Train a voice bundle, and return the scores in its model card.

    Args:
        data_paths: The speech datasets.
        recipe: The hyperparameters.
        output_directory: A new or empty directory for the bundle.
        whisper: The Whisper model whose encoder the head takes, as a name or a directory.
        device: The torch device.
        report_progress: Receives one line of text per phase.
    """
    prepare_output_directory(output_directory)
    report_progress("reading the audio")
    clips = data_paths.read_clips()
    recognizer = load_recognizer(whisper, device)
    layer_count, identity = recognizer.checkpoint.dimensions.encoder_layers, recognizer.encoder_fingerprint
    if max(recipe.layers) > layer_count:
        raise ModelError(f'Whisper "{whisper}" has {layer_count} layers: choose --layer among them')

    train_clips, examples = [clip for clip in clips if clip.split == "train"], []
    for pass_index in range(recipe.passes):
        report_progress(f"encoding {len(train_clips):,} clips, pass {pass_index + 1} of {recipe.passes}")
        examples += build_examples(train_clips, recognizer, recipe.layers, recipe.seed, pass_index)
    report_progress("fitting")
    head = train_head(examples, recipe)
    config = VoiceConfig(whisper, identity, recipe.layers, len(head.mean), recipe.width)
    write_bundle_metadata(output_directory, config, LABELS, VOICE_BUNDLE)
    write_weights(output_directory / VOICE_BUNDLE.weights_file, head.state_dict())

    report_progress("scoring")
    classifier = voice.VoiceEmotionClassifier(voice.VoiceModel(output_directory, device), recognizer)
    scores = evaluate_voice_classifier(classifier, [clip for clip in clips if clip.split == "test"])
    whisper_name = Path(whisper).name
    card = format_voice_card(recipe, train_clips, scores, whisper=whisper_name, device=device)
    write_model_card(output_directory, card, _build_command(data_paths, recipe, whisper_name))
    return scores


def _build_command(data_paths: VoiceDataPaths, recipe: VoiceRecipe, whisper: str) -> list[Sequence[object]]:
    """Return the command that repeats the run, for `write_model_card`."""
    calls = {"--calls": data_paths.calls, "--held-out-calls": data_paths.held_out_calls}
    return [
        ["erc-stream", "train-voice", "--out", "voice"],
        ["--crema-d", "data/crema-d", "--librispeech", "data/librispeech"],
        [
            argument
            for flag in calls
            for path in calls[flag]
            for argument in (flag, f"data/calls/{path.name}")
        ],
        ["--whisper", whisper, *(argument for layer in recipe.layers for argument in ("--layer", layer))],
        ["--passes", recipe.passes, "--steps", recipe.steps, "--seed", recipe.seed],
    ]
