"""The backend is replaced by a recorder, so that no test connects to these addresses."""

import pytest

from endoserve.backends import replicas
from endoserve.backends.factory import create_backend
from endoserve.errors import ConfigurationError
from endoserve.network import client_tls
from endoserve.settings import PipelineSettings

pytestmark = pytest.mark.parametrize("backend", ["triton", "torchserve"])
REMOTE_ADDRESSES = ["models.invalid:8001", "192.0.2.1:8001", "127.0.0.1:8001,[2001:db8::1]:8001"]


@pytest.fixture
def connect(monkeypatch, backend):
    """Return a function that creates the backend, and returns the addresses that it was given."""
    monkeypatch.setattr(replicas, "ReplicatedBackend", lambda addresses, *_: addresses)
    return lambda **settings: create_backend(PipelineSettings(backend=backend, **settings), [])


def test_plaintext_is_allowed_on_loopback(connect):
    addresses = "localhost:1,127.0.0.2:1,[::1]:1"
    assert connect(backend_address=addresses) == addresses


@pytest.mark.parametrize("addresses", REMOTE_ADDRESSES)
def test_other_hosts_require_tls_or_explicit_setting(connect, monkeypatch, addresses):
    with pytest.raises(ConfigurationError, match=r"--backend-ca.*--backend-allow-insecure"):
        connect(backend_address=addresses)
    assert connect(backend_address=addresses, backend_allow_insecure=True) == addresses
    monkeypatch.setattr(client_tls.ClientTls, "create_ssl_context", lambda _: None)
    assert connect(backend_address=addresses, backend_ca="ca.crt") == addresses
