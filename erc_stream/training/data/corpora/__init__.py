"""Registry of corpus readers: public corpora in their publishers' layouts, and labelled CSV."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Conversation, Split
from erc_stream.training.data.corpora.brighter import read_brighter
from erc_stream.training.data.corpora.ecf import read_ecf
from erc_stream.training.data.corpora.goemotions import read_goemotions, read_goemotions_9
from erc_stream.training.data.corpora.iemocap import read_iemocap
from erc_stream.training.data.corpora.labeled_csv import read_labeled_csv, read_labeled_parts
from erc_stream.training.data.corpora.meld import read_meld
from erc_stream.training.data.corpora.mosi import read_mosi
from erc_stream.training.data.corpora.reccon import read_reccon
from erc_stream.training.data.corpora.service_text import read_labeled_source, read_sampled_turns


@dataclass(frozen=True)
class Corpus:
    """A corpus's reader, with the credit and licence for model cards."""

    credit: str
    license: str
    reader: Callable[[Path, Split], list[Conversation]]


CORPORA = {
    "ecf": Corpus("ECF (Wang et al., NUSTM/MECPE)", "research only", read_ecf),
    "meld": Corpus("MELD (Poria et al., declare-lab/MELD)", "GPL-3.0; television dialogue", read_meld),
    "reccon": Corpus(
        "RECCON, DailyDialog part (Poria et al., declare-lab/RECCON)",
        "DailyDialog is CC BY-NC-SA 4.0",
        read_reccon,
    ),
    "goemotions": Corpus("GoEmotions (Demszky et al., Google)", "CC BY 4.0", read_goemotions),
    "mosi": Corpus("CMU-MOSI (Zadeh et al.), with the features of Poria et al.", "not stated", read_mosi),
    "iemocap": Corpus("IEMOCAP (Busso et al., USC SAIL)", "research only, by agreement", read_iemocap),
    "goemotions-9": Corpus("GoEmotions (Demszky et al., Google)", "CC BY 4.0", read_goemotions_9),
    "service": Corpus(
        "erc-stream's service conversations (model-written and model-labelled)",
        "Apache-2.0",
        read_labeled_csv,
    ),
    "wording": Corpus(
        "erc-stream's hard wording (model-written and model-labelled)", "Apache-2.0", read_labeled_parts
    ),
    "chats": Corpus(
        "erc-stream's informal chats (model-written and model-labelled)", "Apache-2.0", read_labeled_parts
    ),
    "abcd": Corpus("ABCD (Chen et al., ASAPP), model-labelled", "MIT", partial(read_labeled_source, "abcd")),
    "natcs": Corpus(
        "NatCS (Gung et al., Amazon), model-labelled",
        "CDLA-Permissive-2.0",
        partial(read_labeled_source, "natcs"),
    ),
    "cfpb": Corpus(
        "Complaints to the US CFPB, model-labelled", "public domain", partial(read_labeled_source, "cfpb")
    ),
    "sampled-turns": Corpus(
        "Single turns of ABCD, NatCS, CFPB and Banking77 (Casanueva et al.), model-labelled",
        "MIT; CDLA-Permissive-2.0; public domain; CC BY 4.0",
        read_sampled_turns,
    ),
    "brighter": Corpus("BRIGHTER (Muhammad et al.): German, Spanish, Portuguese", "CC BY 4.0", read_brighter),
}


def get_corpus(name: str) -> Corpus:
    """Return the public corpus `name`. Any other name is a labelled CSV corpus."""
    return CORPORA.get(name) or Corpus(name, "its owner's", read_labeled_csv)


def parse_corpus_paths(arguments: Iterable[str]) -> dict[str, Path]:
    """Parse `--corpus` `arguments`: `NAME=PATH`, or a `PATH` whose stem is the name."""
    paths = {}
    for argument in arguments:
        name, separator, path_text = argument.partition("=")
        if not separator or Path(argument).exists():
            name, path_text = Path(argument).resolve().stem, argument
            if name in CORPORA and Path(argument).is_file():
                name = Path(argument).name
        if not name or not path_text:
            raise InputError(
                f'"{argument}": write NAME=FOLDER for {", ".join(CORPORA)}, or a labelled CSV file'
            )
        if name in paths:
            raise InputError(f"{name} is named twice: give each corpus its own name, as NAME=PATH")
        paths[name] = Path(path_text).expanduser()
    return paths


def read_corpus(name: str, path: Path, split: Split) -> list[Conversation]:
    """Read `split` of the corpus `name` from `path`. An empty split raises `InputError`."""
    conversations = get_corpus(name).reader(path, split)
    if not conversations:
        raise InputError(f"{path}: the {split} split of {name} is empty or missing; add it, or use another")
    return conversations
