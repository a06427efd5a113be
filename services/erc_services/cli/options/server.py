"""Options of the commands that listen for HTTP: the main server, and the probe and metrics server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from erc_services.cli.options.groups import option_group

if TYPE_CHECKING:
    from erc_services.web.config import ServerConfig
    from erc_services.web.probe_server import ProbeConfig

_LOOPBACK_HOST = "127.0.0.1"

PortOption = Annotated[int, Option(envvar="ERC_PORT", min=0, max=65_535, help="0 selects a free port.")]
_MetricsTokenOption = Annotated[
    str, Option(envvar="ERC_METRICS_TOKEN", help="The bearer token that /metrics requires.")
]


@option_group
class ServerOptions:
    host: Annotated[
        str, Option(envvar="ERC_HOST", help="The address to bind. Any but loopback requires credentials.")
    ] = _LOOPBACK_HOST
    port: PortOption = 8080
    public_url: Annotated[
        str,
        Option(
            envvar="ERC_PUBLIC_URL",
            metavar="URL",
            help="This server's URL behind a reverse proxy or tunnel. It requires credentials too.",
        ),
    ] = ""
    metrics_token: _MetricsTokenOption = ""
    tls_cert: Annotated[
        Path | None,
        Option(envvar="ERC_TLS_CERT", metavar="FILE", help="Serve HTTPS with this PEM certificate."),
    ] = None
    tls_key: Annotated[
        Path | None,
        Option(envvar="ERC_TLS_KEY", metavar="FILE", help="The private key, if it is not in --tls-cert."),
    ] = None
    max_connections: Annotated[
        int, Option(envvar="ERC_MAX_CONNECTIONS", min=1, help="Reject connections beyond this many.")
    ] = 2_000

    def build_config(self, *, send_token: str = "", view_token: str = "") -> ServerConfig:
        """Return the server's config. The tokens are in the gateway's and the dashboard's groups."""
        from erc_services.web.config import ServerConfig
        from erc_services.web.limits import ServerLimits

        return ServerConfig(
            host=self.host,
            port=self.port,
            public_url=self.public_url,
            send_token=send_token,
            view_token=view_token,
            metrics_token=self.metrics_token,
            tls_cert=self.tls_cert,
            tls_key=self.tls_key,
            limits=ServerLimits(max_connections=self.max_connections),
        )


@option_group
class ProbeOptions:
    metrics_port: Annotated[
        int | None,
        Option(
            envvar="ERC_METRICS_PORT",
            min=1,
            max=65_535,
            help="Serve /healthz, /readyz and /metrics on this port.",
        ),
    ] = None
    metrics_host: Annotated[
        str,
        Option(
            envvar="ERC_METRICS_HOST",
            help="The address to bind. On any but loopback, /metrics requires --metrics-token.",
        ),
    ] = _LOOPBACK_HOST
    metrics_token: _MetricsTokenOption = ""

    def build_config(self) -> ProbeConfig:
        from erc_services.web.probe_server import ProbeConfig

        return ProbeConfig(host=self.metrics_host, port=self.metrics_port, token=self.metrics_token)
