"""Role names: the product's own, and those that other tools write."""

import re
import unicodedata
from functools import lru_cache
from typing import get_args

from erc_stream.errors import InputError
from erc_stream.records.fields import Role

ROLES: dict[str, Role] = {role: role for role in get_args(Role)}

_SYNONYMS: dict[Role, str] = {
    "customer": "visitor, end user, enduser, user, client, caller, contact, lead, consumer, requester, "
    "cust, cliente, clienta, visitante, usuario, usuário, kunde, kundin, anrufer, besucher, visiteur, "
    "appelant, utilisateur",
    "agent": "operator, bot, chatbot, chat bot, assistant, virtual assistant, virtual agent, live agent, "
    "admin, support, support agent, rep, representative, csr, advisor, adviser, staff, employee, team, "
    "teammate, supervisor, manager, ivr, system, trigger, customer service, customer support, customer care, "
    "agente, operador, operadora, asesor, atendente, mitarbeiter, mitarbeiterin, berater, kundenservice, "
    "conseiller, conseillère, opérateur, service client",
}
_ROLE_NAMES = ROLES | {name: role for role, names in _SYNONYMS.items() for name in names.split(", ")}
_WORD = re.compile(r"[^\W\d_]+")
# "Maria (Agent)", "Agent (Maria)", "Agent - Maria"
_NAME_SEPARATOR = re.compile(r"[()\[\]:|]| [-\u2013] ")


def parse_roles(text: str) -> list[Role]:
    """Parse a list such as "customer, Agent". An empty item is refused, as it would shift the others."""
    names = [name.strip().lower() for name in text.split(",")] if text.strip() else []
    for name in names:
        if name not in ROLES:
            raise InputError(f'"{name}" is not a role: use {", ".join(ROLES)}, separated by commas')
    return [ROLES[name] for name in names]


@lru_cache(1024)
def find_role(name: str) -> Role | None:
    """Return the role that `name` states, as "End user", "Visitor 4711" and "Maria (Agent)" do."""
    parts = [
        _WORD.findall(part) for part in _NAME_SEPARATOR.split(unicodedata.normalize("NFKC", name).casefold())
    ]
    roles = {_ROLE_NAMES.get(" ".join(words)) for words in parts}
    # "Agent Maria" and "Billing Bot". No such rule gives `customer`: "Customer Success" is an employee.
    if any(word in ("agent", "agente", "bot", "operator") for words in parts for word in words):
        return "agent"
    return "agent" if "agent" in roles else next((role for role in ROLES.values() if role in roles), None)
