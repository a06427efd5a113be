"""The languages that have redaction rules, and are therefore transcribed."""

from erc_stream.errors import InputError
from erc_stream.records.fields import normalize_language

ENGLISH = "en"
LANGUAGE_NAMES = {"en": "English", "es": "Spanish", "pt": "Portuguese", "de": "German", "fr": "French"}
SUPPORTED_LANGUAGES = tuple(LANGUAGE_NAMES)

_CODES_BY_NAME = {name.lower(): code for code, name in LANGUAGE_NAMES.items()}


def parse_language(value: str) -> str:
    """Return the code for a tag ("pt-BR") or an English name. Raise `InputError` if it is not supported."""
    subtag = normalize_language(value) or ""
    if (code := _CODES_BY_NAME.get(subtag, subtag)) not in SUPPORTED_LANGUAGES:
        raise InputError(f'language "{value}" is not supported: use one of {", ".join(SUPPORTED_LANGUAGES)}')
    return code
