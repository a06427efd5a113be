"""`erc-stream models`."""

import json
from typing import Annotated

from typer import Argument, Option

from erc_services.cli.output.terminal import print_line


def run_models(
    bundles: Annotated[
        list[str] | None,
        Argument(metavar="[DIR]...", help="Bundles to describe instead of the shipped ones."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object per bundle.")] = False,
) -> None:
    """List the shipped bundles."""
    from erc_stream.models.bundle import CARD_FILE, list_shipped_bundles, open_bundle

    for bundle in map(open_bundle, bundles or list_shipped_bundles()):
        config, card_path = bundle.config, bundle.directory / CARD_FILE
        metadata = {
            "architecture": config.graph.architecture,
            "labels": list(bundle.labels),
            "inputs": list(config.live_inputs),
            "causes": config.cause_threshold is not None,
            "window": config.graph.window,
            "encoder": config.encoder.base,
            "fingerprint": bundle.compute_fingerprint(),
            "card": str(card_path) if card_path.is_file() else None,
        }
        if as_json:
            print(json.dumps({"name": bundle.name, "description": config.description, **metadata}))
            continue
        print_line(f"{bundle.name}: {config.description}")
        for name, value in metadata.items():
            print_line(f"  {name:<12} {_format_value(value)}")


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)
