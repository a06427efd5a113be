"""Errors and warnings about input files, on standard error."""

import logging

from typer import Exit

from erc_services.cli.output.terminal import print_error
from erc_stream.errors import ErcError

_MISSING_ROLES_WARNING = (
    "roles are unknown, so every channel gets emotions; name them, as in --roles customer,agent"
)


class InputReporter:
    """Prints and collects errors, and enables the readers' INFO logs, such as the columns used.

    Attributes:
        errors: The errors reported so far.
    """

    def __init__(self) -> None:
        self.errors: list[ErcError] = []
        self._has_warned = False
        logging.getLogger("erc_stream.sources").setLevel(logging.INFO)

    def report_error(self, error: ErcError) -> None:
        """Print `error`, and keep a copy without its traceback, which would hold the file's rows."""
        self.errors.append(type(error)(str(error)))
        print_error(error)

    def warn_missing_roles(self) -> None:
        """Warn that a recording has no roles, on the first call only."""
        if not self._has_warned:
            self._has_warned = True
            print_error(_MISSING_ROLES_WARNING)

    def exit_on_errors(self) -> None:
        """Exit with status 1 if any error was reported."""
        if self.errors:
            raise Exit(1)
