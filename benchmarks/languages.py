"""Spoken languages through the whole pipeline: FLEURS over a telephone line, and the cost to English calls.

python -m benchmarks.languages --data DIRECTORY
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import jiwer
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

from benchmarks.speech_sets import TELEPHONE_RATE_HZ, parse_data_directory, read_channels
from erc_stream import Engine, TurnEvent
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from erc_stream.records.chunks import AudioChunk
from tests.support.audio import encode_samples

ENGLISH_CALL_COUNT = 20


def transcribe_call(engine: Engine, paths: Iterable[Path]) -> list[TurnEvent]:
    """Each of `paths` is one speaker, sent as 8 kHz mu-law."""
    second = TELEPHONE_RATE_HZ
    tracks = {path.stem: read_channels(path)[0] for path in paths}
    chunks = [
        AudioChunk(
            conversation="call",
            speaker=speaker,
            role="agent" if speaker.endswith("agent") else "customer",
            start=offset / second,
            encoding="mulaw",
            rate=second,
            data=encode_samples(samples[offset : offset + second], "mulaw"),
        )
        for speaker, samples in tracks.items()
        for offset in range(0, len(samples), second)
    ]
    events = engine.process(sorted(chunks, key=lambda chunk: chunk.start))
    return [event for event in events if isinstance(event, TurnEvent)]


def measure_fleurs(engine: Engine, data_directory: Path) -> None:
    normalize, rows = BasicTextNormalizer(), defaultdict(list)
    for path in sorted(data_directory.glob("fleurs/*.ogg")):
        language, turns = path.stem.split("-")[1], transcribe_call(engine, [path])
        texts = path.with_suffix(".txt").read_text(), " ".join(turn.text for turn in turns)
        for group in {language, "en" if language == "en" else "all but English"}:
            rows[group].append(([turn.language == language for turn in turns], *map(normalize, texts)))
    for group, group_rows in sorted(rows.items()):
        matches, references, hypotheses = map(list, zip(*group_rows, strict=True))
        print(
            f"{group}: language right in {sum(map(sum, matches))} of {sum(map(len, matches))} turns, "
            f"and in all of {sum(bool(row) and all(row) for row in matches)} of {len(matches)} sentences; "
            f"word error rate {100 * jiwer.wer(references, hypotheses):.1f}",
            flush=True,
        )


def measure_english_calls(engines: dict[str, Engine], data_directory: Path) -> None:
    """The engines alternate by call, so that a change in the machine's speed affects both."""
    directory = data_directory / "harper-valley"
    rows = [line.split("\t") for line in (directory / "segments.tsv").read_text().splitlines()]
    call_column, split_column = map(rows[0].index, ("call", "split"))
    calls = sorted({row[call_column] for row in rows if row[split_column] == "dev"})
    cpu_seconds: dict[str, float] = dict.fromkeys(engines, 0.0)
    languages: Counter[str | None] = Counter()
    for call in random.Random(1).sample(calls, ENGLISH_CALL_COUNT):
        for name, engine in engines.items():
            start_time = time.process_time()
            turns = transcribe_call(engine, sorted(directory.glob(f"{call}-*.opus")))
            cpu_seconds[name] += time.process_time() - start_time
            languages.update(turn.language for turn in turns if name == "auto")
    print(f"English calls: turns by language {dict(languages)}; CPU seconds {cpu_seconds}", flush=True)


def main() -> None:
    data_directory = parse_data_directory(__doc__)
    loader = AnalyseStageLoader(AnalyseConfig(device="cpu", redact=False))
    english_loader = AnalyseStageLoader(
        AnalyseConfig(device="cpu", redact=False, language="en"),
        predictor=loader.load_predictor(),
        recognizer=loader.load_recognizer(),
    )
    engines = {"auto": Engine.from_loader(loader), "en": Engine.from_loader(english_loader)}
    loader.prepare_multilingual_models()
    for engine in engines.values():
        transcribe_call(engine, [data_directory / "fleurs/fleurs-en-000.ogg"])
    measure_english_calls(engines, data_directory)
    measure_fleurs(engines["auto"], data_directory)


if __name__ == "__main__":
    main()
