"""Language identification for text. It favours no answer, since a false positive costs a turn its label."""

import re
import unicodedata
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from erc_stream.records.languages import ENGLISH, SUPPORTED_LANGUAGES
from erc_stream.text.redaction.folding import fold_text
from erc_stream.text.redaction.lexicon import guess_language

_MAX_SAMPLE_LENGTH = 400
_NON_WORDS = re.compile(r"\[redacted\]|[!-~]*(?:[\d@/\\_#]|\.[a-z])[!-~]*")
_WORD = re.compile(r"[^\W\d_]+")
# Frequent in English, and rare as words of other languages.
_ENGLISH_STOP_WORD = re.compile(
    "the|and|you|your|that|this|with|have|what|it|my|not|but|they|there|would|could|please|thanks?|yes|yeah|"
    "why|how|when|just|from|about|been|were|don|didn|can|did|get|got|know|need|our|she|his|right|sure|good"
)
_NAME_PARTICLES = {"van", "von", "der", "den", "del", "della", "dos", "bin"}
# py3langid classifies much informal English as Nigerian Pidgin (`pcm`).
_ENGLISH_LANGUAGE_CODES = ("en", "pcm")
_ENGLISH_PROBABILITY_THRESHOLD = 0.3
_NON_ENGLISH_PROBABILITY_THRESHOLD = 0.005
_MIN_SUPPORTED_PROBABILITY = 0.02
_RELATED_LANGUAGES = ("an", "ast", "ext", "gl", "gcf", "gcr", "lb", "oc", "wa")


def detect_language(text: str) -> str | None:
    """Return the ISO 639 code of `text`, or None for names, codes and very short texts."""
    words = _split_words(text)
    non_title_words = [word for word in words if not word.istitle()]
    non_latin_count = sum(
        not unicodedata.name(letter, "").startswith("LATIN") for letter in "".join(non_title_words)
    )
    if non_latin_count >= 5 and 2 * non_latin_count > sum(map(len, non_title_words)):
        return str(_load_identifier().classify(" ".join(words))[0])
    # Fast path: most English returns here, without loading the 100 MB identifier.
    if 5 * sum(bool(_ENGLISH_STOP_WORD.fullmatch(word.lower())) for word in words) >= max(len(words), 1):
        return ENGLISH
    distinct_word_count = len({word.lower() for word in words if len(word) > 1} - _NAME_PARTICLES)
    if (
        distinct_word_count < 4
        or len({word for word in non_title_words if len(word) > 2} - _NAME_PARTICLES) < 2
    ):
        return None

    ranked = _load_identifier().rank(" ".join(words).lower())
    english_probability = sum(
        probability for language, probability in ranked if language in _ENGLISH_LANGUAGE_CODES
    )
    if english_probability > _ENGLISH_PROBABILITY_THRESHOLD:
        return ENGLISH
    # Without capitalization a full name resembles a phrase, so the thresholds are stricter.
    min_word_count, min_probability = (5, 0.8) if text.islower() or text.isupper() else (4, 0.5)
    if english_probability >= _NON_ENGLISH_PROBABILITY_THRESHOLD or distinct_word_count < min_word_count:
        return None
    language, probability = ranked[0]
    if probability < min_probability:
        return None
    # The identifier takes much informal text for a related language, such as Galician or Luxembourgish.
    supported_language, supported_probability = next(one for one in ranked if one[0] in SUPPORTED_LANGUAGES)
    is_related = language in _RELATED_LANGUAGES or supported_probability > _MIN_SUPPORTED_PROBABILITY
    return str(supported_language if is_related else language)


def guess_short_text_language(text: str, expected_language: str) -> str:
    """Return the supported language that has the words of `text`. A near tie gives `expected_language`."""
    if expected_language not in SUPPORTED_LANGUAGES:
        return expected_language
    return guess_language([fold_text(word) for word in _split_words(text)], expected_language)


def _split_words(text: str) -> list[str]:
    return _WORD.findall(_NON_WORDS.sub(" ", unicodedata.normalize("NFKC", text[:_MAX_SAMPLE_LENGTH])))


@cache
def _load_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
