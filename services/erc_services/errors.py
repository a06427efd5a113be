"""The errors of the services."""

from erc_stream.errors import ErcError


class ServerError(ErcError):
    """Kafka or Redis is unreachable, refuses the credentials, or is configured so that it can lose data."""


class BusyError(ErcError):
    """A queue or limit is full. No part of the input was accepted, and it may be retried."""


class NewerFormatError(ErcError):
    """Stored data has a newer format version. It is left unchanged for a process that can read it."""

    def __init__(self, description: str, found_version: int, supported_version: int) -> None:
        super().__init__(
            f"{description} has format {found_version}, and this release reads up to {supported_version}: "
            "upgrade erc-stream"
        )


class LeaseError(ErcError):
    """A worker's lease has ended. It must claim its partitions again before it commits."""


class StateLostError(LeaseError):
    """Redis was wiped or rolled back under a running worker."""


class LeaseRevokedError(LeaseError):
    """Another worker has claimed a partition, or may have."""
