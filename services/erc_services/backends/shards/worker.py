"""What both workers share, and running one in a thread or in a child process."""

import gc
import logging
import multiprocessing
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any, NoReturn

from erc_services.backends.shards.messages import Exit, Loss, Receiver, Report, Sender
from erc_services.runtime.logging import configure_logging
from erc_stream.errors import ErcError

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_log = logging.getLogger(__name__)


@dataclass
class Worker(ABC):
    """The settings and the channel ends of one worker. It is pickled for a child process."""

    reports: Sender[Report]

    @abstractmethod
    def get_channels(self) -> tuple[list[Sender[Any]], list[Receiver[Any]]]:
        """Return its ends of the channels, without `reports`."""

    @abstractmethod
    def run_stage(self) -> bool:
        """Return true after the input is drained, and false if its sender is gone before that."""

    def run(self) -> None:
        """Run the stage, and close the senders. An unexpected error is logged, and sends no `Exit`."""
        try:
            if self.run_stage():
                self.reports.send(Exit())
        except ErcError as error:
            self.reports.send(Exit(error))
        except Exception:
            _log.exception("a worker failed")
        finally:
            for sender in self.reports, *self.get_channels()[0]:
                sender.close()

    def report_reject(self, error: ErcError) -> None:
        self.reports.send(Loss("reject", str(error)))

    def start_thread(self, function: Callable[[], object]) -> None:
        """Run `function` in a daemon thread. If it raises, the server sees this worker die."""

        def run_function() -> None:
            try:
                function()
            except Exception:
                _log.exception("a worker failed")
                self.reports.close()

        Thread(target=run_function, daemon=True).start()


def start_worker(worker: Worker, name: str, process_thread_count: int | None) -> BaseProcess | None:
    """Start `worker`, and return its process if it has its own.

    Args:
        worker: The worker.
        name: Of its process or thread.
        process_thread_count: The size of the models' thread pool in a child process. None starts a thread.
    """
    if process_thread_count is None:
        # A daemon thread, not an executor: a model that is loading or hung must not block the exit.
        Thread(target=worker.run, name=name, daemon=True).start()
        return None
    # Not forked: a child would inherit the server's sockets, its state file's lock, and locks of its threads.
    process = multiprocessing.get_context("spawn").Process(
        target=_run_process, args=(worker, gc.get_threshold()[0]), name=name
    )
    # BLAS reads these as it is imported. Its own threads would busy-wait on cores that other batches need.
    blas_variables = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    with _set_environment({"OMP_NUM_THREADS": str(process_thread_count), **blas_variables}), _block_signals():
        process.start()
    senders, receivers = worker.get_channels()
    for sender in worker.reports, *senders:  # the child has copies, and its death must close the channels
        sender.close()
    for receiver in receivers:
        receiver.close()
    return process


@contextmanager
def _set_environment(variables: dict[str, str]) -> Iterator[None]:
    """`multiprocessing` has no other way to give `variables` to a child."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)


@contextmanager
def _block_signals() -> Iterator[None]:
    """A child inherits the signal mask, which protects it during its imports, until it ignores them."""
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):  # not on Windows
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def _exit_with_parent() -> NoReturn:
    """Closed channels do not stop a worker that is draining its queue, or is blocked before its loop."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_process(worker: Worker, gc_threshold: int) -> NoReturn:
    # A terminal and systemd signal the whole group. The server drains its workers, which end without it too.
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    Thread(target=_exit_with_parent, daemon=True).start()
    gc.set_threshold(gc_threshold)
    configure_logging()
    worker.run()
    logging.shutdown()
    os._exit(0)  # interpreter shutdown would wait for a thread that is running a model
