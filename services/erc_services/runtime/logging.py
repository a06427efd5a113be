"""Structured logging: JSON Lines on standard error, with no conversation content."""

import json
import logging
import traceback
from datetime import UTC, datetime

from aiokafka.errors import KafkaError

from erc_stream.errors import ErcError

_REPEAT_INTERVAL_SECONDS = 10.0
_MAX_REPEAT_KEYS = 10_000
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "data"}


def configure_logging() -> None:
    """Replace the root logger's handlers, and set the levels of this package and of its libraries."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter())
    handler.addFilter(_RateLimitFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("erc_services").setLevel(logging.INFO)
    for library_name in "faust", "mode", "aiokafka":
        logging.getLogger(library_name).setLevel(logging.ERROR)
    logging.captureWarnings(True)


def _describe_error(error: object) -> object:
    """Return only the type of an exception whose message may quote its input. Other values are unchanged."""
    if not isinstance(error, BaseException):
        return error
    return str(error) if isinstance(error, ErcError | KafkaError | OSError) else type(error).__name__


class JsonLinesFormatter(logging.Formatter):
    """Formats a record, with its `extra` fields, as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.args, tuple):
            record.args = tuple(map(_describe_error, record.args))
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        } | {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        if record.exc_info and (error := record.exc_info[1]):
            entry["error"] = _describe_error(error)
            if error.__cause__:
                entry["cause"] = _describe_error(error.__cause__)
            if not isinstance(error, ErcError):
                frames = traceback.extract_tb(error.__traceback__)
                entry["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(entry, default=str)


class _RateLimitFilter(logging.Filter):
    """Passes one warning per call site every `_REPEAT_INTERVAL_SECONDS`. `repeats` counts those suppressed.

    An outage or a broken producer would otherwise flood the log. Errors are limited per `conversation`, so
    that each affected conversation is named.
    """

    def __init__(self) -> None:
        super().__init__()
        self._history: dict[tuple[str, int, object], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if len(self._history) > _MAX_REPEAT_KEYS:
            self._history.clear()
        conversation = vars(record).get("conversation") if record.levelno >= logging.ERROR else None
        key = record.pathname, record.lineno, conversation
        last_emit_time, suppressed_count = self._history.get(key, (0.0, 0))
        is_due = record.created - last_emit_time >= _REPEAT_INTERVAL_SECONDS
        self._history[key] = (record.created, 0) if is_due else (last_emit_time, suppressed_count + 1)
        if is_due and suppressed_count:
            record.repeats = suppressed_count
        return is_due
