"""Errors that a user can fix. Each message is one line: what was wrong, where, and what to do."""

from collections.abc import Callable


class ErcError(Exception):
    """Printed by the command line without a traceback."""


class InputError(ErcError):
    """A file, record or device cannot be read."""


class ModelError(ErcError):
    """A model cannot be found, fetched or run."""


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, without a final period, to embed in another."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def check_model(model_name: str, run_probe: Callable[[], object]) -> None:
    """Raise `ModelError` if `run_probe`, which runs the model on a known-good input, fails."""
    try:
        run_probe()
    except Exception as error:
        raise ModelError(
            f"the {model_name} model fails on a known-good input ({get_first_line(error)}): "
            "check the device and the model's files, and restart"
        ) from None  # the context is a failure on a caller's text, and may quote it
