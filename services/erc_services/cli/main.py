"""The entry point, and the list of commands."""

import gc
import logging
import sys
from collections.abc import Callable

import typer

from erc_services.cli.commands.accounts import run_accounts
from erc_services.cli.commands.analyze import run_analyze
from erc_services.cli.commands.audit import run_audit
from erc_services.cli.commands.backtest import run_backtest
from erc_services.cli.commands.dashboard import run_dashboard
from erc_services.cli.commands.demo import run_demo
from erc_services.cli.commands.evaluate import run_evaluate
from erc_services.cli.commands.forget import run_forget
from erc_services.cli.commands.fuse import run_fuse
from erc_services.cli.commands.gateway import run_gateway
from erc_services.cli.commands.insights import run_insights
from erc_services.cli.commands.mic import run_mic
from erc_services.cli.commands.models import run_models
from erc_services.cli.commands.record import run_record
from erc_services.cli.commands.search import run_search
from erc_services.cli.commands.send import run_send
from erc_services.cli.commands.serve import run_serve
from erc_services.cli.commands.tail import run_tail
from erc_services.cli.commands.topics import run_topics
from erc_services.cli.commands.train import run_train
from erc_services.cli.commands.train_face import run_train_face
from erc_services.cli.commands.train_roles import run_train_roles
from erc_services.cli.commands.train_speaker import run_train_speaker
from erc_services.cli.commands.train_speech import run_train_speech
from erc_services.cli.commands.train_voice import run_train_voice
from erc_services.cli.commands.webhook import run_webhook
from erc_services.cli.commands.worker import run_worker
from erc_services.cli.options.groups import expand_option_groups
from erc_services.cli.output.terminal import print_error
from erc_stream.errors import ErcError

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "analyze": run_analyze,
    "mic": run_mic,
    "backtest": run_backtest,
    "search": run_search,
    "insights": run_insights,
    "serve": run_serve,
    "worker": run_worker,
    "gateway": run_gateway,
    "webhook": run_webhook,
    "record": run_record,
    "dashboard": run_dashboard,
    "accounts": run_accounts,
    "audit": run_audit,
    "topics": run_topics,
    "send": run_send,
    "tail": run_tail,
    "forget": run_forget,
    "train": run_train,
    "train-speech": run_train_speech,
    "train-voice": run_train_voice,
    "train-face": run_train_face,
    "train-speaker": run_train_speaker,
    "train-roles": run_train_roles,
    "fuse": run_fuse,
    "evaluate": run_evaluate,
    "models": run_models,
}

# Importing torch allocates a million objects. At the default threshold, the garbage collector's repeated
# scans of them take a quarter of the startup time, and later pause live calls.
_GC_THRESHOLD = 100_000


def _create_app() -> typer.Typer:
    app = typer.Typer(
        help="What each speaker feels, and which turn caused it, live.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, command in _COMMANDS.items():
        app.command(name)(expand_option_groups(command))
    return app


app = _create_app()


class _StderrLogHandler(logging.Handler):
    """Prints the library's log records in the format of the command's errors."""

    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage())


def main() -> None:
    """Run the command in `sys.argv`. An expected error is printed as one line, with exit status 1."""
    gc.set_threshold(_GC_THRESHOLD)
    logging.getLogger("erc_stream").addHandler(_StderrLogHandler())
    try:
        app()
    except ErcError as error:
        print_error(error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        # A missing submodule is a bug or a version mismatch, so it keeps its traceback.
        if not error.name or "." in error.name:
            raise
        print_error(
            f'this command needs the module "{error.name}", which is not installed: the edge install runs '
            "no model; for the full install, run `pip install .` in the source directory"
        )
        sys.exit(1)
