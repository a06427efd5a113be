import json
import subprocess
import sys
from textwrap import dedent, indent

import pytest

PROGRAM = """
import asyncio, signal
from erc_services.errors import ServerError
from erc_services.runtime.lifecycle import run_service

async def serve(stopping):
{body}

run_service(serve{arguments})
"""


def run_service_process(body, arguments=""):
    """Return the exit status, the standard output and the log entries of a service that runs `body`."""
    program = PROGRAM.format(body=indent(dedent(body), "    "), arguments=arguments)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    return result.returncode, result.stdout, list(map(json.loads, result.stderr.splitlines()))


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGINT"])
def test_a_signal_drains_and_exits_with_0(signal_name):
    status, _, entries = run_service_process(
        f"signal.raise_signal(signal.{signal_name})\nawait stopping.wait()"
    )

    assert (status, [entry["message"] for entry in entries]) == (0, ["draining", "stopped"])


def test_a_second_signal_exits_without_draining():
    status, _, entries = run_service_process("""
        signal.raise_signal(signal.SIGTERM)
        await stopping.wait()
        signal.raise_signal(signal.SIGTERM)
        await asyncio.Event().wait()
    """)

    assert (status, entries[-1]["error"]) == (1, "stopped without draining")


def test_an_error_in_a_task_group_is_passed_to_the_reporter():
    body = 'raise ExceptionGroup("tasks", [ServerError("no broker")])'

    assert run_service_process(body, ", report_error=print") == (1, "no broker\n", [])
