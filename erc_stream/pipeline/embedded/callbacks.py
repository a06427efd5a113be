"""The callbacks that both runners take: `get_epoch` and `on_error`."""

from collections.abc import Callable, Iterable, Iterator
from time import time_ns

from erc_stream.errors import ErcError, InputError
from erc_stream.pipeline.stage import Reject

type ErrorHandler = Callable[[ErcError], None]


def get_live_epoch() -> int:
    """Return the epoch of a live conversation that opens now: the Unix time in milliseconds."""
    return time_ns() // 1_000_000


def filter_rejects[T](outputs: Iterable[T | Reject], on_error: ErrorHandler) -> Iterator[T]:
    """Yield `outputs` without the rejects, and pass each of those to `on_error`."""
    for output in outputs:
        if isinstance(output, Reject):
            on_error(InputError(f'conversation "{output.conversation}": {output.reason}'))
        else:
            yield output
