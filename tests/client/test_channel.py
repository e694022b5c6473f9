import pytest

from endoserve.client.channel import open_channel
from endoserve.errors import ConfigurationError
from endoserve.network import plaintext
from endoserve.settings import ClientSettings

ADDRESS = "127.0.0.1:1"  # a channel connects only on its first call


@pytest.fixture(autouse=True)
def treat_every_host_as_remote(monkeypatch):
    monkeypatch.setattr(plaintext, "is_loopback", lambda host: False)


def test_plaintext_beyond_loopback_is_refused():
    with pytest.raises(ConfigurationError, match="--server-allow-insecure"):
        open_channel(ClientSettings(server=ADDRESS))


@pytest.mark.parametrize("setting", ["server_tls", "server_allow_insecure"])
async def test_tls_or_explicit_setting_opens_channel(setting):
    async with open_channel(ClientSettings(server=ADDRESS, **{setting: True})) as channel:
        assert channel.get_state().name == "IDLE"


@pytest.mark.parametrize("is_allowed", [False, True])
def test_token_is_never_sent_in_plaintext(tmp_path, is_allowed):
    settings = ClientSettings(server=ADDRESS, server_allow_insecure=is_allowed, token_file=tmp_path)
    with pytest.raises(ConfigurationError, match="a token requires TLS"):
        open_channel(settings)
