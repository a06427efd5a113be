"""Public customer-service text with this project's labels, which are stored without their text.

The sets share a parent directory: `abcd/`, `natcs/`, `cfpb/` and `banking77/` as published, and `labels/`,
a copy of the repository's `corpora/labels/`.
"""

import csv
import gzip
import io
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from erc_stream.errors import InputError, get_first_line
from erc_stream.models.text_encoder.tokenizer import normalize_text
from erc_stream.models.turns import NEUTRAL
from erc_stream.training.data.conversations import LISTENER_COUNT, Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import read_text

Source = Literal["abcd", "natcs", "cfpb", "banking77"]
_Index = Annotated[int, msgspec.Meta(ge=0)]
_Votes = Annotated[int, msgspec.Meta(ge=0, le=LISTENER_COUNT)]
_Span = tuple[_Index, _Index]
_SourceTurns = list[tuple[str, str]]  # (speaker, text)

_CFPB_MASK = re.compile(r"X{2,}(?:[ /]+X{2,})*(?:/\d+)?")


class _TurnLabel(msgspec.Struct):
    emotion: str
    upset: _Votes
    causes: list[_Index] = []


class _ConversationLabels(msgspec.Struct):
    """A customer turn below `turn_count` that is not in `turns` is neutral."""

    id: str
    turn_count: _Index
    turns: dict[int, _TurnLabel]
    reason: _Index | None = None
    spans: list[_Span] | None = None


class _SampledTurnLabel(msgspec.Struct):
    source: Source
    id: str
    emotion: str
    upset: _Votes
    turn: _Index = 0
    span: _Span | None = None


def read_source_turns(source: Source, directory: Path) -> dict[str, _SourceTurns]:
    """Return each conversation of `source` in `directory` as (speaker, text) pairs, by the publisher's id."""
    return _SOURCE_READERS[source](directory)


def read_labeled_source(source: Source, directory: Path, split: Split) -> list[Conversation]:
    """Read the conversations of `source` in `directory` that `../labels/SOURCE-SPLIT.jsonl` labels."""
    path = directory.absolute().parent / "labels" / f"{source}-{split}.jsonl"
    if split != "train" and not path.exists():
        return []
    source_turns = read_source_turns(source, directory)

    def build_conversation(labels: _ConversationLabels) -> Conversation:
        turns = _get_source_turns(source, source_turns, labels.id)
        return _build_conversation(labels, turns) if turns else ()

    return _read_labels(path, _ConversationLabels, build_conversation)


def read_sampled_turns(directory: Path, split: Split) -> list[Conversation]:
    """Read `sampled-turns-SPLIT.jsonl` in the labels `directory`. Each turn is a conversation of its own."""
    path = directory / f"sampled-turns-{split}.jsonl"
    if split != "train" and not path.exists():
        return []

    @cache
    def read_source(source: Source) -> dict[str, _SourceTurns]:
        return read_source_turns(source, directory.absolute().parent / source)

    def build_conversation(label: _SampledTurnLabel) -> Conversation:
        if not (turns := _get_source_turns(label.source, read_source(label.source), label.id)):
            return ()
        speaker, text = turns[label.turn]
        text = _extract_sentence(text, label.span) if label.span else text
        return (LabeledTurn(speaker, text, label.emotion, upset_fraction=label.upset / LISTENER_COUNT),)

    return _read_labels(path, _SampledTurnLabel, build_conversation)


def _get_source_turns(
    source: Source, conversations: dict[str, _SourceTurns], conversation_id: str
) -> _SourceTurns:
    """Copies of the CFPB database differ, so a missing complaint has no turns. Other sets are fixed."""
    return conversations.get(conversation_id, []) if source == "cfpb" else conversations[conversation_id]


def _read_labels[Labels](
    path: Path, labels_type: type[Labels], build_conversation: Callable[[Labels], Conversation]
) -> list[Conversation]:
    conversations = []
    hint = f"copy corpora/labels, the directory that contains the publisher's labels, to {path.parent}"
    lines = read_text(path, hint).splitlines()
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                conversations.append(build_conversation(msgspec.json.decode(line, type=labels_type)))
        except msgspec.DecodeError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
        except LookupError:
            raise InputError(
                f"{path}, line {line_number}: the published set has no such conversation or turn; "
                "use the version that corpora/labels/README.md names"
            ) from None
    return [conversation for conversation in conversations if conversation]


