"""Files that an option names, with one item per line."""

from pathlib import Path

from erc_stream.errors import InputError


def read_lines(flag: str, path: str) -> list[str]:
    """Return the stripped, non-blank lines of the file at `path`. Errors name `flag`."""
    from charset_normalizer import from_bytes

    if not path:
        return []
    try:
        decoded = from_bytes(Path(path).read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    except OSError as error:
        raise InputError(f"{flag} {path}: {error.strerror}") from None
    if decoded is None:
        raise InputError(f"{flag} {path}: not a text file; save it as UTF-8")
    return [line.strip() for line in str(decoded).splitlines() if line.strip()]
