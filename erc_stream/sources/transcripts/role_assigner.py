"""Assigning roles to the speakers of one transcript conversation."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from erc_stream.config import read_role_bundle
from erc_stream.errors import InputError
from erc_stream.records.fields import Role
from erc_stream.sources.roles import find_role
from erc_stream.sources.transcripts.rows import Row
from erc_stream.text.role_classifier import load_role_classifier

# Differences of the role classifier's log-odds that make the listed order ambiguous, and that override it.
AMBIGUITY_MARGIN = 2
OVERRIDE_MARGIN = 4
MIN_AGENT_LOG_ODDS = 2.5  # of one speaker, with no other to compare
_MAX_SCORED_TURN_COUNT = 30
_OVERRIDE_BASIS = "the words, which contradict the order of --roles"
_QUOTABLE_ROLE = re.compile(r"[^\W\d]{1,20}(?:[ -][^\W\d]{1,20})?")
_CHANNEL = re.compile(r"channel-([0-9]{1,3})")
_GUEST = re.compile(r"\((?:guest|external)\)$|^guest\W*\d*$")


class RoleAssigner:
    """Applies, in order: `speaker_roles`, a row's own role, the speaker's name, `listed_roles`, the words.

    Attributes:
        inferred: The speakers whose role the file does not state, with the result.
        basis: The evidence for `inferred`, as text for a notice.
    """

    def __init__(self, listed_roles: Sequence[Role], speaker_roles: Mapping[str, Role]) -> None:
        self._listed_roles = listed_roles
        self._speaker_roles = {_normalize_name(name): role for name, role in speaker_roles.items()}
        self._free_roles = list(listed_roles)
        self._roles: dict[str, Role | None] = {}
        self._names: dict[str, str] = {}
        self.inferred: dict[str, Role | None] = {}
        self.basis = "the order of appearance"

    def observe_rows(self, rows: Sequence[Row], *, is_whole: bool) -> None:
        """Decide the roles of the new speakers in `rows`. `is_whole` is true if no other rows exist.

        Rejected rows count too: if a bad first row lost its speaker's position, the roles would swap.
        """
        texts: dict[str, list[str]] = {}
        stated_roles: dict[str, Role | None] = {}
        for row in rows:
            if (name := row.get_speaker()) and (speaker := _normalize_name(name)) not in self._roles:
                self._names.setdefault(speaker, name)
                texts.setdefault(speaker, []).append(row.get_string("text") or "")
                stated_roles[speaker] = stated_roles.get(speaker) or self._find_stated_role(row)
        scores: dict[str, float] = {}
        for speaker, role in stated_roles.items():
            self._roles[speaker] = role = role or find_role(speaker)
            if role is None:
                scores[speaker] = load_role_classifier(read_role_bundle()).score_turns(
                    texts[speaker][:_MAX_SCORED_TURN_COUNT]
                )
            elif role in self._free_roles:
                self._free_roles.remove(role)
        if self._free_roles:
            self._assign_by_order(scores)
        elif not self.inferred:
            self.basis = "the other speakers' roles and the words"
        if is_whole:
            self._assign_by_elimination(scores)
        self.inferred |= {self._names[speaker]: self._roles[speaker] for speaker in scores}

    def assign_role(self, row: Row) -> Role | None:
        """Return the role of an observed `row`, or raise `InputError` if its role field is not known."""
        role, name = self._find_stated_role(row), row.get_speaker()
        if role is None and (value := row.get_string("role")):
            example = value if _QUOTABLE_ROLE.fullmatch(value) else "NAME"
            raise InputError(
                f'"role" must be one of the known names: map it with --role "{example}=agent" or =customer'
            )
        if name is None:  # unnamed rows may be anyone's
            return self._listed_roles[0] if len(self._listed_roles) == 1 else None
        if role:
            self._roles[_normalize_name(name)] = role
        return self._roles[_normalize_name(name)]

    def get_name(self, row: Row) -> str | None:
        """Return the first spelling of an observed `row`'s speaker, so that case makes no new speaker."""
        name = row.get_speaker()
        return name and self._names[_normalize_name(name)]

    def _find_stated_role(self, row: Row) -> Role | None:
        value = row.get_string("role") or ""
        return (
            self._speaker_roles.get(_normalize_name(row.get_speaker() or ""))
            or self._speaker_roles.get(_normalize_name(value))
            or find_role(value)
        )

    def _assign_by_order(self, scores: dict[str, float]) -> None:
        roles = self._roles
        for speaker, score in scores.items():
            if channel := _CHANNEL.fullmatch(speaker):  # by channel number, as for a recording
                roles[speaker] = dict(enumerate(self._listed_roles, 1)).get(int(channel[1]))
                self.basis = "the order of the channels"
            elif self._free_roles:
                # A stream shows one speaker at a time, so an agent's greeting has to count by itself.
                is_greeting = len(scores) == 1 and score >= MIN_AGENT_LOG_ODDS and "agent" in self._free_roles
                index = self._free_roles.index("agent") if is_greeting else 0
                roles[speaker] = self._free_roles.pop(index)
                if index:
                    self.basis = _OVERRIDE_BASIS
        for speaker in [speaker for speaker in scores if roles[speaker] == "agent"]:
            alternative = max(
                (other for other in scores if not roles[other]), key=scores.__getitem__, default=None
            )
            if alternative and scores[alternative] - scores[speaker] >= OVERRIDE_MARGIN:
                roles[speaker], roles[alternative], self.basis = None, "agent", _OVERRIDE_BASIS
        for speaker in [speaker for speaker in scores if roles[speaker] == "customer"]:
            others = [other for other in scores if roles[other] in ("agent", None)]
            alternative = min(others, key=scores.__getitem__, default=None)
            margin = scores[speaker] - (scores[alternative] if alternative else 0)
            if alternative and margin >= OVERRIDE_MARGIN:
                roles[speaker], roles[alternative] = roles[alternative] or "agent", "customer"
                self.basis = _OVERRIDE_BASIS
            elif margin >= (AMBIGUITY_MARGIN if alternative else MIN_AGENT_LOG_ODDS):
                roles.update(dict.fromkeys(filter(None, (speaker, alternative))))
                self.basis = "words that cast doubt on the order of --roles"

    def _assign_by_elimination(self, scores: dict[str, float]) -> None:
        """Once one side is known, a sole remaining speaker is the other side, unless the words disagree."""
        roles = self._roles
        for speaker, score in scores.items():
            if roles[speaker] is None and _GUEST.search(speaker) and score < AMBIGUITY_MARGIN:
                roles[speaker] = "customer"
        known_roles = set(roles.values()) - {None}
        if not known_roles or not known_roles <= {"agent", "customer"}:
            return
        remaining = sorted((speaker for speaker in scores if roles[speaker] is None), key=scores.__getitem__)
        # The last one is never an agent by wording alone: a customer mistaken for one would raise no alert.
        while len(remaining) > 1 and scores[remaining[-1]] >= MIN_AGENT_LOG_ODDS:
            roles[remaining.pop()] = "agent"
        if len(remaining) == 1:
            speaker, known_roles = remaining[0], set(roles.values()) - {None}
            if known_roles == {"agent"} and scores[speaker] < AMBIGUITY_MARGIN:
                roles[speaker] = "customer"
            elif known_roles == {"customer"} and scores[speaker] > -AMBIGUITY_MARGIN:
                roles[speaker] = "agent"


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
