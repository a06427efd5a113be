"""`erc-stream accounts`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from erc_services.cli.output.terminal import print_line


def run_accounts(
    action: Annotated[
        Literal["add", "reset", "remove", "list"],
        Argument(help="add and reset print the user's new token, once."),
    ],
    name: Annotated[str, Argument(help="The user's name.", show_default=False)] = "",
    *,
    path: Annotated[
        Path, Option("--accounts", envvar="ERC_ACCOUNTS", metavar="FILE", help="The accounts file.")
    ],
    tags: Annotated[
        list[str] | None,
        Option(
            "--tag", metavar="KEY=VALUE", help="Show only calls with this tag. Repeat it to allow several."
        ),
    ] = None,
    view_only: Annotated[
        bool, Option("--view-only", help="Refuse acknowledgements, notes, corrections, erasures and trials.")
    ] = False,
    no_token: Annotated[
        bool, Option("--no-token", help="Create no token: the user signs in through --identity-header.")
    ] = False,
) -> None:
    """Add, list or remove the dashboard's users, or reset a user's token."""
    from erc_services.web.account_editing import add_user, remove_user, reset_token

    if (action == "list") == bool(name):
        raise BadParameter(f"{action} takes {'no' if name else 'a'} NAME")
    if action != "add" and (tags or view_only or no_token):
        raise BadParameter("only add takes --tag, --view-only and --no-token: edit the file to change limits")
    if not all(tag.strip() for tag in tags or ()):
        raise BadParameter("--tag is empty")
    token = None
    match action:
        case "add":
            token = add_user(path, name, tags or [], is_view_only=view_only, has_token=not no_token)
        case "reset":
            token = reset_token(path, name)
        case "remove":
            remove_user(path, name)
        case "list":
            _print_users(path)
    if token:
        print("The token is shown only now. A browser asks for it as the password.", file=sys.stderr)
        print(token)


def _print_users(path: Path) -> None:
    from erc_services.web.accounts import parse_accounts, read_accounts_text

    for name, entry in parse_accounts(read_accounts_text(path), path).items():
        tags = entry.build_account(name).allowed_tags
        limits = [
            " or ".join(sorted(tags)) if tags else "all calls",
            "view only" if entry.view_only else "view and act",
            "token" if entry.token_sha256 else "no token",
        ]
        print_line(f"{name}: {'; '.join(limits)}")
