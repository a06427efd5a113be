"""SQLite cache of expensive features, shared between epochs and runs."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from hashlib import sha256

from erc_stream.errors import ModelError, get_first_line
from erc_stream.inference.model_cache import get_cache_directory

_BATCH_SIZE = 256
_LOCK_TIMEOUT_SECONDS = 120
_SELECT_QUERY = "SELECT value FROM features WHERE key = ?"


def get_or_compute_features(
    cache_name: str, keys: Sequence[str], compute: Callable[[list[str]], Sequence[bytes]]
) -> list[bytes]:
    """Return the value of each key, computing and storing the missing ones.

    Args:
        cache_name: The cache file's name. It must change with anything that the values depend on.
        keys: The keys to look up. Only their SHA-256 digests are stored.
        compute: Returns one value per key for a batch of missing keys.
    """
    path = get_cache_directory() / "features" / f"{cache_name}.sqlite"
    digests = {key: sha256(key.encode(errors="surrogatepass")).digest() for key in keys}
    values: dict[str, bytes] = {}
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            for key, digest in digests.items():
                if row := connection.execute(_SELECT_QUERY, [digest]).fetchone():
                    values[key] = row[0]
            missing_keys = [key for key in digests if key not in values]
            for start in range(0, len(missing_keys), _BATCH_SIZE):
                batch = missing_keys[start : start + _BATCH_SIZE]
                values.update(zip(batch, compute(batch), strict=True))
                with connection:
                    rows = [(digests[key], values[key]) for key in batch]
                    connection.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
    except (OSError, sqlite3.Error) as error:
        raise ModelError(
            f"cannot use {path} ({get_first_line(error)}): delete it, "
            "or set ERC_CACHE to a writable directory"
        ) from error
    return [values[key] for key in keys]