def _build_conversation(labels: _ConversationLabels, source_turns: _SourceTurns) -> Conversation:
    if labels.spans is not None:
        speaker, narrative = source_turns[0]
        source_turns = [(speaker, _extract_sentence(narrative, span)) for span in labels.spans]
    # ABCD's "action" rows record the agent's clicks, which are not turns.
    source_indices = [
        index
        for index in range(labels.turn_count)
        if source_turns[index][0] != "action" and source_turns[index][1].strip()
    ]
    turn_indices = {source_index: index for index, source_index in enumerate(source_indices)}
    turns = []
    for source_index, index in turn_indices.items():
        speaker, text = source_turns[source_index]
        turn = LabeledTurn(speaker, text, None, is_reason=source_index == labels.reason)
        if speaker == "customer":
            label = labels.turns.get(source_index, _TurnLabel(NEUTRAL, 0))
            turn = msgspec.structs.replace(
                turn,
                emotion=label.emotion,
                causes=frozenset(index - turn_indices[c] for c in label.causes if c in turn_indices),
                upset_fraction=label.upset / LISTENER_COUNT,
            )
        turns.append(turn)
    return tuple(turns)


def _extract_sentence(narrative: str, span: _Span) -> str:
    return normalize_text(_CFPB_MASK.sub("[redacted]", narrative[slice(*span)]))


class _AbcdConversation(msgspec.Struct):
    convo_id: int
    original: _SourceTurns


class _NatcsTurn(msgspec.Struct):
    speaker_role: str
    utterance: str


class _NatcsCall(msgspec.Struct):
    dialogue_id: str
    turns: list[_NatcsTurn]


def _parse_abcd(text: str) -> Iterator[tuple[str, _SourceTurns]]:
    for split in msgspec.json.decode(text, type=dict[str, list[_AbcdConversation]]).values():
        yield from ((str(conversation.convo_id), conversation.original) for conversation in split)


def _parse_natcs(text: str) -> Iterator[tuple[str, _SourceTurns]]:
    for call in msgspec.json.Decoder(_NatcsCall).decode_lines(text):
        # The insurance calls mark each filler with "#".
        yield call.dialogue_id, [(t.speaker_role.lower(), t.utterance.replace("#", "")) for t in call.turns]


def _parse_cfpb(text: str) -> Iterator[tuple[str, _SourceTurns]]:
    for row in csv.DictReader(io.StringIO(text, newline="")):
        yield row["Complaint ID"], [("customer", row["Consumer complaint narrative"])]


def _parse_banking77(text: str) -> Iterator[tuple[str, _SourceTurns]]:
    for index, row in enumerate(csv.DictReader(io.StringIO(text, newline=""))):
        yield str(index), [("customer", row["text"])]


def _read_source(
    parse: Callable[[str], Iterator[tuple[str, _SourceTurns]]], file_names: list[str], directory: Path
) -> dict[str, _SourceTurns]:
    """Return the turns of each conversation in the files `file_names`, by the publisher's id."""
    conversations: dict[str, _SourceTurns] = {}
    for path in (directory / name for name in file_names):
        try:
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            conversations.update(parse(content.decode("utf-8-sig")))
        except FileNotFoundError as error:
            hint = f"specify the directory that contains the publisher's {path.name}"
            raise InputError(f"{path}: {error.strerror}; {hint}") from error
        except (OSError, EOFError, ValueError, KeyError, csv.Error) as error:
            raise InputError(f"{path}: {get_first_line(error)}; use the publisher's file") from error
    return conversations


_SOURCE_READERS: dict[Source, Callable[[Path], dict[str, _SourceTurns]]] = {
    "abcd": partial(_read_source, _parse_abcd, ["abcd_v1.1.json.gz"]),
    "natcs": partial(
        _read_source, _parse_natcs, ["banking.jsonl.gz", "finance.jsonl.gz", "insurance.jsonl.gz"]
    ),
    "cfpb": partial(_read_source, _parse_cfpb, ["complaints.csv.gz"]),
    "banking77": partial(_read_source, _parse_banking77, ["train.csv"]),
}
