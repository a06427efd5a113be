import dataclasses
from typing import Annotated

import pytest
from typer import Option, Typer
from typer.testing import CliRunner

from erc_services.cli.options.groups import expand_option_groups, option_group


@option_group
class Credentials:
    token: Annotated[str, Option("--secret", envvar="TEST_TOKEN")] = ""


@option_group
class Server:
    host: Annotated[str, Option()]
    port: int = 80
    credentials: Credentials


@option_group
class LocalServer(Server):
    host: Annotated[str, Option()] = "localhost"


def parse_arguments(group, arguments, environment=None):
    """Return the exit code, and the arguments that a command with one parameter of type `group` received."""
    received = []

    def run_command(path: str, *, server: group, verbose: bool = False):
        received.extend([path, server, verbose])

    app = Typer()
    app.command()(expand_option_groups(run_command))
    return CliRunner().invoke(app, arguments, env=environment).exit_code, received


def test_flags_variables_and_defaults_fill_nested_groups():
    exit_code, received = parse_arguments(Server, ["a.wav", "--host=h", "--verbose"], {"TEST_TOKEN": "t"})

    assert exit_code == 0
    assert received == ["a.wav", Server(host="h", port=80, credentials=Credentials(token="t")), True]


def test_a_field_with_no_default_is_required_unless_a_subclass_adds_one():
    assert parse_arguments(Server, ["a.wav"]) == (2, [])
    _, (_, server, _) = parse_arguments(LocalServer, ["a.wav", "--port=81", "--secret=t"])
    assert server == LocalServer(host="localhost", port=81, credentials=Credentials(token="t"))


def test_a_name_that_two_groups_share_is_rejected():
    def run_command(server: Server, credentials: Credentials): ...

    with pytest.raises(ValueError, match="duplicate parameter name: 'token'"):
        expand_option_groups(run_command)


def test_a_group_is_frozen_and_its_repr_hides_its_values():
    credentials = Credentials(token="open-sesame")

    assert "open-sesame" not in repr(credentials)
    with pytest.raises(dataclasses.FrozenInstanceError):
        credentials.token = ""
