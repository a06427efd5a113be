"""Which roles get emotion events.

The EU AI Act (Art. 5(1)(f)) bans inferring employees' emotions from voice or face. An agent's words still
serve as context and as causes.
"""

from erc_stream.records.fields import Role


def has_emotion_events(role: Role) -> bool:
    """Whether the turns of a speaker with `role` get `emotion` and `cause` events."""
    return role != "agent"
