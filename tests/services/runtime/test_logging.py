import logging
import sys

from erc_services.runtime.logging import JsonLinesFormatter


def test_a_logged_exception_has_its_frames_and_not_its_message():
    try:
        int("swordfish")
    except ValueError as error:
        record = logging.makeLogRecord({"msg": "crashed: %r", "args": (error,), "exc_info": sys.exc_info()})
    line = JsonLinesFormatter().format(record)

    assert "ValueError" in line
    assert "test_logging.py" in line
    assert "swordfish" not in line
