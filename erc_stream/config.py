"""Default settings, frozen config objects, and every environment variable that the library reads.

Only the standard library is imported at run time, since `--help` shows the defaults.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
    from erc_stream.text.redaction import RedactionConfig

DEFAULT_MODEL = "support"
DEFAULT_WHISPER = "base.en"
DEFAULT_MULTILINGUAL_WHISPER = "small"
SCREENING_WHISPER = "tiny"
DEFAULT_DEVICE = "auto"
DEFAULT_RULES = "default"
DEFAULT_IDLE_TIMEOUT_SECONDS = 600.0
DEFAULT_DELAY_THRESHOLD_SECONDS = 5.0
DEFAULT_STALL_TIMEOUT_SECONDS = 120.0
DEFAULT_MAX_CALLS = 5_000
DEFAULT_RECONNECT_TIMEOUT_SECONDS = 5.0
DEFAULT_ENDED_RETENTION_SECONDS = 900.0

SHIPPED_BUNDLES_DIRECTORY = Path(__file__).with_name("bundles")
SHIPPED_VOICE_BUNDLE = SHIPPED_BUNDLES_DIRECTORY / "voice"
SHIPPED_FACE_BUNDLE = SHIPPED_BUNDLES_DIRECTORY / "face"
SHIPPED_SPEAKER_BUNDLE = SHIPPED_BUNDLES_DIRECTORY / "speaker"
SHIPPED_ROLE_BUNDLE = SHIPPED_BUNDLES_DIRECTORY / "roles"

_DISABLED_VALUES = ("off", "none", "no", "false", "0")


def read_cache_directory() -> Path | None:
    """Return the directory in `ERC_CACHE`, or None if the variable is unset or empty."""
    value = os.environ.get("ERC_CACHE")
    return Path(value).expanduser() if value else None


def read_thread_count() -> int | None:
    """Return `OMP_NUM_THREADS`, at least 1, or None if the variable is not a decimal number."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(value), 1) if value.isdecimal() else None


def read_voice_bundle() -> Path | None:
    """Return the directory in `ERC_VOICE_MODEL`, or the shipped bundle's. None if the value is "off"."""
    return _read_bundle_variable("ERC_VOICE_MODEL", SHIPPED_VOICE_BUNDLE)


def read_face_bundle() -> Path | None:
    """Return the directory in `ERC_FACE_MODEL`, or the shipped bundle's. None if the value is "off"."""
    return _read_bundle_variable("ERC_FACE_MODEL", SHIPPED_FACE_BUNDLE)


def read_speaker_bundle() -> Path | None:
    """Return the directory in `ERC_SPEAKER_MODEL`, or the shipped bundle's. None if the value is "off"."""
    return _read_bundle_variable("ERC_SPEAKER_MODEL", SHIPPED_SPEAKER_BUNDLE)


def read_role_bundle() -> Path:
    """Return the directory in `ERC_ROLE_MODEL`, or the shipped bundle's."""
    return Path(os.environ.get("ERC_ROLE_MODEL", "").strip() or SHIPPED_ROLE_BUNDLE).expanduser()


def _read_bundle_variable(variable: str, default_directory: Path) -> Path | None:
    value = os.environ.get(variable, "").strip()
    if value.lower() in _DISABLED_VALUES:
        return None
    return Path(value).expanduser() if value else default_directory


@dataclass(frozen=True)
class AnalyseConfig:
    """The settings of the analyse stage.

    Attributes:
        model: The emotion and cause model: a shipped bundle's name, or a bundle directory.
        whisper: The ASR model: a Whisper size, a hub id or a directory.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        redact: What to mask. True masks every kind, and False none.
        rules: The alert rules: a TOML file, "default", or a loaded `RuleSet`.
        voice_bundle: The voice model's directory, or None to disable it. Default: `read_voice_bundle()`.
        face_bundle: The face model's directory, or None to disable it. Default: `read_face_bundle()`.
        speaker_bundle: The speaker model's directory, or None to disable diarization and the second-voice
            guard. Default: `read_speaker_bundle()`.
        language: The language of every speaker whose chunks declare none. None detects it.
        multilingual_whisper: The ASR model for languages other than English. Default: `whisper` if that is
            multilingual, and otherwise `DEFAULT_MULTILINGUAL_WHISPER`.
        vocabulary: Product and company names to bias ASR toward. They are not redacted.
    """

    model: str = DEFAULT_MODEL
    whisper: str = DEFAULT_WHISPER
    device: str = DEFAULT_DEVICE
    redact: bool | RedactionConfig = True
    rules: str | Path | RuleSet = DEFAULT_RULES
    voice_bundle: Path | None = field(default_factory=read_voice_bundle)
    face_bundle: Path | None = field(default_factory=read_face_bundle)
    speaker_bundle: Path | None = field(default_factory=read_speaker_bundle)
    language: str | None = None
    multilingual_whisper: str | None = None
    vocabulary: tuple[str, ...] = ()
