"""JSON Schema of the public records. `python -m erc_stream.records.schemas DIRECTORY` writes it."""

import sys
from pathlib import Path

import msgspec

from erc_stream.records.chunks import Chunk
from erc_stream.records.events import Event


def render_schemas() -> dict[str, bytes]:
    """Return the content of each schema file, by file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(record)))
        + b"\n"
        for name, record in {"chunk": Chunk, "event": Event}.items()
    }


if __name__ == "__main__":
    for file_name, content in render_schemas().items():
        Path(sys.argv[1], file_name).write_bytes(content)
