"""Creation and validation of a training run's output directory."""

from pathlib import Path
from tempfile import TemporaryFile

from erc_stream.errors import InputError


def prepare_output_directory(
    output_directory: Path, *, resume: bool = False, hint: str = "specify a new directory"
) -> None:
    """Create `output_directory`, and check that it is writable and empty.

    Args:
        output_directory: The directory for the new bundle.
        resume: Whether an interrupted run continues, in which case the directory may contain files.
        hint: The advice in the error for a directory that is not empty.
    """
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        has_entries = any(output_directory.iterdir())
        # Detect a read-only directory before training starts.
        TemporaryFile(dir=output_directory).close()
    except OSError as error:
        raise InputError(f"{output_directory}: {error.strerror}; specify a writable directory") from error
    if has_entries and not resume:
        raise InputError(f"{output_directory} is not empty: {hint}")
