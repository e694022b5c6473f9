import pytest

from endoserve.errors import ConfigurationError
from endoserve.network.plaintext import require_loopback


def is_allowed(host, **options):
    try:
        require_loopback(host, reason="use TLS", **options)
    except ConfigurationError as error:
        assert str(error) == f"host {host!r} is not a loopback address: use TLS"
        return False
    return True


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.0.0.2", "::1"])
def test_loopback_is_allowed(host):
    assert is_allowed(host)


@pytest.mark.parametrize("host", ["", "0.0.0.0", "::", "192.0.2.1", "localhost.invalid"])
def test_other_hosts_require_allow_insecure(host):
    assert not is_allowed(host)
    assert is_allowed(host, allow_insecure=True)
