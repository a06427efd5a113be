"""The lifecycle of every server process: start, signal handling, drain and exit."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from erc_services.errors import ServerError
from erc_services.runtime.logging import configure_logging
from erc_stream.errors import ErcError

_DRAIN_TIMEOUT_SECONDS = 25.0
_log = logging.getLogger(__name__)

type Service = Callable[[asyncio.Event], Awaitable[None]]
type ErrorReporter = Callable[[ErcError], None]


def _log_error(error: BaseException) -> None:
    _log.error("process failed", exc_info=error)


def run_service(serve: Service, report_error: ErrorReporter = _log_error) -> NoReturn:
    """Run `serve`, and exit with status 0 if it returns or 1 if it raises.

    Args:
        serve: Must drain and return once its event is set, by SIGTERM or SIGINT. After a second signal, or
            25 s after the first, the process exits with status 1.
        report_error: Reports a fatal `ErcError`. By default it is logged, as any other exception is.
    """
    configure_logging()
    _raise_open_file_limit()
    asyncio.run(_run_until_exit(serve, report_error))


def _raise_open_file_limit() -> None:
    """Each connection is a file, and the usual soft limit is 1,024. Windows has no `resource` module."""
    with suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


async def _run_until_exit(serve: Service, report_error: ErrorReporter) -> NoReturn:
    loop, stop_event = asyncio.get_running_loop(), asyncio.Event()

    def handle_signal() -> None:
        if stop_event.is_set():
            _exit_process(ServerError("stopped without draining"), report_error)
        _log.info("draining")
        stop_event.set()
        timeout_error = ServerError(
            f"could not drain within {_DRAIN_TIMEOUT_SECONDS:g} s: queued input is lost unless Kafka has it"
        )
        loop.call_later(_DRAIN_TIMEOUT_SECONDS, _exit_process, timeout_error, report_error)

    for signal_number in signal.SIGTERM, signal.SIGINT:
        try:
            loop.add_signal_handler(signal_number, handle_signal)
        except NotImplementedError:  # on Windows
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(handle_signal))
    try:
        await serve(stop_event)
    except Exception as error:
        _exit_process(error, report_error)
    _exit_process(None, report_error)


def _exit_process(error: BaseException | None, report_error: ErrorReporter) -> NoReturn:
    """Skip interpreter shutdown, which blocks or crashes while a thread is loading or running a model."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ErcError):
        report_error(error)
    elif error:
        _log_error(error)
    else:
        _log.info("stopped")
    sys.stdout.flush()
    logging.shutdown()
    os._exit(1 if error else 0)
