"""Failure isolation within a model batch: a bad input fails only its own item."""

from collections.abc import Callable, Sequence

from erc_stream.errors import ModelError


def run_with_item_fallback[In, Out](
    run: Callable[[Sequence[In]], Sequence[Out]], batch: Sequence[In], on_failure: Callable[[In], None]
) -> Sequence[Out | Exception]:
    """Run `batch`. If that raises, run its items one at a time, and return each failure as its result.

    Args:
        run: Maps items to results. A `ModelError` from it is not caught.
        batch: The items.
        on_failure: Is called with each item that fails alone, and raises if the model is broken.
    """
    try:
        return run(batch)
    except ModelError:
        raise
    except Exception as error:
        if len(batch) == 1:
            on_failure(batch[0])
            return [error]
    return [result for item in batch for result in run_with_item_fallback(run, [item], on_failure)]
