"""The `erc-stream train-roles` pipeline: read labelled turns, fit the classifier, write its bundle."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import msgspec

from erc_stream.errors import InputError
from erc_stream.records.chunks import TextChunk
from erc_stream.sources.files import open_source
from erc_stream.text.role_classifier import WEIGHTS_FILE, extract_terms
from erc_stream.training.data.corpora import get_corpus
from erc_stream.training.data.corpora.service_text import Source, read_source_turns
from erc_stream.training.model_card import format_markdown_table, write_model_card
from erc_stream.training.output_directory import prepare_output_directory
from erc_stream.training.roles.regression import RoleExample, fit_term_weights

MAX_TURNS_PER_SOURCE = 50_000
_PUBLIC_SOURCES: tuple[Source, ...] = ("abcd", "natcs")
_CARD = """\
# Role classifier

Logistic regression on {term_count:,} word stems and pairs of stems. It gives the log-odds that an agent, and
not a customer, said a turn. The terms are words of the training text: protect them likewise.

## Data

{table}
"""


def train_role_bundle(paths: Sequence[Path], public_directory: Path | None, output_directory: Path) -> None:
    """Train a role classifier, and write its bundle.

    Args:
        paths: Transcripts in any format that `analyze` reads. Turns of agents and customers are used.
        public_directory: Holds `abcd/` and `natcs/` as published, or None to train without them.
        output_directory: A new or empty directory for the bundle.
    """
    prepare_output_directory(output_directory)
    sources = {}
    for path in paths:
        name = f"{path.absolute().parent.name}/{path.name}"  # a card has no local path
        sources[name] = list(_read_transcript(path))
    for source in _PUBLIC_SOURCES if public_directory else ():
        conversations = read_source_turns(source, (public_directory or Path()) / source).values()
        name = f"{get_corpus(source).credit.partition(', model-')[0]}, {get_corpus(source).license}"
        sources[name] = [turn for turns in conversations for turn in turns]
    examples = [example for name, turns in sources.items() for example in _sample_examples(name, turns)]
    if len({example.is_agent for example in examples}) < 2:
        raise InputError("no turns of both an agent and a customer: specify transcripts with a role column")
    weights = fit_term_weights(examples)
    (output_directory / WEIGHTS_FILE).write_bytes(msgspec.json.encode(weights) + b"\n")
    rows = [[name, f"{count:,}"] for name, count in Counter(example.source for example in examples).items()]
    card = _CARD.format(term_count=len(weights), table=format_markdown_table([["Source", "Turns"], *rows]))
    command = [
        ["erc-stream", "train-roles", *list(sources)[: len(paths)], "--out", "roles"],
        ["--service-text", "data/service-text"] if public_directory else [],
    ]
    write_model_card(output_directory, card, command)


def _read_transcript(path: Path) -> Iterator[tuple[str, str]]:
    return ((chunk.role or "", chunk.text) for chunk in open_source(path) if isinstance(chunk, TextChunk))


def _sample_examples(source: str, turns: Sequence[tuple[str, str]]) -> list[RoleExample]:
    """Sample from `turns`, which are (role, text). Other roles, and turns with no word, are skipped."""
    examples = [
        RoleExample(source, text, role == "agent") for role, text in turns if role in ("agent", "customer")
    ]
    sample = Random(0).sample(examples, min(len(examples), MAX_TURNS_PER_SOURCE))
    return [example for example in sample if extract_terms(example.text)]
