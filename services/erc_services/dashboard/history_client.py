"""Run the history's blocking functions from the event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Concatenate

from erc_services.errors import BusyError
from erc_services.history.database import History
from erc_services.history.errors import HistoryError

_THREAD_COUNT = 4
_log = logging.getLogger(__name__)


class HistoryClient:
    """Has its own threads, so that a slow `history` cannot exhaust the event loop's default executor."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._executor = ThreadPoolExecutor(_THREAD_COUNT, "dashboard-history")

    async def run[**P, R](
        self, function: Callable[Concatenate[History, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Return `function(history, *args, **kwargs)`.

        Raises:
            BusyError: The database failed. The reason is only logged, since it names the database.
        """
        try:
            return await asyncio.wrap_future(
                self._executor.submit(partial(function, self._history, *args, **kwargs))
            )
        except HistoryError as error:
            _log.warning("the history is unavailable", extra={"reason": str(error)})
            raise BusyError("the history is unavailable: the server's log has the reason") from None

    def close(self) -> None:
        """Cancel the calls that have not started."""
        self._executor.shutdown(wait=False, cancel_futures=True)
