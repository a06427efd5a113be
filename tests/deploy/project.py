"""Facts from `pyproject.toml` that the deployment tests share."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EDGE_COMMANDS = (
    "accounts",
    "audit",
    "dashboard",
    "forget",
    "gateway",
    "insights",
    "models",
    "record",
    "search",
    "send",
    "tail",
    "topics",
    "webhook",
)
