"""`erc-stream train-speech`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from erc_services.cli.options.engine import DeviceOption, WhisperOption
from erc_services.cli.options.training import OutputDirectoryOption, SeedOption
from erc_services.cli.output.training import print_bundle_usage
from erc_stream.config import DEFAULT_DEVICE, DEFAULT_WHISPER

_DEFAULT_NOTE = "Default: the shipped bundle's."


def run_train_speech(
    locations: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="Recordings, directories of them, or CSVs of transcribed clips."),
    ],
    *,
    output_directory: OutputDirectoryOption,
    steps: Annotated[int | None, Option(min=1, help=f"Training steps. {_DEFAULT_NOTE}")] = None,
    max_clips: Annotated[
        int | None, Option(min=1, help=f"The size of the random sample to train on. {_DEFAULT_NOTE}")
    ] = None,
    batch_size: Annotated[int | None, Option(min=1, help=f"Clips per step. {_DEFAULT_NOTE}")] = None,
    reference_weight: Annotated[
        float | None, Option(min=0, max=1, help=f"The transcripts' share of the target. {_DEFAULT_NOTE}")
    ] = None,
    language: Annotated[str, Option(help="The language of the speech, unless a CSV names another.")] = "en",
    seed: SeedOption = 0,
    whisper: WhisperOption = DEFAULT_WHISPER,
    device: DeviceOption = DEFAULT_DEVICE,
) -> None:
    """Adapt Whisper to your calls, as a speech bundle that --whisper DIR serves."""
    from rich.console import Console

    from erc_stream.inference.devices import pick_device
    from erc_stream.records.languages import parse_language
    from erc_stream.training.speech.train import train_speech_bundle
    from erc_stream.training.speech.training_loop import SpeechRecipe

    overrides: dict[str, Any] = {
        "steps": steps,
        "max_clips": max_clips,
        "batch_size": batch_size,
        "reference_weight": reference_weight,
    }
    train_speech_bundle(
        locations,
        SpeechRecipe(seed=seed, **{name: value for name, value in overrides.items() if value is not None}),
        output_directory,
        whisper=whisper,
        device=pick_device(device),
        language=parse_language(language),
        report_progress=Console(stderr=True, highlight=False).print,
    )
    print_bundle_usage(output_directory, "--whisper ")
