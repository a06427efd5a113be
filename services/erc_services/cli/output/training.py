"""What the training and evaluation commands print: score tables, and how to serve a new bundle."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from erc_services.cli.output.terminal import print_line
from erc_services.conversations.text import strip_control_characters


def print_table(cells: Sequence[Sequence[str]], first_heading: str = "") -> None:
    """Print a table whose first column has the row names.

    Args:
        cells: The rows, starting with the header.
        first_heading: Replaces the header's first cell.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    (_, *header), *rows = ([strip_control_characters(cell) for cell in row] for row in cells)
    columns = (Column(name, justify="right") for name in header)
    table = Table(strip_control_characters(first_heading), *columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False).print(table)


def print_fixed_width_rows(rows: Iterable[Sequence[str]], name_width: int, cell_width: int) -> None:
    """Print `rows`: the first cell left-aligned in `name_width`, the others right-aligned in `cell_width`."""
    for name, *cells in rows:
        print(f"{name:{name_width}}{''.join(f'{cell:>{cell_width}}' for cell in cells)}")


def print_bundle_usage(directory: Path, setting_prefix: str) -> None:
    """Print how to serve the bundle in `directory`: its path after `setting_prefix`, such as `--model `."""
    print_line(f"Wrote {directory}. Serve it with {setting_prefix}{directory.resolve()}")
