"""`erc-stream train-face`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from erc_services.cli.options.engine import DeviceOption
from erc_services.cli.options.training import OutputDirectoryOption, SeedOption
from erc_services.cli.output.terminal import print_error
from erc_services.cli.output.training import print_bundle_usage, print_fixed_width_rows
from erc_stream.config import DEFAULT_DEVICE
from erc_stream.errors import InputError

_DEFAULT_WIDTHS = (32, 48, 96, 160)


def run_train_face(
    ferplus: Annotated[
        Path, Option(metavar="DIR", help="fer2013new.csv and fer2013.csv; or labels.csv and images.zip.")
    ],
    output_directory: OutputDirectoryOption,
    epochs: Annotated[int, Option(min=1, help="The number of training epochs.")] = 30,
    widths: Annotated[
        list[int] | None,
        Option(
            "--width",
            min=1,
            max=1024,
            help=f"Channels of each convolutional stage. Repeat 2 to 6 times. Default: {_DEFAULT_WIDTHS}.",
        ),
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = DEFAULT_DEVICE,
) -> None:
    """Train a facial expression bundle that ERC_FACE_MODEL=DIR serves."""
    if widths and not 2 <= len(widths) <= 6:
        raise InputError("give --width 2 to 6 times, or leave it out")

    from erc_stream.inference.devices import pick_device
    from erc_stream.models.face.config import FaceConfig
    from erc_stream.training.face.train import train_face_bundle
    from erc_stream.training.face.training_loop import FaceRecipe

    recipe = FaceRecipe(FaceConfig(tuple(widths or _DEFAULT_WIDTHS)), epochs, seed)
    rows = train_face_bundle(
        ferplus, recipe, output_directory, device=pick_device(device), report_progress=print_error
    )
    print_fixed_width_rows(rows, name_width=40, cell_width=14)
    print_bundle_usage(output_directory, "ERC_FACE_MODEL=")
