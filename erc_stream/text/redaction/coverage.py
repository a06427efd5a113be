"""A set of character indices, built from spans."""

from collections.abc import Iterable


class Coverage:
    """The indices below `length` that lie in any added span."""

    def __init__(self, length: int, spans: Iterable[tuple[int, int]] = ()) -> None:
        self._flags = bytearray(length)
        for start, end in spans:
            self.add(start, end)

    def add(self, start: int, end: int) -> None:
        self._flags[start:end] = b"\1" * (end - start)

    def overlaps_span(self, start: int, end: int) -> bool:
        return self._flags.find(1, start, end) >= 0

    def __contains__(self, index: int) -> bool:
        return bool(self._flags[index])
