"""Write the conversations that `train custom` rehearses: a sample of this repository's training corpora.

    python -m tools.build_rehearsal_set

The labels only balance the sample, and are not written: each run labels it with its own base bundle.
"""

import random
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

import msgspec

from erc_stream.training.custom.rehearsal import REHEARSAL_FILE
from erc_stream.training.data.corpora import read_corpus
from erc_stream.training.data.redaction import redact_conversations

ROOT = Path(__file__).parent.parent
MAX_TURN_COUNT = 8
CONVERSATIONS_PER_LABEL = {"service": 20, "wording": 40}


def sample_conversations(corpus: str) -> list[list[tuple[str, str]]]:
    """Return openings of the conversations of `corpus`, with their final turns' labels in rotation."""
    rng, openings_by_label = random.Random(0), defaultdict(list)
    conversations = read_corpus(corpus, ROOT / "corpora" / corpus, "train")
    for turns in rng.sample(conversations, len(conversations)):
        ends = [(turn.emotion, end) for end, turn in enumerate(turns[:MAX_TURN_COUNT], 1) if turn.emotion]
        if ends:
            label, end = min(reversed(ends), key=lambda pair: len(openings_by_label[pair[0]]))
            openings_by_label[label].append(turns[:end])
    columns = (openings[: CONVERSATIONS_PER_LABEL[corpus]] for openings in openings_by_label.values())
    sample = [turns for row in zip_longest(*columns) for turns in row if turns]
    return [[(turn.speaker, turn.text) for turn in turns] for turns in redact_conversations(sample, True)]


def main() -> None:
    samples = [sample_conversations(corpus) for corpus in CONVERSATIONS_PER_LABEL]
    positioned = [(index / len(sample), turns) for sample in samples for index, turns in enumerate(sample)]
    lines = msgspec.json.Encoder().encode_lines([turns for _, turns in sorted(positioned)])
    (ROOT / "erc_stream" / "training" / "custom" / REHEARSAL_FILE).write_bytes(lines)


if __name__ == "__main__":
    main()
