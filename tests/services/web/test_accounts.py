import stat
from base64 import b64encode
from ipaddress import ip_network

import pytest
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_services.cli.options.dashboard import DashboardOptions
from erc_services.cli.options.server import ServerOptions
from erc_services.errors import ServerError
from erc_services.web.accounts import Account, AccountFile
from tests.services.dashboard.server import get_headers, get_token, run_dashboard, write_accounts

PROXY_OPTIONS = {"public_url": "https://erc.example.test", "identity_header": "X-Forwarded-Email"}
LOOPBACK = (ip_network("127.0.0.0/8"),)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "accounts.toml"


def run_accounts(path, *arguments):
    return CliRunner().invoke(app, ["accounts", *arguments, "--accounts", str(path)])


async def get_session(client, headers):
    """Return the feed's `session`, or the HTTP status that refuses it."""
    if (status := (await client.get("/", headers=headers)).status) != 200:
        return status
    async with client.ws_connect("/dashboard/feed", headers=headers) as socket:
        return (await socket.receive_json())["session"]


def test_the_command_stores_only_a_hash_and_a_running_server_follows_each_change(path):
    name = "josé.o'neil@example.test"
    token = run_accounts(
        path, "add", name, "--tag", "queue=billing", "--tag", "vip", "--view-only"
    ).stdout.strip()
    accounts = AccountFile(path)
    assert accounts.find_by_token(token) == Account(
        name, frozenset({"queue: billing", "vip"}), is_view_only=True
    )
    assert token not in path.read_text() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "exists" in str(run_accounts(path, "add", name).exception)

    path.write_text("# The day shift.\n" + path.read_text())
    path.chmod(0o640)
    assert run_accounts(path, "add", "omar", "--no-token").stdout == ""
    new_token = run_accounts(path, "reset", name).stdout.strip()
    assert (accounts.find_by_token(token), accounts.find_by_token(new_token).is_view_only) == (None, True)
    assert "# The day shift." in path.read_text() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert run_accounts(path, "list").stdout.splitlines() == [
        f"{name}: queue: billing or vip; view only; token",
        "omar: all calls; view and act; no token",
    ]
    run_accounts(path, "remove", name)
    assert accounts.find_by_token(new_token) is accounts.find_by_token("") is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('[users.a]\ntag = ["vip"]', "unknown field `tag`"),
        ("[users.a]\ntags = []", "length >= 1"),
        ('[users.a]\nview_only = "yes"', "Expected `bool`"),
        ('[users.a]\ntoken_sha256 = "erc_123"', "token_sha256"),
        ("[user.a]", 'found "user"'),
        ("[users.a]\n[users.A]", "same name"),
        (f'[users.a]\ntoken_sha256 = "{"0" * 64}"\n[users.b]\ntoken_sha256 = "{"0" * 64}"', "same token"),
        ('[users."(local)"]', "does not start with"),
        ("[users.a", "not valid TOML"),
    ],
)
def test_an_invalid_file_stops_the_start_and_later_refuses_every_account(path, text, reason):
    accounts = write_accounts(path, maria="")
    path.write_text(text)
    assert accounts.find_by_token(get_token("maria")) is None
    with pytest.raises(ServerError, match=reason):
        AccountFile(path)
    write_accounts(path, maria="")
    assert accounts.find_by_token(get_token("maria"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(path, encoding):
    path.write_text('[users."Zoë"]\ntags = ["queue=facturación"]\n', encoding=encoding, newline="\r\n")
    assert AccountFile(path).find_by_name("zoë") == Account("Zoë", frozenset({"queue: facturación"}))


@pytest.mark.anyio
async def test_a_token_names_its_user_whatever_name_the_browser_sends(path):
    basic = {"Authorization": "Basic " + b64encode(f"admin:{get_token('maria')}".encode()).decode()}
    async with run_dashboard(accounts=write_accounts(path, maria="view_only = true", admin="")) as (
        client,
        _,
        _,
    ):
        session = await get_session(client, basic)
        assert (session["user"], session["can_act"]) == ("maria", False)
        assert await get_session(client, get_headers("nobody")) == 401


@pytest.mark.anyio
async def test_the_identity_header_counts_only_once_from_a_trusted_proxy_and_for_a_listed_user(path):
    accounts, header = write_accounts(path, maria='tags = ["vip"]'), "X-Forwarded-Email"
    other_proxy = (ip_network("192.0.2.1"),)
    async with run_dashboard(**PROXY_OPTIONS, trusted_proxies=other_proxy, accounts=accounts) as (
        client,
        _,
        _,
    ):
        assert await get_session(client, {header: "maria", "X-Forwarded-For": "192.0.2.1"}) == 401
    async with run_dashboard(**PROXY_OPTIONS, trusted_proxies=LOOPBACK, accounts=accounts) as (client, _, _):
        assert (await get_session(client, {header: "Maria"}))["allowed_tags"] == ["vip"]
        assert [await get_session(client, {}), await get_session(client, {header: "omar"})] == [401, 403]
        path.write_text('[users."*"]\nview_only = true')
        session = await get_session(client, {header: "omar"})
        assert (session["user"], session["can_act"]) == ("omar", False)
        for names in ["maria", "omar"], ["maria, omar"], [""], ["(view token)"]:
            assert await get_session(client, [(header, name) for name in names]) == 403


@pytest.mark.anyio
async def test_another_site_may_link_to_the_page_but_not_embed_a_route():
    async with run_dashboard() as (client, _, _):
        for destination, expected in ("document", 200), ("image", 403), ("script", 403):
            headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
            assert (await client.get("/", headers=headers)).status == expected


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"identity_header": "X-User"}, "need each other"),
        ({"identity_header": "X-User", "trusted_proxy": "10.0.0.1, 0.0.0.0/0"}, "every address"),
        ({"identity_header": "X-User", "trusted_proxy": "proxy.example.test"}, "addresses like"),
        ({"identity_header": "X-User: maria", "trusted_proxy": "10.0.0.1"}, "a header's name"),
        ({"identity_header": "X-User", "trusted_proxy": "10.0.0.1"}, "set ERC_SEND_TOKEN"),
    ],
)
def test_unsafe_options_are_refused(options, reason):
    with pytest.raises(ServerError, match=reason):
        DashboardOptions(**options).build_server_config(ServerOptions()).require_token("send")
