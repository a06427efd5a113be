"""`erc-stream train-speaker`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from erc_services.cli.options.engine import DeviceOption
from erc_services.cli.options.training import OutputDirectoryOption, SeedOption
from erc_services.cli.output.training import print_bundle_usage
from erc_stream.config import DEFAULT_DEVICE


def run_train_speaker(
    directories: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="Recordings of one person each, named SPEAKER-ANYTHING."),
    ],
    *,
    output_directory: OutputDirectoryOption,
    steps: Annotated[int | None, Option(min=1, help="Training steps. Default: the shipped bundle's.")] = None,
    seed: SeedOption = 0,
    device: DeviceOption = DEFAULT_DEVICE,
) -> None:
    """Train the model that tells two voices in one channel apart."""
    from rich.console import Console

    from erc_stream.inference.devices import pick_device
    from erc_stream.training.speaker.train import train_speaker_bundle
    from erc_stream.training.speaker.training_loop import SpeakerRecipe

    train_speaker_bundle(
        directories,
        SpeakerRecipe(steps or SpeakerRecipe.steps, seed=seed),
        output_directory,
        device=pick_device(device),
        report_progress=Console(stderr=True, highlight=False).print,
    )
    print_bundle_usage(output_directory, "ERC_SPEAKER_MODEL=")
