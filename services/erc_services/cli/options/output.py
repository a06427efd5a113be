"""Options that choose the output format."""

from typing import Annotated

from typer import Option

JsonOption = Annotated[bool, Option("--json", envvar="ERC_JSON", help="Print one JSON event per line.")]
