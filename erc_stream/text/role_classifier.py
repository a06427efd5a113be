"""Tell an agent's words from a customer's, by logistic regression on words and word pairs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path

import msgspec

from erc_stream.config import SHIPPED_ROLE_BUNDLE
from erc_stream.errors import ModelError, get_first_line

WEIGHTS_FILE = "roles.json"
MAX_TURN_SCORE = 6.0
"""The limit of one turn's log-odds, since a speaker may quote the other side."""
_MAX_SCORED_LENGTH = 600
_STEM_LENGTH = 6
_WORD = re.compile(r"[a-z]+")


def extract_terms(text: str) -> set[str]:
    """Return the stems in `text` and their pairs, without case, accents, digits or punctuation."""
    letters = unicodedata.normalize("NFKD", text[:_MAX_SCORED_LENGTH].casefold().replace("\u2019", "'"))
    stems = [word[:_STEM_LENGTH] for word in _WORD.findall(letters.encode("ascii", "ignore").decode())]
    return {*stems, *map(" ".join, pairwise(["^", *stems]))}


def compute_term_scale(term_count: int) -> float:
    """Return the value of each of a turn's `term_count` features. Its terms are not independent evidence."""
    return math.pow(max(term_count, 1), -0.25)


class RoleClassifier:
    """It has no intercept, so unknown words, such as those of another language, score 0.

    Args:
        weights: The weight of each term. A positive one is evidence of an agent.
    """

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights

    def score_turn(self, text: str) -> float:
        """Return the log-odds that an agent, and not a customer, said `text`."""
        terms = extract_terms(text)
        # `fsum` is exact, so the order of the set, which differs between processes, has no effect.
        score = math.fsum(self._weights.get(term, 0.0) for term in terms) * compute_term_scale(len(terms))
        return max(-MAX_TURN_SCORE, min(score, MAX_TURN_SCORE))

    def score_turns(self, texts: Iterable[str]) -> float:
        """Return the sum of `score_turn` over one speaker's `texts`."""
        return sum(map(self.score_turn, texts))


@cache
def load_role_classifier(directory: Path = SHIPPED_ROLE_BUNDLE) -> RoleClassifier:
    """Read the role bundle in `directory`. Raise `ModelError` if it is missing or invalid."""
    try:
        return RoleClassifier(
            msgspec.json.decode((directory / WEIGHTS_FILE).read_bytes(), type=dict[str, float])
        )
    except (OSError, msgspec.DecodeError) as error:
        raise ModelError(
            f"{directory}: not a role bundle ({get_first_line(error)}); "
            "restore its files, or name a directory that `erc-stream train-roles` wrote"
        ) from error
