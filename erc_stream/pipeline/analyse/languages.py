"""Each turn's language, and the statuses for a speaker whose language cannot be analysed."""

from collections.abc import Collection
from dataclasses import dataclass

from erc_stream.records.languages import ENGLISH, LANGUAGE_NAMES
from erc_stream.records.status import StatusCode
from erc_stream.text.language_identification import detect_language, guess_short_text_language

type LanguageStatus = tuple[StatusCode, str]

_MIN_RESUMED_TURN_COUNT = 3  # hysteresis: a speaker who mixes languages gets no status at each change


@dataclass(frozen=True)
class TurnLanguage:
    """`code` is an ISO 639 code. It is not `is_certain` if the turn is too short to classify."""

    code: str
    is_certain: bool = True


def identify_text_language(text_languages: dict[str, str], speaker: str, text: str) -> TurnLanguage:
    """Return the language of `text`, and record it in `text_languages`. A short text keeps its speaker's."""
    if code := detect_language(text):
        text_languages[speaker] = code
        return TurnLanguage(code)
    conversation_language = next(iter(text_languages.values()), ENGLISH)
    code = text_languages.get(speaker) or guess_short_text_language(text, conversation_language)
    return TurnLanguage(code, is_certain=False)


def update_language_state(
    language_streaks: dict[str, int], speaker: str, language: TurnLanguage, model_languages: Collection[str]
) -> tuple[bool, LanguageStatus | None]:
    """Return whether the turn may get an emotion, and the status to publish, if any.

    Args:
        language_streaks: For each speaker with an open `not_english` status, the number of turns in one of
            `model_languages` since their last turn in another. It is updated in place.
        speaker: The turn's speaker.
        language: The turn's language. An uncertain one changes nothing.
        model_languages: The languages that the emotion model reads.
    """
    streak = language_streaks.get(speaker)
    if not language.is_certain:
        return streak != 0, None
    if language.code not in model_languages:
        language_streaks[speaker] = 0
        names = ", ".join(LANGUAGE_NAMES.get(code, code) for code in model_languages)
        message = f"this speaker's language ({language.code}) is not analysed; the languages are {names}"
        return False, ("not_english", message) if streak is None else None
    if streak is None:
        return True, None
    language_streaks[speaker] += 1
    if language_streaks[speaker] < _MIN_RESUMED_TURN_COUNT:
        return True, None
    del language_streaks[speaker]
    return True, ("english_resumed", "this speaker's language is analysed again")
