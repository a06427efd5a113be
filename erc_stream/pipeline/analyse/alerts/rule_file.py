"""Parsing a rule file. A possible typo is an error, since a rule that never triggers hides an upset call."""

import logging
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from erc_stream.config import DEFAULT_RULES
from erc_stream.errors import InputError, get_first_line
from erc_stream.pipeline.analyse.alerts.audio_rules import DeadAirRule, LostAudioRule
from erc_stream.pipeline.analyse.alerts.base import Rule
from erc_stream.pipeline.analyse.alerts.conversation_rules import DurationRule, TagsRule
from erc_stream.pipeline.analyse.alerts.emotion_rules import EmotionRule, TrendRule
from erc_stream.pipeline.analyse.alerts.phrase_rules import MissingPhraseRule, PhraseRule
from erc_stream.pipeline.analyse.valence import KNOWN_LABELS

RULE_FILE_VERSION = 1
MAX_FILE_BYTES = 100_000
MAX_RULE_COUNT = 100

_DEFAULT_RULES_PATH = Path(__file__).with_name("default.toml")
_ASCENDING_KEYS = ("clear_below", "above", "once_above")
_RULE_TYPES: dict[str, type[Rule]] = {
    str(rule_type.__struct_config__.tag): rule_type
    for rule_type in (
        EmotionRule,
        TrendRule,
        PhraseRule,
        MissingPhraseRule,
        DurationRule,
        TagsRule,
        DeadAirRule,
        LostAudioRule,
    )
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RuleSet:
    """The enabled `rules` by name, in file order. `source` is the path, or "default"."""

    source: str
    rules: Mapping[str, Rule]

    def check_labels(self, labels: Collection[str]) -> None:
        """Raise `InputError` for an unknown emotion, or a rule that cannot trigger on a model's `labels`."""
        for name, rule in self.rules.items():
            if not isinstance(rule, EmotionRule):
                continue
            location = f'{self.source}, rule "{name}"'
            known_labels = sorted({*KNOWN_LABELS, *labels})
            for key, rule_labels in ("emotions", rule.emotions), ("held_by", rule.held_by):
                if unknown := [label for label in rule_labels if label not in known_labels]:
                    raise InputError(
                        f'{location}, key "{key}": {_describe_unknown("label", unknown[0], known_labels)}'
                    )
            if set(rule.emotions).isdisjoint(labels):
                message = f'{location}, key "emotions": the model has none of these; use {", ".join(labels)}'
                if self.source != DEFAULT_RULES:
                    raise InputError(message)
                _log.warning("%s in a file for --rules, or no emotion will raise an alert", message)


def load_rules(path: str | Path | RuleSet = DEFAULT_RULES) -> RuleSet:
    """Parse the TOML file at `path`. "default" and "" select the shipped rules. A `RuleSet` is returned."""
    if isinstance(path, RuleSet):
        return path
    source = str(path) or DEFAULT_RULES
    try:
        tables = _get_rule_tables(
            _read_toml(_DEFAULT_RULES_PATH if source == DEFAULT_RULES else Path(source))
        )
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    rules = {name: _parse_rule(f'{source}, rule "{name}"', table) for name, table in tables.items()}
    return RuleSet(source, {name: rule for name, rule in rules.items() if rule.enabled})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"a rule file may have {MAX_FILE_BYTES:,} bytes at most")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(
            f'cannot be read ({error.strerror}): give a TOML file of rules, or "{DEFAULT_RULES}"'
        ) from None
    except UnicodeError:
        raise InputError("is not UTF-8 text: save the rules as UTF-8") from None
    except ValueError as error:
        raise InputError(f"is not valid TOML: {get_first_line(error)}") from None
    except RecursionError:
        raise InputError("is nested too deeply") from None


