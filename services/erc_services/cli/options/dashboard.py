"""Options of the commands that serve the dashboard."""

from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from erc_services.cli.options.durations import create_duration_option
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.server import ServerOptions
from erc_services.errors import ServerError
from erc_stream.config import DEFAULT_ENDED_RETENTION_SECONDS

if TYPE_CHECKING:
    from erc_services.dashboard import DashboardConfig
    from erc_services.web.config import ServerConfig
    from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet


@option_group
class DashboardOptions:
    view_token: Annotated[
        str, Option(envvar="ERC_VIEW_TOKEN", help="The bearer token for viewing calls.")
    ] = ""
    accounts: Annotated[
        Path | None,
        Option(envvar="ERC_ACCOUNTS", metavar="FILE", help="The named users, from `erc-stream accounts`."),
    ] = None
    identity_header: Annotated[
        str,
        Option(
            envvar="ERC_IDENTITY_HEADER",
            metavar="NAME",
            help="The header in which a single-sign-on proxy names the user. It needs --trusted-proxy.",
        ),
    ] = ""
    trusted_proxy: Annotated[
        str,
        Option(
            envvar="ERC_TRUSTED_PROXY",
            metavar="ADDRESS,...",
            help="The IP addresses or networks from which --identity-header is accepted.",
        ),
    ] = ""
    try_it: Annotated[
        bool | None,
        Option(
            envvar="ERC_TRY_IT",
            help="Let viewers play the demo calls, a file or their microphone. "
            "By default, only in `serve` and only where sending requires no credentials.",
        ),
    ] = None
    keep_ended: Annotated[
        float, create_duration_option("ERC_KEEP_ENDED", "How long an ended call stays on the dashboard.")
    ] = DEFAULT_ENDED_RETENTION_SECONDS

    def build_server_config(self, server_options: ServerOptions, *, send_token: str = "") -> ServerConfig:
        """Return the config of `server_options` with the viewers' credentials and `send_token`."""
        from dataclasses import replace

        from erc_services.web.accounts import AccountFile

        try:
            trusted_proxies = tuple(map(ip_network, self.trusted_proxy.replace(",", " ").split()))
        except ValueError as error:
            raise ServerError(
                f"--trusted-proxy takes addresses like 10.0.0.5 or 10.0.0.0/24: {error}"
            ) from None
        return replace(
            server_options.build_config(send_token=send_token, view_token=self.view_token),
            accounts=AccountFile(self.accounts) if self.accounts else None,
            identity_header=self.identity_header,
            trusted_proxies=trusted_proxies,
        )

    def build_config(self, rules: RuleSet, *, default_try_it: bool | None = None) -> DashboardConfig:
        """Return the config for a wall under `rules`. `default_try_it` applies if `--try-it` is not set."""
        from erc_services.dashboard import DashboardConfig

        try_it = default_try_it if self.try_it is None else self.try_it
        return DashboardConfig(try_it=try_it, rules=rules, ended_retention_seconds=self.keep_ended)
