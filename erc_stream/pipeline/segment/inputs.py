"""The segment stage's inputs. `at` is in seconds on the runner clock."""

from msgspec import Struct

from erc_stream.records.chunks import Chunk


class Arrival(Struct, frozen=True):
    """A chunk and its arrival time. It implies a `Tick`. For files `at` stays 0, so no timer fires."""

    chunk: Chunk
    at: float = 0.0


class Tick(Struct, frozen=True):
    """Advances the runner clock to `at`. Required only once `at` >= the state's `next_timer_time`."""

    at: float
