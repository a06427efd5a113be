"""The `erc-stream` command.

Only Typer and the defaults are imported at module level. All else is imported inside the function that
needs it, so that `--help` is fast and the edge commands run without the model libraries.
"""
