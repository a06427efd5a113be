"""Options of the commands that accept calls from a phone system."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from erc_services.cli.options.durations import IdleTimeoutOption, create_duration_option
from erc_services.cli.options.groups import option_group
from erc_stream.config import (
    DEFAULT_IDLE_TIMEOUT_SECONDS,
    DEFAULT_MAX_CALLS,
    DEFAULT_RECONNECT_TIMEOUT_SECONDS,
)

if TYPE_CHECKING:
    from erc_services.gateway.config import GatewayConfig


@option_group
class GatewayOptions:
    send_token: Annotated[
        str, Option(envvar="ERC_SEND_TOKEN", help="The bearer token for sending calls.")
    ] = ""
    twilio_token: Annotated[
        str,
        Option(
            envvar="ERC_TWILIO_TOKEN",
            help="Twilio's auth token, or several separated by commas. It requires --public-url.",
        ),
    ] = ""
    audiohook_key: Annotated[
        str, Option(envvar="ERC_AUDIOHOOK_KEY", help="The API key configured in Genesys.")
    ] = ""
    audiohook_secret: Annotated[
        str, Option(envvar="ERC_AUDIOHOOK_SECRET", help="The client secret configured in Genesys, in base64.")
    ] = ""
    audiosocket_port: Annotated[
        int | None,
        Option(
            envvar="ERC_AUDIOSOCKET_PORT", min=0, max=65_535, help="Accept Asterisk AudioSocket on this port."
        ),
    ] = None
    max_calls: Annotated[
        int, Option(envvar="ERC_MAX_CALLS", min=1, help="Reject concurrent calls beyond this many.")
    ] = DEFAULT_MAX_CALLS
    reconnect_within: Annotated[
        float,
        create_duration_option(
            "ERC_RECONNECT_WITHIN", "End a call this long after its last connection is lost.", min_seconds=0
        ),
    ] = DEFAULT_RECONNECT_TIMEOUT_SECONDS
    idle_timeout: IdleTimeoutOption = DEFAULT_IDLE_TIMEOUT_SECONDS

    def build_config(self) -> GatewayConfig:
        from erc_services.gateway.config import GatewayConfig

        return GatewayConfig(
            twilio_token=self.twilio_token,
            audiohook_key=self.audiohook_key,
            audiohook_secret=self.audiohook_secret,
            audiosocket_port=self.audiosocket_port,
            max_calls=self.max_calls,
            reconnect_within=self.reconnect_within,
            idle_timeout=self.idle_timeout,
        )
