"""The parts that all model cards share: Markdown tables, the training command and the use restriction."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from erc_stream.models.bundle import CARD_FILE

Table = list[list[str]]
"""A header row, then the body rows."""

USE_RESTRICTION = """\
- It classifies an outward expression, not what a person feels. Do not use it on employees or students: the
  EU AI Act (Art. 5(1)(f)) bans that."""


def format_markdown_table(rows: Table) -> str:
    """Return `rows` as a Markdown table, with `|` in cells escaped."""
    header, *body = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def write_model_card(output_directory: Path, body: str, command: Sequence[Sequence[object]]) -> None:
    """Write a bundle's model card.

    Args:
        output_directory: The bundle's directory.
        body: The card's Markdown, up to the "Command" section.
        command: The shell arguments that repeat the run, one sequence per line; empty lines are skipped.
            Cards are shared, so the arguments must not contain local paths.
    """
    lines = " \\\n  ".join(shlex.join(map(str, arguments)) for arguments in command if arguments)
    card = f"{body}\n## Command\n\n```sh\n{lines}\n```\n"
    (output_directory / CARD_FILE).write_text(card, encoding="utf-8")
