"""Options of the commands that post alerts to a webhook."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from erc_services.cli.options.groups import option_group

if TYPE_CHECKING:
    from erc_services.webhook.endpoint import WebhookEndpoint

_WebhookUrlOption = Annotated[
    str, Option(envvar="ERC_WEBHOOK_URL", metavar="URL", help="Post each alert to this URL.")
]


@option_group
class WebhookOptions:
    webhook_url: _WebhookUrlOption
    webhook_format: Annotated[
        Literal["json", "slack", "teams"] | None,
        Option(
            envvar="ERC_WEBHOOK_FORMAT",
            help="The signed event, or a chat message. Default: slack for a Slack URL, and otherwise json.",
        ),
    ] = None
    dashboard_url: Annotated[
        str,
        Option(
            envvar="ERC_DASHBOARD_URL",
            metavar="URL",
            help="The dashboard's address, for the link in a Slack or Teams message.",
        ),
    ] = ""
    webhook_secret: Annotated[
        str,
        Option(
            envvar="ERC_WEBHOOK_SECRET",
            help="The signing secret, which json needs. During a rotation, give both, separated by a space.",
        ),
    ] = ""
    webhook_allow_http: Annotated[
        bool,
        Option(
            "--webhook-allow-http",
            envvar="ERC_WEBHOOK_ALLOW_HTTP",
            help="Allow http:// to hosts other than loopback.",
        ),
    ] = False

    def parse_endpoint(self) -> WebhookEndpoint:
        from erc_services.webhook.endpoint import WebhookEndpoint

        return WebhookEndpoint.parse(
            self.webhook_url,
            self.webhook_secret,
            self.webhook_allow_http,
            body_format=self.webhook_format,
            dashboard_url=self.dashboard_url,
        )


@option_group
class OptionalWebhookOptions(WebhookOptions):
    """For a command that also runs without a webhook: `webhook_url` is then empty."""

    webhook_url: _WebhookUrlOption = ""
