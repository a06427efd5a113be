"""The model cache: base models downloaded from the Hugging Face hub, and artifacts built from them."""

import errno
import os
import shutil
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants
from platformdirs import user_cache_path

from erc_stream.config import read_cache_directory
from erc_stream.errors import ModelError, get_first_line

# Pickled weights are never fetched, so they can never be loaded.
_METADATA_PATTERNS = ["*.json", "merges.txt", "vocab.txt", "*.model"]
_DOWNLOAD_PATTERNS = [*_METADATA_PATTERNS, "model.safetensors"]
_REQUIRED_FILES = ["config.json", "model.safetensors", "tokenizer.json"]
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM)

PINNED_REVISIONS = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "intfloat/multilingual-e5-base": "d128750597153bb5987e10b1c3493a34e5a4502a",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-tiny.en": "87c7102498dcde7456f24cfd30239ca606ed9063",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-base.en": "911407f4214e0e1d82085af863093ec0b66f9cd6",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "openai/whisper-small.en": "e8727524f962ee844a7319d92be39ac1bd25655a",
}
"""Adapters and heads fit only the weights that they were trained on. Any other name gets its main branch."""


def fetch_model(name_or_directory: str) -> Path:
    """Return the directory of the transformers model `name_or_directory`, downloading it if not cached."""
    directory = Path(name_or_directory).expanduser()
    if not directory.is_dir():
        directory = _find_pinned_snapshot(name_or_directory) or _fetch_snapshot(name_or_directory)
    if missing := _list_missing_files(directory):
        raise ModelError(
            f'model "{name_or_directory}" has no {missing[0]}: '
            f"use a model saved with {', '.join(_REQUIRED_FILES)}"
        )
    return directory


def _list_missing_files(directory: Path) -> list[str]:
    return [name for name in _REQUIRED_FILES if not (directory / name).is_file()]


def _find_pinned_snapshot(name: str) -> Path | None:
    """Look in the hub's documented cache layout, which spares a warm start the import of the HTTP client."""
    if name not in PINNED_REVISIONS:
        return None
    repository = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}").expanduser().resolve()
    directory = repository / "snapshots" / PINNED_REVISIONS[name]
    return None if _list_missing_files(directory) else directory


def _fetch_snapshot(name: str) -> Path:
    import httpx
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    revision = PINNED_REVISIONS.get(name)
    try:
        cached = Path(
            snapshot_download(
                name, revision=revision, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=True
            )
        )
        if not _list_missing_files(cached):  # otherwise a download was interrupted
            return cached
    except HFValidationError:
        raise ModelError(
            f'no model directory "{name}": check the path, or give a Hugging Face name'
        ) from None
    except LocalEntryNotFoundError:
        pass
    try:
        # The weights come last, so that a snapshot that has them has all other files too.
        snapshot_download(name, revision=revision, allow_patterns=_METADATA_PATTERNS)
        return Path(snapshot_download(name, revision=revision, allow_patterns=_DOWNLOAD_PATTERNS))
    except (OSError, httpx.HTTPError) as error:
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS:
            raise ModelError(
                f'cannot store model "{name}" ({get_first_line(error)}): '
                "set HF_HOME to a writable directory with free space"
            ) from error
        http_error = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(http_error, HfHubHTTPError) and http_error.response.status_code in (401, 403, 404):
            raise ModelError(
                f'model "{name}" is not a directory, and Hugging Face does not offer it: check the name'
            ) from error
        raise ModelError(
            f'cannot download model "{name}" ({get_first_line(error.__cause__ or error)}): '
            "the first use needs a network connection to huggingface.co, or a local copy of the model"
        ) from error


def get_cache_directory() -> Path:
    """Return the directory for files that can be rebuilt: `ERC_CACHE`, or the user's cache directory."""
    return read_cache_directory() or user_cache_path("erc-stream")


def get_or_build_artifact(key: str, build: Callable[[Path], None]) -> Path:
    """Return the cache directory named `key`. A partially built one is never returned.

    On a cache miss, `build` is called under a file lock, with an empty directory to fill.
    """
    directory = get_cache_directory() / key
    if directory.is_dir():
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not directory.is_dir():
                partial_directory = Path(f"{directory}.partial")
                shutil.rmtree(partial_directory, ignore_errors=True)
                partial_directory.mkdir()
                try:
                    build(partial_directory)
                    _sync_files(partial_directory)
                    partial_directory.rename(directory)
                finally:
                    shutil.rmtree(partial_directory, ignore_errors=True)
    except OSError as error:
        raise ModelError(
            f"cannot write {directory} ({get_first_line(error)}): "
            "set ERC_CACHE to a writable directory with free space"
        ) from error
    return directory


def _sync_files(directory: Path) -> None:
    """Otherwise a power failure can persist the rename of `directory`, and not its files' contents."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def compute_weights_fingerprint(directory: Path) -> str:
    """Return a cache key that changes when the weights in `directory` are replaced, without reading them."""
    weights = (directory / "model.safetensors").resolve()
    stat = weights.stat()
    return sha256(f"{weights} {stat.st_size} {stat.st_mtime_ns}".encode()).hexdigest()[:16]
