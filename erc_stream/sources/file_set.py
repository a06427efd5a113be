"""Read several files, directories and a manifest as one sequence of chunks."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from erc_stream.errors import ErcError, InputError
from erc_stream.records.chunks import Chunk, EndChunk
from erc_stream.records.events import Event
from erc_stream.records.fields import (
    MAX_NAME_LENGTH,
    MAX_TAG_COUNT,
    Role,
    Tags,
    TagValue,
    convert_tags_to_dict,
)
from erc_stream.sources.directories import list_directory
from erc_stream.sources.files import Source, open_source
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.manifest import FileEntry, read_manifest
from erc_stream.sources.options import DEFAULT_READ_OPTIONS, ReadOptions
from erc_stream.sources.saved_events import contains_events, drop_duplicates, read_events
from erc_stream.sources.sides import merge_sides


class FileSet:
    """Reads the files in order. A file's error is passed to `on_error`, and reading continues.

    Only a manifest makes files share a conversation: otherwise a name that an earlier file has used gets
    `~2`, `~3` and so on.

    Args:
        paths: Files and directories; `-` is standard input.
        roles: See `open_source`. A manifest's roles take precedence.
        on_error: Receives each error.
        before_media: Called on opening each media file. An error from it fails that file alone.
        options: See `open_source`.
        manifest: A CSV that lists files, which are read first.
        excluded: Files to leave out of directories, such as this run's outputs.

    Attributes:
        paths: Every file to be read.
        has_pipe: Whether one of them is a pipe.
        has_roles: Whether the roles of the file that was opened last are given.
    """

    def __init__(
        self,
        paths: Sequence[str | Path | InputFile],
        roles: Sequence[Role],
        on_error: Callable[[ErcError], None],
        before_media: Callable[[], None],
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        *,
        manifest: str | Path | None = None,
        excluded: Sequence[str | Path] = (),
    ) -> None:
        self._roles, self._options = roles, options
        self._on_error, self._before_media = on_error, before_media
        self._groups = self._list_groups(paths, manifest, excluded)
        self._name_counts: dict[str, int] = {}
        self._finished_count = 0
        self._source: Source | None = None
        self.paths = [str(entry.path) for group in self._groups for entry in group]
        self.has_pipe = any(path == "-" or Path(path).is_fifo() for path in self.paths)
        self.has_roles = bool(roles)

    def get_progress(self) -> float:
        """Return the fraction read, from 0 to 1, with every file weighted equally."""
        source = self._source
        return (self._finished_count + ((source and source.get_progress()) or 0.0)) / max(
            len(self._groups), 1
        )

    def read_saved_events(self) -> Iterator[Event]:
        """Yield the events of the files that hold saved events, and remove those files from the set.

        Files that cannot be opened are reported and removed too, so that no model is loaded for them.
        """
        return drop_duplicates(self._extract_saved_events())

    def has_files(self) -> bool:
        """Return whether any file is left to read, as after `read_saved_events`."""
        return bool(self._groups)

    def __iter__(self) -> Iterator[Chunk]:
        for chunks in self.split_by_file():
            yield from chunks
            self._source, self._finished_count = None, self._finished_count + 1

    def split_by_file(self) -> Iterator[Iterator[Chunk]]:
        """Return each file's chunks, for a caller that reads several at once. A call's sides count as one."""
        return map(self._read_group, self._groups)

    def _list_groups(
        self,
        paths: Sequence[str | Path | InputFile],
        manifest: str | Path | None,
        excluded: Sequence[str | Path],
    ) -> list[list[FileEntry]]:
        directories = [Path(path) for path in paths if str(path) not in ("-", "") and Path(path).is_dir()]
        groups: list[list[FileEntry]] = []
        listed: set[str] = set()
        if manifest:
            groups = read_manifest(manifest, directories, self._options)
            files = [*(entry.path for group in groups for entry in group), manifest]
            listed = {os.path.realpath(file) for file in files}
        skipped = listed | {os.path.realpath(path) for path in excluded if path}
        for path in paths:
            if str(path) and Path(path) in directories:
                directory_files = list_directory(Path(path), self._on_error)
                groups += [
                    [FileEntry(file)] for file in directory_files if os.path.realpath(file) not in skipped
                ]
            elif not listed or os.path.realpath(path) not in listed:
                groups.append([FileEntry(path)])
        return groups

    def _extract_saved_events(self) -> Iterator[Event]:
        groups, self._groups = self._groups, []
        for entry, *other_sides in groups:
            if other_sides or entry.error:
                self._groups.append([entry, *other_sides])
                continue
            try:
                input_file = entry.path if isinstance(entry.path, InputFile) else InputFile(entry.path)
                if contains_events(input_file):
                    yield from read_events(input_file)
                else:  # a pipe can be opened only once
                    is_pipe = input_file.size is None
                    self._groups.append([dataclasses.replace(entry, path=input_file) if is_pipe else entry])
            except InputError as error:
                self._on_error(error)

    def _read_group(self, entries: list[FileEntry]) -> Iterator[Chunk]:
        first = entries[0]
        tags = _merge_tags([entry.tags for entry in entries])
        names: dict[str, str] = {}
        open_names: dict[str, None] = {}
        try:
            is_split = len(entries) > 1
            for chunk in (
                merge_sides(entries, self._open_entry, self._report_error)
                if is_split
                else self._open_entry(first)
            ):
                if chunk.conversation not in names:
                    names[chunk.conversation] = self._reserve_name(chunk.conversation)
                if not is_split:
                    chunk = first.apply_language(chunk)
                if first.started_at and not is_split:
                    chunk = replace(chunk, started_at=first.started_at)
                name = names[chunk.conversation]
                if tags or name != chunk.conversation:
                    chunk = replace(chunk, conversation=name, tags=_merge_tags([chunk.tags, tags]))
                open_names[name] = None
                if isinstance(chunk, EndChunk):
                    del open_names[name]
                yield chunk
        except ErcError as error:
            self._report_error(first, error)
        yield from (
            EndChunk(conversation=name, incomplete="the file could not be read") for name in open_names
        )

    def _open_entry(self, entry: FileEntry) -> Source:
        if entry.error:
            raise InputError(entry.error)
        options = dataclasses.replace(self._options, face=entry.face) if entry.face else self._options
        roles = entry.roles or self._roles
        self.has_roles = bool(roles or options.speaker_roles)
        source = self._source = open_source(entry.path, roles, entry.conversation, options)
        if source.is_media:
            self._before_media()
        return source

    def _report_error(self, entry: FileEntry, error: ErcError) -> None:
        self._on_error(error if isinstance(error, InputError) else type(error)(f"{entry.path}: {error}"))

    def _reserve_name(self, preferred: str) -> str:
        name = preferred
        while name in self._name_counts:
            self._name_counts[preferred] += 1
            suffix = f"~{self._name_counts[preferred]}"
            name = preferred[: MAX_NAME_LENGTH - len(suffix)] + suffix
        self._name_counts[name] = 1
        return name


def _merge_tags(candidates: Sequence[Tags | None]) -> Tags | None:
    """Combine tags. The later ones take precedence, and a list's items become keys beside an object's."""
    non_empty_tags = [tags for tags in candidates if tags]
    if len(non_empty_tags) < 2:
        return next(iter(non_empty_tags), None)
    merged: dict[str, TagValue] = {}
    for tags in non_empty_tags:
        merged |= convert_tags_to_dict(tags)
    merged = dict(list(merged.items())[-MAX_TAG_COUNT:])
    return list(merged) if all(isinstance(tags, list) for tags in non_empty_tags) else merged
