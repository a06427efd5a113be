"""Options that the training and evaluation commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

_CORPUS_OPTION = Option(
    "--corpus",
    metavar="[NAME=]PATH",
    help="A labelled CSV file or a directory of them; or a public corpus's name and its directory as "
    "published, such as meld=data/meld. Can be repeated.",
)
CorporaOption = Annotated[list[str], _CORPUS_OPTION]
OptionalCorporaOption = Annotated[list[str] | None, _CORPUS_OPTION]
OutputDirectoryOption = Annotated[
    Path, Option("--out", metavar="DIR", help="A new or empty directory for the bundle.")
]
SeedOption = Annotated[int, Option(min=0, max=2**32, help="The random seed. The same seed repeats a run.")]
NeutralCallsOption = Annotated[
    list[Path] | None,
    Option("--calls", metavar="PATH", help="Calm calls to train on as neutral. Can be repeated."),
]
HeldOutCallsOption = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Calm calls to evaluate on. Can be repeated.")
]
