"""Fuzz the file readers. Each input must give valid, ended conversations or a one-line `InputError`.

python -m tools.fuzz_readers --seconds 600 --output-directory fuzz-findings
"""

import argparse
import io
import json
import logging
import random
import re
import time
import traceback
import zipfile
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from erc_stream.errors import ErcError, InputError
from erc_stream.records.chunks import EndChunk, decode_chunk
from erc_stream.sources.file_set import FileSet
from tests.sources.recordings.samples import write_recording
from tests.sources.samples import EXPORTS, ROLL_UP_CAPTIONS, WHISPER, build_archive, build_events
from tests.sources.transcripts.test_source import SAVED_TRANSCRIPTS

MAX_CPU_SECONDS_PER_INPUT = 2.0
TOKENS = [
    *(b"\0", b"\xff", b"\n", b"\r", b'"', b",", b";", b":", b"-", b"<", b"&#", b"[", b"{", b"\\ud800", b" "),
    *(b"nan", b"1e999", b"9" * 30, b"-1", b"0000-00-00", b"99:99", b"31/02/2027", b"+99:00", b"PM", b"-->"),
    *(b"<v ", b"<p ", b"9999-12-31", b"1/7/27", b"end", b"\xd9\xa3", b"\xc2\xb2", b"1e9", b"1e99"),
]
JSON_VALUES = [
    None,
    True,
    -1,
    1e308,
    10**30,
    "",
    "x",
    "\ud800",
    "end",
    "audio",
    [],
    [[]],
    [1],
    {},
    {"text": {}},
]
MANIFEST = b"file,call,start,roles,tags,site\na.wav,1,2027-01-27 14:00,agent,queue=x,y\na.wav,1,,customer,,\n"


def create_seeds(directory: Path) -> dict[str, bytes]:
    """Return the valid files to mutate, by name. The manifest's recording stays in `directory`."""
    texts = SAVED_TRANSCRIPTS | {"whisper.json": WHISPER, "rolling.vtt": ROLL_UP_CAPTIONS}
    seeds = EXPORTS | {name: text.encode() for name, text in texts.items()}
    for suffix in ("wav", "aiff", "flac", "mp3", "opus", "m4a"):
        seeds[f"media.{suffix}"] = write_recording(
            directory / f"a.{suffix}", seconds=0.2, rate=8_000
        ).read_bytes()
    return seeds | {
        "manifest.csv": MANIFEST,
        "events.jsonl": msgspec.json.Encoder().encode_lines(build_events()),
    }


def mutate_bytes(data: bytes, generator: random.Random) -> bytes:
    """Apply one to four edits, most of them near the start, where the headers are."""
    for _ in range(generator.randint(1, 4)):
        index = generator.randint(0, min(len(data), generator.choice([80, 2_000, len(data)])))
        end = index + generator.choice([0, 1, 1, 4, 20])
        replacement = generator.choice(
            [
                b"",
                generator.choice(TOKENS),
                generator.choice(TOKENS),
                generator.randbytes(end - index),
                data[index:end] * generator.choice([2, 2, 2, 3_000]),
            ]
        )
        data = data[:index] if generator.random() < 0.04 else data[:index] + replacement + data[end:]
    return data


def mutate_json(value: object, generator: random.Random) -> object:
    """Replace one node of `value`."""
    if not value or not isinstance(value, list | dict) or generator.random() < 0.15:
        return generator.choice(JSON_VALUES)
    if isinstance(value, dict):
        key = generator.choice(list(value))
        return value | {key: mutate_json(value[key], generator)}
    index = generator.randrange(len(value))
    return [*value[:index], mutate_json(value[index], generator), *value[index + 1 :]]


def mutate_file(name: str, data: bytes, generator: random.Random) -> bytes:
    """Mutate the bytes, or the structure within JSON or a workbook."""
    if name.endswith(".json") and generator.random() < 0.7:
        return json.dumps(mutate_json(json.loads(data), generator)).encode()
    if name.endswith(".xlsx") and generator.random() < 0.7:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
        member = generator.choice(list(members))
        return build_archive(members | {member: mutate_bytes(members[member], generator)})
    return mutate_bytes(data, generator)


def check_file(path: Path, roles: list[str]) -> bool:
    """Read `path` and return whether it was refused. Any exception is a finding."""
    errors: list[ErcError] = []
    open_names = set()
    is_manifest = path.name == "manifest.csv"
    try:
        paths, manifest = ([], path) if is_manifest else ([path], None)
        file_set = FileSet(paths, roles, errors.append, lambda: None, manifest=manifest)
    except InputError:
        return True
    list(file_set.read_saved_events())
    for chunk in file_set:
        decode_chunk_strictly(msgspec.json.encode(chunk))
        open_names.add(chunk.conversation)
        if isinstance(chunk, EndChunk):
            open_names.remove(chunk.conversation)
    assert not open_names, "a conversation has no end"
    for error in errors:
        assert is_manifest or (path.name in str(error) and "\n" not in str(error)), "an unclear message"
    return bool(errors)


def decode_chunk_strictly(data: bytes) -> None:
    """Raise `AssertionError`, not `InputError`, if a reader's chunk is not valid."""
    try:
        decode_chunk(data)
    except InputError as error:
        raise AssertionError(str(error)) from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output-directory", type=Path, default=Path("fuzz-findings"))
    arguments = parser.parse_args()
    logging.disable()
    generator, started = random.Random(arguments.seed), time.monotonic()
    findings: Counter[str] = Counter()
    input_count = refusal_count = 0
    with TemporaryDirectory() as directory:
        seeds = create_seeds(Path(directory))
        while time.monotonic() - started < arguments.seconds:
            name = generator.choice(list(seeds))
            data, path = mutate_file(name, seeds[name], generator), Path(directory, name)
            path.write_bytes(data)
            input_count += 1
            cpu_started = time.process_time()
            try:
                refusal_count += check_file(path, generator.choice([[], ["customer", "agent"]]))
                assert time.process_time() - cpu_started < MAX_CPU_SECONDS_PER_INPUT, f"{name} is too slow"
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a panic in a Rust extension is not an `Exception`
                frame = traceback.extract_tb(error.__traceback__)[-1]
                key = f"{name}, {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                findings[key] += 1
                if findings[key] == 1:
                    arguments.output_directory.mkdir(exist_ok=True)
                    (arguments.output_directory / f"{len(findings)}-{name}").write_bytes(data)
                    print(
                        f"{len(findings)}-{name}: {key}: {re.sub(r'\s', ' ', ascii(error))[:200]}", flush=True
                    )
    print(
        f"{input_count:,} inputs, {refusal_count:,} with an error message, {findings.total():,} findings; "
        f"{time.monotonic() - started:.0f} s wall time, {time.process_time():.0f} s CPU time"
    )
    raise SystemExit(bool(findings))


if __name__ == "__main__":
    main()