def _get_rule_tables(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    version = document.get("version")
    if type(version) is int and version > RULE_FILE_VERSION:
        raise InputError(
            f"has version {version}, and this release reads up to {RULE_FILE_VERSION}: upgrade erc-stream"
        )
    for key in document:
        if key not in (keys := ("version", "extends", "rules")):
            raise InputError(_describe_unknown("key", key, keys))
    if type(version) is not int or version < 1:
        raise InputError(f"its first line must be `version = {RULE_FILE_VERSION}`")
    tables = document.get("rules", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError("begin each rule with a line such as [rules.upset]")
    if len(tables) > MAX_RULE_COUNT:
        raise InputError(f"a file may have {MAX_RULE_COUNT} rules at most")
    for name in tables:
        if not re.fullmatch(r"[\w -]{1,64}", name):
            raise InputError(f"rule {name[:80]!r}: a name is up to 64 letters, digits, spaces, - and _")
    if "extends" not in document:
        return tables
    if document["extends"] != DEFAULT_RULES:
        raise InputError(f'"extends" can only be "{DEFAULT_RULES}"')
    shipped = _get_rule_tables(_read_toml(_DEFAULT_RULES_PATH))
    # A table with `when` is a complete rule. One without it overrides some keys of a shipped rule.
    return shipped | {
        name: table if "when" in table else _override_keys(shipped.get(name, {}), table)
        for name, table in tables.items()
    }


def _override_keys(shipped: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Inherited thresholds move to stay in order, so a file stays valid when the shipped ones change."""
    table = shipped | overrides
    given = {key: table[key] for key in _ASCENDING_KEYS if type(overrides.get(key)) in (int, float)}
    for key in (shipped.keys() - overrides.keys()) & set(_ASCENDING_KEYS):
        for given_key, value in given.items():
            is_lower_bound = _ASCENDING_KEYS.index(given_key) < _ASCENDING_KEYS.index(key)
            if 0 < value <= 1:
                table[key] = max(table[key], value) if is_lower_bound else min(table[key], value)
    return table


def _parse_rule(location: str, table: dict[str, Any]) -> Rule:
    if "when" not in table:
        raise InputError(f'{location}: the key "when" is missing; give one of {", ".join(_RULE_TYPES)}')
    rule_type = _RULE_TYPES.get(str(table["when"]))
    if rule_type is None:
        raise InputError(f'{location}, key "when": {_describe_unknown("value", table["when"], _RULE_TYPES)}')
    fields = {field.name: field for field in msgspec.structs.fields(rule_type)}
    values = {}
    for key, value in table.items():
        if key in fields:
            values[key] = _convert_value(f'{location}, key "{key}"', value, fields[key].type)
        elif key != "when":
            raise InputError(f"{location}: {_describe_unknown('key', key, fields)}")
    for key, field in fields.items():
        if field.required and key not in values:
            raise InputError(f'{location}: the key "{key}" is missing')
    try:
        return rule_type(**values)
    except ValueError as error:
        raise InputError(f"{location}: {error}") from None


def _convert_value(location: str, value: object, expected_type: Any) -> Any:
    try:
        return msgspec.convert(value, expected_type)
    except msgspec.ValidationError as error:
        message = str(error).partition(" - at ")[0].replace("`", "").replace(" | null", "")
        message = message.replace("Invalid enum value", "cannot be").replace("Expected", "expected")
        choices = ", ".join(_get_literal_values(expected_type))
        raise InputError(f"{location}: {message}" + (f"; choose from {choices}" if choices else "")) from None


def _get_literal_values(expected_type: Any) -> list[str]:
    if get_origin(expected_type) is Literal:
        return list(get_args(expected_type))
    return [choice for part in get_args(expected_type) for choice in _get_literal_values(part)]


def _describe_unknown(noun: str, value: object, choices: Collection[str]) -> str:
    matches = get_close_matches(str(value).lower(), list(choices), 1, 0.7)
    hint = f'did you mean "{matches[0]}"?' if matches else f"choose from {', '.join(choices)}"
    return f'unknown {noun} "{str(value)[:80]}"; {hint}'
