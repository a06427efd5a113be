"""Locations in the checkout."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
SPEECH_DIRECTORY = Path(__file__).with_name("speech")
