"""Rebuild the word and name lists in `erc_stream/text/redaction/data/`.

    pip install faker wordfreq
    apt-get install wamerican wspanish wbrazilian wngerman wfrench
    python -m tools.build_redaction_lexicon

Word frequencies do not tell names from other words. A listed name therefore counts as a word of a language
only if that language's spelling dictionary has it in lower case.
"""

import argparse
import importlib
from collections.abc import Iterable
from pathlib import Path

from wordfreq import top_n_list

from erc_stream.text.redaction.folding import fold_text

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "erc_stream/text/redaction/data"
DICTIONARIES = {"en": "american-english", "es": "spanish", "pt": "brazilian", "de": "ngerman", "fr": "french"}
NAME_LOCALES = (
    "en", "en_US", "en_GB", "en_IE", "en_IN", "en_NG", "es_ES", "es_MX", "es_CO", "pt_BR", "pt_PT",
    "de_DE", "de_AT", "fr_FR", "fr_CA", "it_IT",
)  # fmt: skip
WORD_COUNT = 25_000
# Above this rank a word is kept without a dictionary entry, for brands, slang and inflected forms.
UNCHECKED_WORD_COUNT = 12_000
# The dictionaries list these in lower case for a rare meaning. In conversation they are names.
MOSTLY_NAMES = (
    "ana andres anna ben benjamin bernard billy bob bobby carlos carmen carol catarina charlotte claude "
    "cristina david denis diego enrique francisco gabriel guillaume harry henry jacques jean jenny jimmy "
    "joao joe joey john johnny jorge joseph josh juan julien ken laura laurent lee louis lucas luis marc "
    "maria marie marta martin matt mike molly nick olivier pablo paul pedro peter pierre ramon richard "
    "robin sally sam silva smith ted terry tim tom tommy tony vicente victor"
)
# Faker lists these as given names. In conversation they are rarely names.
RARELY_NAMES = (
    "africa america asia baby boss captain china council doctor else ever female friend general india job "
    "judge justice lady lawyer less link male media orange page park press price reason silver golden sir "
    "sister true unique unknown worth cash bronze gold platinum alexa siri mercedes paris london denim "
    "january february july september october november december monday tuesday wednesday thursday friday "
    "saturday sunday florida georgia carolina dakota montana indiana nevada arizona texas kenya cuba "
    "france germany italy italia ireland holland israel argentina valencia boston dallas houston denver"
)


def collect_names(attribute: str, locales: Iterable[str] = NAME_LOCALES) -> set[str]:
    """Return the folded words of Faker's `first_names` or `last_names` over `locales`."""
    providers = [importlib.import_module(f"faker.providers.person.{name}").Provider for name in locales]
    names = (name for provider in providers for name in getattr(provider, attribute))
    return {word for name in names for word in fold_text(name).split() if word.isalpha() and len(word) > 1}


def collect_words(language: str, dictionary_path: Path, names: set[str]) -> Iterable[str]:
    """Return the language's ordinary words, folded, most frequent first."""
    entries = {fold_text(word) for word in dictionary_path.read_text().split() if word.islower()}
    mostly_names = set(MOSTLY_NAMES.split())
    ranked = (fold_text(word) for word in top_n_list(language, WORD_COUNT))
    return dict.fromkeys(
        word
        for rank, word in enumerate(ranked)
        if word.isalpha()
        and word.isascii()
        and word not in mostly_names
        and (word in entries or rank < 100 or (rank < UNCHECKED_WORD_COUNT and word not in names))
    )


def write_list(file_name: str, words: Iterable[str]) -> None:
    (OUTPUT_DIRECTORY / file_name).write_text("\n".join(words) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dictionaries", type=Path, default=Path("/usr/share/dict"))
    directory = parser.parse_args().dictionaries
    given_names, surnames = collect_names("first_names"), collect_names("last_names")
    given_names = (given_names | set(MOSTLY_NAMES.split())) - set(RARELY_NAMES.split())
    write_list("given_names.txt", sorted(given_names))
    write_list("surnames.txt", sorted(surnames))
    for language, dictionary in DICTIONARIES.items():
        # A frequent word that only another culture uses as a name is an ordinary word: Spanish "gusta".
        locales = [name for name in NAME_LOCALES if name.startswith((f"{language}_", "en_US"))]
        names = (collect_names("first_names", locales) & given_names) | collect_names("last_names", locales)
        write_list(f"words_{language}.txt", collect_words(language, directory / dictionary, names))


if __name__ == "__main__":
    main()
