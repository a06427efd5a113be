"""`erc-stream train-roles`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from erc_services.cli.options.training import OutputDirectoryOption
from erc_services.cli.output.training import print_bundle_usage


def run_train_roles(
    paths: Annotated[
        list[Path], Argument(metavar="FILE...", help="Transcripts whose agents and customers are named.")
    ],
    *,
    output_directory: OutputDirectoryOption,
    public_directory: Annotated[
        Path | None,
        Option("--service-text", metavar="DIR", help="Also train on abcd/ and natcs/ in this directory."),
    ] = None,
) -> None:
    """Train the classifier that tells an agent's words from a customer's."""
    from erc_stream.training.roles.train import train_role_bundle

    train_role_bundle(paths, public_directory, output_directory)
    print_bundle_usage(output_directory, "ERC_ROLE_MODEL=")
