"""The command line that starts `erc-stream` in a subprocess."""

import sys

COMMAND = [sys.executable, "-m", "erc_services.cli"]
