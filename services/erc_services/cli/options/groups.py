"""Option groups: frozen dataclasses whose fields Typer sees as parameters of a command.

A field is declared like a Typer parameter, and its name is its flag unless `Option` gives another. It may
be another group. A subclass can override a default. Names must be unique within a command.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, kw_only_default=True)
def option_group[T](cls: type[T]) -> type[T]:
    """Make `cls` an option group. It gets no generated `repr`, since fields may hold credentials."""
    return dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` whose signature has each group's fields in place of the group.

    Raises:
        ValueError: Two parameters or fields have the same name.
    """

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run_command(**values: Any) -> None:
        _call_with_groups(command, values)

    parameters = list(_flatten_parameters(command))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _flatten_parameters(target: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """Yield the parameters of `target`, a command or a group, with groups expanded recursively."""
    for parameter in inspect.signature(target).parameters.values():
        if _is_option_group(parameter.annotation):
            yield from _flatten_parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


def _call_with_groups(target: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call `target`, a command or a group, with its arguments built from the flat `values`."""
    arguments = {
        name: _call_with_groups(parameter.annotation, values)
        if _is_option_group(parameter.annotation)
        else values[name]
        for name, parameter in inspect.signature(target).parameters.items()
    }
    return target(**arguments)


def _is_option_group(annotation: object) -> bool:
    return isinstance(annotation, type) and dataclasses.is_dataclass(annotation)
