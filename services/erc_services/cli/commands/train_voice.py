"""`erc-stream train-voice`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from erc_services.cli.options.engine import DeviceOption, WhisperOption
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.training import (
    HeldOutCallsOption,
    NeutralCallsOption,
    OutputDirectoryOption,
    SeedOption,
)
from erc_services.cli.output.training import print_bundle_usage, print_fixed_width_rows
from erc_stream.config import DEFAULT_DEVICE, DEFAULT_WHISPER

_DEFAULT_NOTE = "Default: the shipped bundle's."


@option_group
class _VoiceRecipeOverrides:
    layers: Annotated[
        list[int] | None,
        Option("--layer", min=1, help=f"An encoder layer to use. Can be repeated. {_DEFAULT_NOTE}"),
    ] = None
    passes: Annotated[
        int | None, Option(min=1, help=f"How many times each clip is encoded. {_DEFAULT_NOTE}")
    ] = None
    steps: Annotated[int | None, Option(min=20, help=f"Training steps. {_DEFAULT_NOTE}")] = None
    seed: SeedOption = 0

    def build_recipe_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `VoiceRecipe` for the options that were given."""
        values = {"layers": tuple(sorted(set(self.layers or ()))), "passes": self.passes, "steps": self.steps}
        return {"seed": self.seed} | {name: value for name, value in values.items() if value}


def run_train_voice(
    *,
    crema_d: Annotated[Path, Option(metavar="DIR", help="CREMA-D, in its published layout.")],
    librispeech: Annotated[
        Path, Option(metavar="DIR", help="A subset of LibriSpeech, to train on as neutral.")
    ],
    output_directory: OutputDirectoryOption,
    neutral_calls: NeutralCallsOption = None,
    held_out_calls: HeldOutCallsOption = None,
    overrides: _VoiceRecipeOverrides,
    whisper: WhisperOption = DEFAULT_WHISPER,
    device: DeviceOption = DEFAULT_DEVICE,
) -> None:
    """Train a speech emotion bundle that ERC_VOICE_MODEL=DIR serves."""
    from rich.console import Console

    from erc_stream.inference.devices import pick_device
    from erc_stream.training.voice.train import VoiceDataPaths, train_voice_bundle
    from erc_stream.training.voice.training_loop import VoiceRecipe

    rows = train_voice_bundle(
        VoiceDataPaths(crema_d, librispeech, neutral_calls or (), held_out_calls or ()),
        VoiceRecipe(**overrides.build_recipe_arguments()),
        output_directory,
        whisper=whisper,
        device=pick_device(device),
        report_progress=Console(stderr=True, highlight=False).print,
    )
    print_fixed_width_rows(rows, name_width=50, cell_width=10)
    print_bundle_usage(output_directory, "ERC_VOICE_MODEL=")
