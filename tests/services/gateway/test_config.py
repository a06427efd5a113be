import pytest

from erc_services.errors import ServerError
from erc_services.gateway.config import GatewayConfig
from erc_services.web.config import ServerConfig
from tests.services.gateway.clients import AUDIOHOOK_KEY, PUBLIC_URL


@pytest.mark.parametrize(
    ("server_config", "settings", "expected_message"),
    [
        ({"host": "0.0.0.0"}, {}, "set ERC_SEND_TOKEN"),
        ({"public_url": PUBLIC_URL}, {"twilio_token": " , "}, "set ERC_SEND_TOKEN"),
        ({"public_url": PUBLIC_URL}, {"twilio_token": "t", "audiosocket_port": 0}, "set ERC_SEND_TOKEN"),
        ({}, {"twilio_token": "t"}, "needs --public-url"),
        ({}, {"audiohook_key": AUDIOHOOK_KEY}, "16 characters"),
        ({}, {"audiohook_secret": "b3RoZXI="}, "needs --audiohook-key"),
        ({}, {"audiohook_key": AUDIOHOOK_KEY, "audiohook_secret": "not base64"}, "must be base64"),
    ],
)
def test_unsafe_settings_are_refused(server_config, settings, expected_message):
    with pytest.raises(ServerError, match=expected_message):
        GatewayConfig(**settings).validate(ServerConfig(**server_config))
