"""Typed access to JSON of an unchecked shape."""

from typing import Any

JsonObject = dict[str, Any]


def get_object(parent: JsonObject, key: str) -> JsonObject:
    """Return `parent[key]` if it is an object, or else an empty one."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def get_objects(parent: JsonObject, key: str) -> list[JsonObject]:
    """Return the objects in the array `parent[key]`, or none if it is not an array."""
    value = parent.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
